#include "data/files.h"

namespace tally::test {
namespace {

// The text as it was understood, with a line for each paragraph.
std::string read_back(const std::string& contents, const data::TextOptions& options = {}) {
  const ScratchFolder folder;
  const data::Text text = data::load_text(folder.write("book.txt", contents), options);
  std::string words;
  for (const data::Paragraph& paragraph : text.paragraphs) {
    for (const data::Sentence& sentence : paragraph) {
      for (const std::int64_t word : sentence) words += word == data::Text::end ? "| " : text.words.at(word) + " ";
    }
    words.back() = '\n';
  }
  return words;
}

template <class Char>
std::string wide(const Char* text, bool big_endian) {
  std::string bytes;
  for (; *text != 0; ++text) {
    for (std::size_t k = 0; k < sizeof(Char); ++k) {
      bytes += static_cast<char>(*text >> 8 * (big_endian ? sizeof(Char) - 1 - k : k));
    }
  }
  return bytes;
}

}  // namespace

TEST_CASE("Text is split into paragraphs, sentences and lower-case words", "[text]") {
  CHECK(read_back("One, two. \"Three?!\" Don't...\n-- 3.14 'is' pi") == "one two | three | don't |\n3.14 is pi |\n");
  CHECK(read_back("ŁÓDŹ Ελλάδα МОСКВА 你好。🙂 ok") == "łódź ελλάδα москва 你好 | ok |\n");
  CHECK(read_back(wide(u"\ufeff𠮷 🙂 a", false)) == "𠮷 a |\n");
  CHECK(read_back("Straße ΟΔΟΣ οδος Z\u030cena हिन्दी") == "straße οδοσ οδοσ žena हिन्दी |\n");
}

TEST_CASE("A few accents in English keep their letters, and other scripts are recognised", "[text]") {
  const std::string english = "The cat sat on the mat and had some ", words = "the cat sat on the mat and had some ";
  for (const std::string form : {"crème", "cr\xe8me"}) CHECK(read_back(english + form) == words + "crème |\n");
  CHECK(read_back("It\x92s se\xf1or") == "it's señor |\n");
  CHECK(read_back("\xcf\xf0\xe8\xe2\xe5\xf2, \xea\xe0\xea \xe4\xe5\xeb\xe0? \xc2\xf1\xb8 \xf5\xee\xf0\xee\xf8\xee.") ==
        "привет как дела | всё хорошо |\n");
}

TEST_CASE("A text over the limit is refused before it is read", "[text]") {
  const ScratchFolder folder;
  const std::string file = folder.write("book.txt", std::string(1000, 'a'));
  std::filesystem::resize_file(file, (1 << 30) + 1);
  check_refused([&] { data::load_text(file); }, {file, "at most 1,024 MiB", "too large"});
}

TEST_CASE("Text reads the same in every encoding and with every line ending", "[text]") {
  const std::string plain = "Été à Noël. It's\nso\n";
  const std::string forms[] = {plain,
                               "\xef\xbb\xbf" + plain,
                               gzipped(plain),
                               "\r\nÉté à Noël. It's\r\n \r\n\r\nso",
                               "Été\tà\u00a0No\u00adël.\u00a0It’s\rso\r",
                               "E\u0301te\u0301 a\u0300 Noe\u0308l. It's\nso\n",
                               "\xc9t\xe9 \xe0 No\xebl. It's\nso\n",
                               "\xc9t\xe9 \xe0 No\xebl. It\x92s\nso\n",
                               wide(u"\ufeffÉté à Noël. It's\r\nso", false),
                               wide(u"\ufeffÉté à Noël. It's\r\nso", true),
                               wide(U"\ufeffÉté à Noël. It's\nso", true),
                               wide(U"\ufeffÉté à Noël. It's\nso", false)};
  for (const std::string& form : forms) CHECK(read_back(form) == "été à noël | it's |\nso |\n");
}

TEST_CASE("Wrapped lines are joined where blank lines mark the paragraphs", "[text]") {
  const std::string wide_word(60, 'w');
  for (const std::string end : {"\n", "\r\n", " \r"}) {
    const std::string wrapped = "A " + wide_word + end + "  b. C" + end;
    CHECK(read_back(wrapped + end + "D") == "a " + wide_word + " b | c |\nd |\n");
    CHECK(read_back(wrapped + "D") == "a " + wide_word + " |\nb | c |\nd |\n");
    CHECK(read_back(wide_word + "." + end + "B." + end + end + "C") == wide_word + " |\nb |\nc |\n");
  }
}

TEST_CASE("Words are not taken for the marks of other formats", "[text]") {
  CHECK(read_back(std::string(256, ' ') + "mustard") == "mustard |\n");  // tar has "ustar" there
}

TEST_CASE("The vocabulary keeps the commonest words, and long sentences are cut", "[text]") {
  CHECK(read_back("a b c c. d b c", {.vocabulary = 5}) == "<unknown> b c c | <unknown> b c |\n");
  CHECK(read_back("a b c d. e", {.longest = 3}) == "a b | e |\n");
}

TEST_CASE("A folder stands for its one text file", "[text]") {
  const ScratchFolder folder;
  const auto load = [&] { return data::load_text(folder.path()); };
  check_refused(load, {folder.path(), "one .txt file"});
  const std::string file = folder.write("a.txt/a.txt", "words");
  CHECK(load().source == file);
  folder.write("b.txt", "words");
  check_refused(load, {"got 2"});
}

TEST_CASE("What is not text is refused by name and cause", "[text]") {
  const ScratchFolder folder;
  const std::string rows[][2] = {{"", "empty"},
                                 {" \n...\n", "some words"},
                                 {"<!doctype html>\n<p>Not found", "web page"},
                                 {wide(u"\ufeff<html>Not found", false), "web page"},
                                 {"%PDF-1.7", "PDF"},
                                 {"An unfinished download" + std::string(1 << 20, '\0'), "binary data"},
                                 {"\x7f"
                                  "ELF\2\1\1",
                                  "binary data"},
                                 {wide(u"no mark", false), "save it with a byte-order mark"},
                                 {"one\x81two", "the byte 0x81 in line 1"},
                                 {"été\nNo\xebl", "expected UTF-8, got the byte 0xeb in line 2"},
                                 {"\xa9 Noël\nété", "expected UTF-8, got the byte 0xa9 in line 1"},
                                 {"été \xc3", "truncated"},
                                 {wide(u"\ufeffone\xd800two", false), "damaged"},
                                 {wide(u"\ufeffcut", false).substr(0, 7), "truncated"},
                                 {gzipped("some words").substr(0, 15), "truncated"}};
  for (const auto& row : rows) {
    const std::string file = folder.write("book.txt", row[0]);
    check_refused([&] { data::load_text(file); }, {"[load_text] " + file, row[1]});
  }
  check_refused([&] { data::load_text(folder.path() + "/typo"); }, {"typo", "No such file"});
  check_refused([&] { data::load_text(folder.path(), {.vocabulary = 3}); }, {"vocabulary", "got 3"});
  check_refused([&] { data::generate_text(1, 0, {.longest = 1}); }, {"longest", "got 1"});
}

}  // namespace tally::test
