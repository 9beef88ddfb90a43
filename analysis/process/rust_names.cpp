// libiberty reads these too, but it is a static library that conda does not have.
#include "tally/analysis/process/rust_names.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace tally::detail {
namespace {

// Rust's newer symbols, without their generic arguments. It stops at what it cannot read, with the names so far.
class RustSymbol {
 public:
  explicit RustSymbol(std::string_view symbol) : text_(symbol) {}

  // Of a function or a type.
  std::string path() {
    if (++work_ > most_work) return "";
    const char tag = next();
    if (tag == 'C') return name();
    if (tag == 'B') return earlier_path();
    if (tag == 'N') return nested();
    if (tag == 'I' || tag == 'T') {
      std::string generic = tag == 'I' ? path() : "tuple";
      while (at_ < text_.size() && work_ < most_work && !skips('E')) path();
      return generic;
    }
    if (tag == 'M' || tag == 'X') {  // where the `impl` is
      if (skips('s')) number();
      path();
    }
    if (tag == 'L') number();
    if (tag == 'K') at_ = std::min(text_.find('_', at_), text_.size() - 1) + 1;
    if (std::string_view("MXYRQPOSA").find(tag) == std::string_view::npos) return "";
    if (skips('L')) number();
    std::string type = path();
    if (tag == 'X' || tag == 'Y') path();  // the trait
    return type;
  }

 private:
  static constexpr int most_work = 500;

  char next() { return at_ < text_.size() ? text_[at_++] : '\0'; }
  bool skips(char tag) { return at_ < text_.size() && text_[at_] == tag && next(); }

  std::size_t number() {
    constexpr std::string_view digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (skips('_')) return 0;
    std::size_t value = 0;
    for (std::size_t digit = 0; (digit = digits.find(next())) != digits.npos;) value = value * digits.size() + digit;
    return value + 1;
  }

  std::string name() {
    if (skips('s')) number();
    if (skips('0')) return "{closure}";
    std::size_t length = 0;
    while (at_ < text_.size() && std::isdigit(static_cast<unsigned char>(text_[at_])))
      length = 10 * length + (next() - '0');
    skips('_');
    const std::string_view found = text_.substr(at_, length);
    at_ += found.size();
    return std::string(found);
  }

  std::string nested() {
    next();
    const std::string outer = path(), own = name();
    return outer + (outer.empty() || own.empty() ? "" : "::") + own;
  }

  std::string earlier_path() {
    const std::size_t start = std::min(number(), text_.size()), resume = std::exchange(at_, start);
    std::string found = path();
    at_ = resume;
    return found;
  }

  std::string_view text_;
  std::size_t at_ = 0;
  int work_ = 0;
};

void replace_all(std::string& text, std::string_view part, std::string_view by) {
  for (std::size_t at = 0; (at = text.find(part, at)) != text.npos; at += by.size()) text.replace(at, part.size(), by);
}

// Its older ones are C++'s, with escapes and a hash: "_$LT$a..B$u20$as$u20$c..D$GT$::f::h0123456789abcdef".
std::string without_rust_escapes(std::string name) {
  constexpr std::size_t hash_size = 19;
  const std::size_t hash = name.rfind("::h");
  if (hash == name.npos || name.find_first_not_of("0123456789abcdef", hash + 3) - hash < hash_size ||
      name.size() < hash + hash_size)
    return name;
  name.erase(hash);
  for (const auto& [escape, plain] : {std::pair("..", "::"),
                                      {"_$", "$"},
                                      {"$LT$", "<"},
                                      {"$GT$", ">"},
                                      {"$C$", ","},
                                      {"$RF$", ""},
                                      {"$u20$", " "},
                                      {"$u7b$", "{"},
                                      {"$u7d$", "}"}})
    replace_all(name, escape, plain);
  // "<B as D>::f" is B's.
  if (const std::size_t as = name.find(" as "), end = name.rfind(">::"); name.starts_with('<') && as < end)
    name = name.substr(1, as - 1) + name.substr(end + 1);
  return name;
}

}  // namespace

std::string with_rust_names(std::string_view name) {
  return name.starts_with("_R") ? RustSymbol(name.substr(2)).path() : without_rust_escapes(std::string(name));
}

}  // namespace tally::detail
