#include "tally/engine/core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <vector>

#include "tally/engine/core/bytes.h"

namespace tally::detail {
namespace {

using namespace std::string_view_literals;

// A new file beside the target, which replaces the target once it is whole and vanishes otherwise. Until then it has
// no name where the file system allows that, so that not even a killed process leaves it behind.
class AtomicFile {
 public:
  AtomicFile(const char* operation, const std::filesystem::path& path) : operation_(operation), path_(path.string()) {
    struct stat old = {};
    const bool exists = stat(path.c_str(), &old) == 0;
    require(exists ? access(path.c_str(), W_OK) == 0 : errno == ENOENT && !path.empty());
    if (exists ? S_ISDIR(old.st_mode) : !path.has_filename()) {
      fail(operation, "{}: expected the name of a file, got a folder", path_);
    }
    if (exists && !S_ISREG(old.st_mode)) return;

    // A link is written through, even if its target is yet to be made. stat has refused a loop of them.
    target_ = path;
    while (std::filesystem::is_symlink(target_))
      target_ = target_.parent_path() / std::filesystem::read_symlink(target_);
    if (access(open_files, X_OK) == 0)
      file_ = open((target_.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file_ < 0)
      take_name([&](const char* name) { return file_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
    if (exists) fchmod(file_, old.st_mode & 0777);
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (file_ >= 0) close(file_);
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  void finish(std::string_view bytes) {
    if (target_.empty()) file_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    require(file_ >= 0);
    while (!bytes.empty()) {
      const ssize_t done = write(file_, bytes.data(), bytes.size());
      require(done >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(done, 0));
    }
    if (target_.empty()) return;
    require(fsync(file_) == 0);
    if (temporary_.empty()) {  // a link cannot replace the target, as a rename can
      const std::string self = text("{}/{}", open_files, file_);
      take_name([&](const char* name) { return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW); });
    }
    require(rename(temporary_.c_str(), target_.c_str()) == 0);
    temporary_.clear();
  }

 private:
  static constexpr const char* open_files = "/proc/self/fd";

  template <class Create>
  void take_name(const Create& create) {
    static std::atomic<int> count = 0;
    while (temporary_.empty()) {
      std::filesystem::path name = target_.parent_path() / text(".tally-{}-{}.part", getpid(), count++);
      if (create(name.c_str()) >= 0) {
        temporary_ = std::move(name);
      } else {
        require(errno == EEXIST);  // a process in another container may have the same number
      }
    }
  }

  void require(bool worked) const {
    if (!worked)
      fail(operation_, "{}: expected a file that can be written, got {}", path_,
           std::generic_category().message(errno));
  }

  const char* operation_;
  std::string path_;
  std::filesystem::path target_;     // empty for a pipe or a device
  std::filesystem::path temporary_;  // the new file's name, while it has one of its own
  int file_ = -1;
};

}  // namespace

void write_file(const std::filesystem::path& path, std::string_view bytes, const char* operation) {
  AtomicFile(operation, path).finish(bytes);
}

void check_writable(const std::filesystem::path& path, const char* operation) {
  const AtomicFile trial(operation, path);
}

DataFile::DataFile(const char* operation, const std::filesystem::path& path, std::int64_t limit)
    : operation_(operation), path_(path.string()), stream_(nullptr, gzclose) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    reject("expected a file, got {}", error ? error.message() : "a folder, a pipe or a device");
  }
  stream_.reset(gzopen(path_.c_str(), "rb"));  // zlib tells gzip by its content, and passes anything else through
  if (!stream_) reject("expected a readable file, got {}", std::generic_category().message(errno));

