#include "tally/nn/data/unicode.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <string_view>
#include <vector>

namespace tally::detail {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

class Decoder {
 public:
  Decoder(const DataFile& file, const std::string& encoding)
      : iconv_(iconv_open(std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE", encoding.c_str())) {
    if (reinterpret_cast<std::intptr_t>(iconv_) == -1) file.reject("expected iconv to know {}, got an error", encoding);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { iconv_close(iconv_); }

  // Appends the characters before the first invalid byte, and returns the bytes from there on.
  std::string_view decode(std::string_view bytes, CodePoints& out) {
    char* in = const_cast<char*>(bytes.data());
    std::size_t left = bytes.size();
    for (bool more = true; more;) {
      utf8proc_int32_t buffer[1 << 14];
      char* end = reinterpret_cast<char*>(buffer);
      std::size_t room = sizeof(buffer);
      more = iconv(iconv_, &in, &left, &end, &room) == static_cast<std::size_t>(-1) && errno == E2BIG;
      out.insert(out.end(), buffer, buffer + (sizeof(buffer) - room) / sizeof(buffer[0]));
    }
    return {in, left};
  }

 private:
  iconv_t iconv_;
};

std::string encoding_of(const DataFile& file, std::string_view bytes) {
  if (const std::string_view marked = marked_encoding(file); !marked.empty()) return std::string(marked);
  // Without a byte-order mark, UTF-16 shows by its spaces and ASCII letters, whose zero bytes all fall on one side.
  std::size_t zeros[2] = {};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == 0;
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  if (more > bytes.size() / 32 && more > 8 * fewer) return zeros[0] > zeros[1] ? "UTF-16BE" : "UTF-16LE";
  return "UTF-8";
}

// A byte that is not UTF-8 is taken as Windows-1252, which covers Latin-1 and files joined from both kinds.
// Anything else that is invalid becomes a space.
CodePoints decode(const DataFile& file, std::string_view bytes) {
  const std::string encoding = encoding_of(file, bytes);
  const std::size_t unit = encoding == "UTF-8" ? 1 : encoding.starts_with("UTF-16") ? 2 : 4;
  if (bytes.size() % unit != 0) {
    file.reject("expected whole UTF-{} characters, got {} bytes; the file is truncated", 8 * unit, bytes.size());
  }
  Decoder unicode(file, encoding), windows(file, "CP1252");
  CodePoints characters;
  for (bytes = unicode.decode(bytes, characters); !bytes.empty();
       bytes = unicode.decode(bytes.substr(unit), characters)) {
    if (unit > 1 || !windows.decode(bytes.substr(0, 1), characters).empty()) characters.push_back(' ');
  }
  return characters;
}

std::u32string read_start(DataFile& file, std::int64_t size) {
  std::string bytes(size, '\0');
  file.rewind();
  file.read(bytes.data(), size);
  CodePoints characters = decode(file, bytes);
  while (size == file.size() && !characters.empty() && characters.back() == 0) characters.pop_back();  // padding
  for (const utf8proc_int32_t c : characters) {
    if (c < '\a') file.reject("expected text, got binary data (the control character {})", c);
  }
  // Byte-order marks, soft hyphens, joiners and direction marks are unseen, and no break in a word.
  std::erase_if(characters, [](utf8proc_int32_t c) { return utf8proc_get_property(c)->ignorable; });
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), UTF8PROC_COMPOSE));
  return {characters.begin(), characters.end()};
}

}  // namespace

std::u32string read_characters(DataFile& file) {
  constexpr std::int64_t sample = 1 << 20;  // on which a large file that is not text fails, at little cost
  if (file.size() > sample) read_start(file, sample);
  return read_start(file, file.size());
}

bool is_letter_or_digit(char32_t c) {
  const std::string_view category = utf8proc_category_string(static_cast<utf8proc_int32_t>(c));
  // Marks count too: in many scripts they are a word's vowels.
  return category[0] == 'L' || category == "Nd" || category == "Mn" || category == "Mc";
}

void append_lower(std::string& text, char32_t c) {
  // Full case folding would respell words (ß as ss). Only the final sigma needs it, since its capital is that of σ.
  const utf8proc_int32_t lower = utf8proc_tolower(static_cast<utf8proc_int32_t>(c == U'ς' ? U'σ' : c));
  utf8proc_uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(lower, bytes));
}

}  // namespace tally::detail
