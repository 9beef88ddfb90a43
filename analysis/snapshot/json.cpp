// JSON to and from a Document.
#include <algorithm>
#include <iterator>

#include <nlohmann/json.hpp>

#include "tally/analysis/snapshot/document.h"

namespace tally::detail::snapshots {
namespace {

// An Input as the iterator that the parser wants. The default one is the end.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  char operator*() const { return static_cast<char>(input->peek()); }
  Cursor& operator++() {
    input->next();
    return *this;
  }
  bool operator==(const Cursor& /*end*/) const { return input->peek() < 0; }

  Input* input = nullptr;
};

// JSON spells out every frame of every event. Sharing equal containers makes it as small in memory as a pickle.
class Builder {
 public:
  Builder(Input& input, Document& document) : input_(input), document_(document) {}

  bool null() { return push({}); }
  bool boolean(bool truth) { return push(document_.number(truth)); }
  bool number_integer(std::int64_t number) { return push_token(document_.number(number)); }
  bool number_unsigned(std::uint64_t number) { return push_token(document_.number(number)); }
  bool number_float(double number, const std::string& /*text*/) { return push_token(document_.real(number)); }
  bool string(const std::string& string) { return push_token(document_.string(string)); }
  bool key(const std::string& key) { return string(key); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return null(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_object() { return close(Type::dict); }
  bool end_array() { return close(Type::list); }
  bool parse_error(std::size_t byte, const std::string& /*token*/, const nlohmann::json::exception& error) {
    if (std::cmp_greater(byte, input_.position())) input_.next();  // refuses it as truncated
    const std::string_view why = error.what();
    refuse("expected JSON, got a {}", legible(why.substr(why.find(' ') + 1, 160)));
  }

  Value root() const { return stack_.front(); }

 private:
  bool push(Value value) {
    if (stack_.size() == stack_.capacity()) document_.spend(2 * stack_.size() * sizeof value);
    stack_.push_back(value);
    return true;
  }

  // The parser keeps all text since the last string or number, for its messages.
  bool push_token(Value value) {
    input_.start_token();
    return push(value);
  }

  bool open() {
    marks_.push_back(stack_.size());
    if (std::ssize(marks_) > document_.limits.nesting) document_.refuse_nesting();
    return true;
  }

  bool close(Type type) {
    const std::span<const Value> items = std::span(stack_).subspan(marks_.back());
    const std::string_view bytes(reinterpret_cast<const char*>(items.data()), items.size_bytes());
    Value& recent = recent_[std::hash<std::string_view>()(bytes) % recent_.size()];
    if (recent.type() != type || !std::ranges::equal(document_.items_of(recent), items)) {
      recent = document_.container(type, items);
    }
    stack_.resize(marks_.back());
    marks_.pop_back();
    return push(recent);
  }

  Input& input_;
  Document& document_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Value> recent_ = std::vector<Value>(1 << 16);  // by hash; a miss costs only memory
};

std::string json_string(std::string_view string) {
  return nlohmann::json(string).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void write_json(const Document& document, Value value, std::vector<std::string>& strings, std::string& out) {
  if (value.is_number()) {
    out += std::to_string(document.number_of(value));
  } else if (value.type() == Type::string) {
    if (strings.size() <= value.index()) strings.resize(value.index() + 1);
    if (strings[value.index()].empty()) strings[value.index()] = json_string(document.string_of(value));
    out += strings[value.index()];
  } else {
    const bool dict = value.type() == Type::dict;
    out += dict ? '{' : '[';
    for (std::size_t i = 0; const Value item : document.items_of(value)) {
      if (i++ > 0) out += dict && i % 2 == 0 ? ':' : ',';
      write_json(document, item, strings, out);
    }
    out += dict ? '}' : ']';
  }
}

}  // namespace

Value parse_json(Input& input, Document& document) {
  Builder builder(input, document);
  input.start_token();
  nlohmann::json::sax_parse(Cursor{&input}, Cursor(), &builder);
  return builder.root();
}

std::string to_json(const Document& document, Value root) {
  std::vector<std::string> strings;
  std::string out;
  write_json(document, root, strings, out);
  return out + '\n';
}

std::string legible(std::string_view string) {
  const bool plain = std::ranges::all_of(string, [](unsigned char c) { return c < 0x80; });
  std::string valid = plain ? std::string(string) : nlohmann::json::parse(json_string(string)).get<std::string>();
  std::ranges::replace_if(
      valid, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return valid;
}

}  // namespace tally::detail::snapshots
