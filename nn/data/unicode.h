// Bytes into characters by iconv, and their properties from utf8proc. No locale is used, so it changes no word.
#pragma once

#include <string>

#include "tally/engine/core/file.h"

namespace tally::detail {

// The file's characters, from UTF-8, UTF-16, UTF-32, Latin-1 or Windows-1252, with accents composed.
std::u32string read_characters(DataFile& file);

bool is_letter_or_digit(char32_t c);
// Appends `c` in lower case, as UTF-8.
void append_lower(std::string& text, char32_t c);

}  // namespace tally::detail
