#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

namespace tally::detail {

// One of the kernel's files, whose lines are a name and a number.
class KernelTable {
 public:
  explicit KernelTable(const std::filesystem::path& file)
      : text_("\n" + (std::ostringstream() << std::ifstream(file).rdbuf()).str()) {}

  // In bytes. With no name, the file's only number, which is absent if it says "max".
  std::optional<std::int64_t> operator[](const std::string& name) const {
    const std::size_t at = text_.find("\n" + name);
    if (at == std::string::npos) return {};
    const char* start = text_.c_str() + at + 1 + name.size();
    char* end = nullptr;
    const std::int64_t number = std::strtoll(start, &end, 10);
    if (end == start) return {};
    return std::string_view(end).starts_with(" kB") ? number * 1024 : number;
  }

  // The rest of that line.
  std::string words(const std::string& name) const {
    std::string line;
    if (const std::size_t at = text_.find("\n" + name); at != std::string::npos)
      std::getline(std::istringstream(text_.substr(at + 1 + name.size())) >> std::ws, line);
    return line;
  }

 private:
  std::string text_;
};

}  // namespace tally::detail
