// uchardet names an encoding, iconv decodes it, and utf8proc knows the characters. No locale is used, so none matters.
#pragma once

#include <string>

#include "tally/engine/core/file.h"

namespace tally::detail {

// The file's characters, with accents composed. docs/data.md lists the encodings.
std::u32string read_characters(DataFile& file);

bool is_letter_or_digit(char32_t c);
// Appends `c` in lower case, as UTF-8.
void append_lower(std::string& text, char32_t c);

}  // namespace tally::detail
