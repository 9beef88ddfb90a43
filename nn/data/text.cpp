#include "tally/nn/data/text.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "tally/engine/core/bytes.h"
#include "tally/nn/data/locate.h"
#include "tally/nn/data/random.h"
#include "tally/nn/data/unicode.h"

namespace tally::data {
namespace {

constexpr std::int64_t first_word = Text::unknown + 1;
constexpr std::int64_t largest_text = 1 << 30;  // bytes; reading takes about eight times as many

Text blank_text(const char* operation, const TextOptions& options, std::string source) {
  if (options.vocabulary <= first_word) {
    detail::fail(operation, "expected a vocabulary of {} or more, got {}", first_word + 1, options.vocabulary);
  }
  if (options.longest < 2) detail::fail(operation, "expected longest to be 2 or more, got {}", options.longest);
  return {.words = {"<start>", "<end>", "<unknown>"}, .source = std::move(source)};
}

// A folder stands for the one text file in it, which an unpacker may have left in a folder of its own name.
std::filesystem::path text_file(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return path;
  std::vector<std::filesystem::path> found = detail::list_folder(path);
  std::erase_if(found, [](const auto& entry) {
    const std::string name = detail::ascii_lower(entry.filename().string());
    return name.starts_with('.') || !(name.ends_with(".txt") || name.ends_with(".txt.gz"));
  });
  if (found.size() != 1) {
    detail::fail("load_text", "{}: expected one .txt file in this folder, got {}; name the file", path, found.size());
  }
  return text_file(found[0]);
}

bool among(char32_t c, std::u32string_view set) { return set.find(c) != set.npos; }
bool ends_line(char32_t c) { return among(c, U"\n\r\f\u0085\u2028\u2029"); }
bool ends_sentence(char32_t c) { return among(c, U".!?…。！？"); }

// Books often come wrapped near 72 columns, with blank lines between paragraphs. They show by their many full lines
// that stop in mid-sentence. Then the breaks inside each paragraph become spaces.
void join_wrapped_lines(std::u32string& characters) {
  std::vector<std::pair<std::size_t, std::size_t>> breaks;  // between two lines that both have text
  std::size_t cut_short = 0, blocks = 0, start = 0, last = 0;
  for (std::size_t i = 0, lines_ended = 2; i < characters.size(); ++i) {
    const char32_t c = characters[i];
    if (ends_line(c) && !(c == '\n' && i > 0 && characters[i - 1] == '\r')) ++lines_ended;
    if (ends_line(c) || among(c, U" \t")) continue;
    if (lines_ended == 1) {
      breaks.emplace_back(last + 1, i);
      cut_short += last - start >= 45 && last - start < 100 && !ends_sentence(characters[last]);
    }
    blocks += lines_ended > 1;
    if (std::exchange(lines_ended, 0) > 0) start = i;
    last = i;
  }
  if (blocks < 2 || 2 * cut_short <= breaks.size()) return;
  for (const auto& [from, to] : breaks) std::fill(&characters[from], &characters[to], U' ');
}

// Fills in the paragraphs, numbering words as they first appear.
void split_into_words(const std::u32string& characters, std::int64_t longest, Text& text) {
  std::unordered_map<std::string, std::int64_t> numbers;
  std::string word;
  Sentence sentence;
  Paragraph paragraph;
  for (std::size_t i = 0; i <= characters.size(); ++i) {
    const char32_t c = i < characters.size() ? characters[i] : '\n';
    if (detail::is_letter_or_digit(c)) {
      detail::append_lower(word, c);
      continue;
    }
    // "don't" and "3.14" are single words.
    if (!word.empty() && i + 1 < characters.size() && detail::is_letter_or_digit(characters[i + 1])) {
      const bool decimal =
          c == '.' && among(characters[i - 1], U"0123456789") && among(characters[i + 1], U"0123456789");
      if (decimal || among(c, U"'’")) {
        word += decimal ? '.' : '\'';
        continue;
      }
    }
    if (!word.empty() && std::ssize(sentence) + 1 < longest) {
      const auto [entry, fresh] = numbers.try_emplace(word, std::ssize(text.words));
      if (fresh) text.words.push_back(word);
      sentence.push_back(entry->second);
    }
    word.clear();

    if (!sentence.empty() && (ends_line(c) || ends_sentence(c))) {
      sentence.push_back(Text::end);
      paragraph.push_back(std::exchange(sentence, {}));
    }
    if (!paragraph.empty() && ends_line(c)) text.paragraphs.push_back(std::exchange(paragraph, {}));
  }
}

// Renumbers the words from the commonest down, ties in order of appearance. The rest become `unknown`.
void keep_commonest(std::int64_t vocabulary, Text& text) {
  const auto each_word = [&](auto visit) {
    for (Paragraph& paragraph : text.paragraphs) {
      for (Sentence& sentence : paragraph) std::ranges::for_each(sentence, visit);
    }
  };
  std::vector<std::int64_t> counts(text.words.size()), ranked(text.words.size());
  each_word([&](std::int64_t word) { ++counts[word]; });
  std::iota(ranked.begin(), ranked.end(), 0);
  std::stable_sort(ranked.begin() + first_word, ranked.end(), [&](auto a, auto b) { return counts[a] > counts[b]; });
  ranked.resize(std::min(vocabulary, std::ssize(ranked)));

  std::vector<std::int64_t> renumbered(text.words.size(), Text::unknown);
  std::vector<std::string> words;
  for (const std::int64_t word : ranked) {
    renumbered[word] = std::ssize(words);
    words.push_back(std::move(text.words[word]));
  }
  text.words = std::move(words);
  each_word([&](std::int64_t& word) { word = renumbered[word]; });
}

// The digits of `number`, as syllables.
std::string made_up_word(std::int64_t number) {
  constexpr std::string_view consonants = "bdfgklmnprstvz", vowels = "aeiou";
  std::string word;
  do {
    word += {consonants[number % consonants.size()], vowels[number / consonants.size() % vowels.size()]};
    number /= std::ssize(consonants) * std::ssize(vowels);
  } while (number > 0);
  return word;
}

}  // namespace

Text load_text(const std::string& path, const TextOptions& options) {
  Text text = blank_text("load_text", options, text_file(path).string());
  detail::DataFile file("load_text", text.source, largest_text);
  const std::string kind = wrong_kind(file);
  if (!kind.empty()) file.reject("expected plain text, got {}", kind);
  try {
    std::u32string characters = read_characters(file);
    join_wrapped_lines(characters);
    split_into_words(characters, options.longest, text);
    keep_commonest(options.vocabulary, text);
  } catch (const std::bad_alloc&) {
    text = {};  // room for the message
    file.reject("expected a text that fits in memory, got one too large ({}); split it", format_bytes(file.size()));
  }
  if (text.paragraphs.empty()) file.reject("expected some words, got none");
  return text;
}

// There are two things to learn: a few words are far commoner than the rest, and each has a favourite successor.
Text generate_text(std::int64_t paragraphs, std::uint64_t seed, const TextOptions& options) {
  Text text = blank_text("generate_text", options, "generated text");
  if (paragraphs < 1) detail::fail("generate_text", "expected 1 or more paragraphs, got {}", paragraphs);
  const std::int64_t count = options.vocabulary - first_word;
  detail::RandomStream random(seed, 0);
  const auto any_word = [&] { return first_word + random.below(1 + random.below(1 + random.below(count))); };

  std::vector<std::int64_t> successor(options.vocabulary);
  for (std::int64_t& word : successor) word = any_word();
  for (std::int64_t i = 0; i < count; ++i) text.words.push_back(made_up_word(i));

  const std::int64_t shortest = std::max<std::int64_t>(options.longest / 4, 1);
  text.paragraphs.resize(paragraphs);
  for (Paragraph& paragraph : text.paragraphs) {
    paragraph.resize(3 + random.below(4));
    std::int64_t word = any_word();
    for (Sentence& sentence : paragraph) {
      for (std::int64_t left = shortest + random.below(options.longest - shortest); left > 0; --left) {
        word = random.below(4) == 0 ? any_word() : successor[word];
        sentence.push_back(word);
      }
      sentence.push_back(Text::end);
    }
  }
  return text;
}

}  // namespace tally::data
