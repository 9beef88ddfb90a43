#include "tally/nn/data/unicode.h"

#include <iconv.h>
#include <uchardet/uchardet.h>
#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <memory>
#include <string_view>

namespace tally::detail {
namespace {

// uchardet tells scripts apart well, but not the code pages of the Latin alphabet: it takes English or Dutch with a few
// accents for one of these in one file out of six, or more.
constexpr std::string_view taken_as_windows_1252[] = {"",
                                                      "ISO-8859-1",
                                                      "ISO-8859-2",
                                                      "ISO-8859-3",
                                                      "ISO-8859-4",
                                                      "ISO-8859-9",
                                                      "ISO-8859-10",
                                                      "ISO-8859-13",
                                                      "ISO-8859-15",
                                                      "ISO-8859-16",
                                                      "WINDOWS-1250",
                                                      "WINDOWS-1257",
                                                      "WINDOWS-1258",
                                                      "IBM852",
                                                      "IBM865",
                                                      "VISCII",
                                                      "MAC-CENTRALEUROPE"};

// A few stray bytes make it damaged UTF-8, and not another encoding.
bool is_mostly_utf8(std::string_view bytes) {
  std::int64_t lead = 0;
  while (!bytes.empty()) {
    utf8proc_int32_t c = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &c);
    lead += (size > 1) - (size < 0);
    bytes.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  }
  return lead >= 0;
}

std::string encoding_of(const DataFile& file, std::string_view bytes) {
  if (const std::string_view marked = marked_encoding(file); !marked.empty()) return std::string(marked);
  const std::size_t first = std::ranges::find_if(bytes, [](unsigned char byte) { return byte > 127; }) - bytes.begin();
  const std::string_view sample = bytes.substr(first, 1 << 20);
  if (is_mostly_utf8(sample)) return "UTF-8";  // uchardet takes UTF-8 with a single accent for a code page
  const std::unique_ptr<uchardet, void (*)(uchardet_t)> detector(uchardet_new(), uchardet_delete);
  uchardet_handle_data(detector.get(), sample.data(), sample.size());
  uchardet_data_end(detector.get());
  const std::string name = uchardet_get_charset(detector.get());
  return std::ranges::count(taken_as_windows_1252, name) > 0 ? "WINDOWS-1252" : name;
}

template <class Characters>
void check_is_text(const DataFile& file, const Characters& characters) {
  for (const char32_t c : characters) {
    if (c >= '\a') continue;
    file.reject(
        "expected text, got binary data (the control character {}); if it is UTF-16 or UTF-32, save it with a "
        "byte-order mark, or as UTF-8",
        static_cast<int>(c));
  }
}

std::u32string decode(const DataFile& file, std::string bytes) {
  const std::string encoding = encoding_of(file, bytes);
  std::u32string characters(bytes.size(), 0);
  iconv_t decoder = iconv_open(std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(decoder) == -1) {
    file.reject("expected an encoding that iconv knows, got {}; save the file as UTF-8", encoding);
  }
  char *in = bytes.data(), *out = reinterpret_cast<char*>(characters.data());
  std::size_t left = bytes.size(), room = characters.size() * sizeof(char32_t);
  const int error = iconv(decoder, &in, &left, &out, &room) == static_cast<std::size_t>(-1) ? errno : 0;
  iconv_close(decoder);

  characters.resize(characters.size() - room / sizeof(char32_t));
  characters.erase(characters.find_last_not_of(U'\0') + 1);  // padding
  check_is_text(file, characters);
  if (error == EINVAL) file.reject("expected whole {} characters, got part of one; the file is truncated", encoding);
  if (error != 0) {
    file.reject(
        "expected {}, got the byte {:#04x} in line {}; the file is damaged or mixes encodings, so save it as UTF-8",
        encoding, static_cast<unsigned char>(*in), std::ranges::count(characters, U'\n') + 1);
  }
  return characters;
}

}  // namespace

std::u32string read_characters(DataFile& file) {
  // A large file that is not text fails on its start, at little cost.
  if (file.size() > std::ssize(file.head()) && marked_encoding(file).empty()) check_is_text(file, file.head());
  std::string bytes(file.size(), '\0');
  file.read(bytes.data(), file.size());
  std::u32string characters = decode(file, std::move(bytes));
  // Byte-order marks, soft hyphens, joiners and direction marks are unseen, and no break in a word.
  std::erase_if(characters, [](utf8proc_int32_t c) { return utf8proc_get_property(c)->ignorable; });
  auto* code_points = reinterpret_cast<utf8proc_int32_t*>(characters.data());
  characters.resize(utf8proc_normalize_utf32(code_points, std::ssize(characters), UTF8PROC_COMPOSE));
  return characters;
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