  // A first pass over a zipped file finds its true size, and any damage, before memory is spent on the contents.
  std::vector<char> buffer(1 << 16);
  while (const std::int64_t count = read_some(buffer.data(), std::ssize(buffer))) {
    if (size_ == 0) head_.assign(buffer.data(), std::min<std::int64_t>(count, 512));
    if (limit == unmeasured) break;
    const bool plain = gzdirect(stream_.get()) != 0;
    size_ = plain ? static_cast<std::int64_t>(std::filesystem::file_size(path)) : size_ + count;
    if (size_ > limit)
      reject("expected at most {}{}, got a file that is too large", format_bytes(limit), plain ? "" : " once unzipped");
    if (plain) break;
  }
  rewind();
}

std::int64_t DataFile::read_some(void* out, std::int64_t count) {
  const auto done = static_cast<std::int64_t>(gzfread(out, 1, count, stream_.get()));
  int status = Z_OK;
  gzerror(stream_.get(), &status);
  if (status == Z_ERRNO) reject("expected a readable file, got {}", std::generic_category().message(errno));
  if (status != Z_OK) {
    reject("expected a whole gzip stream, got a {} one; download it again",
           status == Z_BUF_ERROR ? "truncated" : "damaged");
  }
  return done;
}

void DataFile::read(void* out, std::int64_t count) {
  const std::int64_t done = read_some(out, count);
  if (done != count) reject("expected {} more bytes, got {}; the file is truncated", count, done);
}

bool looks_like(const DataFile& file, FileFormat format) {
  const std::string_view head = file.head();
  const auto has = [&](std::string_view part) { return head.find(part) != head.npos; };
  const std::size_t first = head.find_first_not_of("\xef\xbb\xbf \t\r\n");
  switch (format) {
    case FileFormat::pickle: return head.starts_with("\x80");
    case FileFormat::old_pickle: return head.starts_with("(d") || head.starts_with("}q");
    case FileFormat::json: return !head.empty() && (first == head.npos || head[first] == '{' || head[first] == '[');
    case FileFormat::torch_save:  // a zip archive or, before PyTorch 1.6, a pickle that starts with a magic number
      return (head.starts_with("PK") && has("data.pkl")) || head.starts_with("\x80\2\x8a\x0a") ||
             has("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
    case FileFormat::safetensors: return head.size() > 10 && head.substr(4).starts_with("\0\0\0\0{\""sv);
    case FileFormat::shard_index: return has("\"weight_map\"");
    case FileFormat::profiler_trace: return has("\"traceEvents\"") || has("\"schemaVersion\"");
  }
  return false;
}

std::string_view marked_encoding(const DataFile& file) {
  if (file.head().starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (file.head().starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (file.head().starts_with("\xff\xfe")) return "UTF-16LE";
  return file.head().starts_with("\xfe\xff") ? "UTF-16BE" : "";
}

std::string wrong_kind(const DataFile& file) {
  const std::string_view head = file.head();
  const auto at = [&](std::size_t offset, std::string_view magic) {
    return head.size() > offset && head.substr(offset).starts_with(magic);
  };
  if (head.empty()) return "an empty file";
  if (at(257, "ustar\0"sv) || at(257, "ustar  \0"sv)) return "a tar archive; unpack it with `tar xf`";
  if (at(0, "PK\3\4")) return "a zip archive or an office document; unpack it, or save it as plain text";
  if (at(0, "\x1f\x8b\x08")) return "a file that was gzipped twice; unpack it once with `gunzip`";
  if (at(0, "\xfd\x37zXZ") || (at(0, "BZh") && at(4, "1AY&SY")) || at(0, "\x28\xb5\x2f\xfd") || at(0, "7z\xbc\xaf")) {
    return "an xz, bzip2, zstd or 7z archive; unpack it";
  }
  if (at(0, "\x80\2}") || at(0, "\x80\3}") || at(0, "\x80\4\x95") || at(0, "\x80\5\x95")) return "a Python pickle";
  if (at(0, "%PDF-") || at(0, "{\\rtf")) return "a PDF or RTF document; save it as plain text";
  if (at(0, "version https://git-lfs")) return "a Git LFS pointer; fetch the file with `git lfs pull`";

  // Without byte-order marks, zeros and spaces, markup reads the same in every encoding.
  std::string markup = ascii_lower(head);
  std::erase_if(markup, [](char c) { return "\xef\xbb\xbf\xfe\xff\0 \t\r\n"sv.find(c) != std::string_view::npos; });
  for (const char* tag : {"<!doctype", "<!--", "<html", "<head", "<body", "<title", "<script", "<?xml", "<error>"}) {
    if (markup.starts_with(tag)) return "a web page, probably an error that was saved in its place; download it again";
  }
  return "";
}

std::string wrong_kind_of_binary(const DataFile& file) {
  std::string kind = wrong_kind(file);
  const std::string_view head = file.head();
  const auto is_text = [](char c) { return (c >= ' ' && c <= '~') || c == '\n' || c == '\r'; };
  if (!kind.empty() || head.size() < 8 || !std::ranges::all_of(head, is_text)) return kind;
  return text("text that starts \"{}\"; if that is a server's error, download the file again",
              head.substr(0, std::min<std::size_t>(head.find_first_of("\r\n"), 60)));
}

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

}  // namespace tally::detail
