// Reading a file, gzipped or not, and saying what is wrong with it; writing one without ever leaving half of it.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "tally/engine/core/fail.h"

namespace tally::detail {

class DataFile {
 public:
  // As a limit: only head() is read at first, for a caller that parses as it goes and keeps its own count.
  static constexpr std::int64_t unmeasured = -1;

  // Refuses contents of more than `limit` bytes as soon as it has seen that many.
  DataFile(const char* operation, const std::filesystem::path& path, std::int64_t limit = INT64_MAX);

  // Of the contents, once unzipped. The size is measured, so it is safe to allocate.
  std::int64_t size() const { return size_; }
  std::string_view head() const { return head_; }

  // The next `count` bytes.
  void read(void* out, std::int64_t count);
  // The same, but fewer at the end.
  std::int64_t read_some(void* out, std::int64_t count);
  void rewind() { gzrewind(stream_.get()); }

  template <class... Args>
  [[noreturn]] void reject(Format<Args...> format, const Args&... args) const {
    fail(operation_, "{}: {}", path_, text<Args...>(format, args...));
  }

 private:
  const char* operation_;
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> stream_;
  std::int64_t size_ = 0;
  std::string head_;
};

// Every signature by which a file is recognised is behind these four functions. A file may look like several formats,
// so each reader asks about those that it takes, or has a remedy for.
enum class FileFormat : std::uint8_t { pickle, old_pickle, json, torch_save, safetensors, shard_index, profiler_trace };
bool looks_like(const DataFile& file, FileFormat format);
// The UTF-16 or UTF-32 that a byte-order mark declares, as iconv names it; otherwise empty.
std::string_view marked_encoding(const DataFile& file);
// Names what people hand over in place of data, such as an archive or an error page, with the remedy.
// Empty if the file is none of these.
std::string wrong_kind(const DataFile& file);
// Where a binary format is wanted, text is wrong too: it is usually a server's excuse, so it is quoted.
std::string wrong_kind_of_binary(const DataFile& file);

// The file appears whole or not at all, and an earlier one survives a failure. A pipe or a device is written directly.
void write_file(const std::filesystem::path& path, std::string_view bytes, const char* operation = "write");
// Throws if write_file could not start, so that a long run can fail before it begins. It leaves nothing behind.
void check_writable(const std::filesystem::path& path, const char* operation = "write");

std::string ascii_lower(std::string_view text);

}  // namespace tally::detail
