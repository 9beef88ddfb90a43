// The lists, dicts, strings and numbers of a pickle or of JSON. A snapshot of hundreds of MB is mostly references to
// the same few frames, so a value takes four bytes and what is shared in the file stays shared.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "tally/analysis/snapshot/snapshot.h"
#include "tally/engine/core/fail.h"

namespace tally::detail::snapshots {

// What is wrong with the contents. read_snapshot adds the file's name.
class Refusal : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn, gnu::cold]] void refuse(Format<Args...> format, const Args&... args) {
  throw Refusal(text<Args...>(format, args...));
}

class Value {
 public:
  enum class Type : std::uint8_t { none, small, wide, fraction, string, list, dict };
  static constexpr std::uint32_t index_end = 1U << 29;

  Value() = default;
  explicit Value(Type type, std::size_t index = 0) : bits_(index << 3 | static_cast<std::uint32_t>(type)) {}

  Type type() const { return static_cast<Type>(bits_ & 7); }
  std::uint32_t index() const { return bits_ >> 3; }
  bool is_number() const { return type() == Type::small || type() == Type::wide; }
  bool is_container() const { return type() == Type::list || type() == Type::dict; }
  explicit operator bool() const { return bits_ != 0; }
  bool operator==(const Value&) const = default;  // equal strings are equal values

 private:
  std::uint32_t bits_ = 0;
};
using Type = Value::Type;

class Document {
 public:
  static constexpr std::size_t longest_string = 1024;  // the rest is dropped: only C++ function names get this long

  explicit Document(const Limits& bounds) : limits(bounds) {}

  Value number(std::uint64_t number);  // a negative one in two's complement
  Value real(double number);
  Value string(std::string_view string);
  // A dict's items are its keys and values in turn.
  Value container(Type type, std::span<const Value> items = {});
  void append(Value container, std::span<const Value> items);
  // Counts memory against the limit.
  void spend(std::size_t bytes);

  std::uint64_t number_of(Value value) const {
    return value.type() == Type::wide ? numbers_[value.index()] : value.index();
  }
  const std::string& string_of(Value value) const { return strings_[value.index()]; }
  std::span<const Value> items_of(Value value) const { return containers_[value.index()]; }
  // None if `dict` is no dict or lacks the key.
  Value find(Value dict, std::string_view key) const;

  // Refuses a root that contains itself, or is past the limits on nesting or expansion.
  void check_shape(Value root, std::int64_t file_bytes) const;
  [[noreturn]] void refuse_nesting() const;

  const Limits limits;

 private:
  std::deque<std::uint64_t> numbers_;
  std::deque<std::string> strings_;
  std::unordered_map<std::string_view, Value> string_values_;
  std::deque<std::vector<Value>> containers_;
  std::int64_t spent_ = 0;
};

// Bytes in order, counted against the limits.
class Input {
 public:
  Input(std::streambuf& bytes, const Limits& limits) : bytes_(bytes), limits_(limits) {}

  int peek() { return bytes_.sgetc(); }  // negative at the end
  std::uint8_t next() {
    const int byte = bytes_.sbumpc();
    if (byte < 0 || ++position_ > stop_) refuse_next(byte < 0);
    return byte;
  }
  std::int64_t position() const { return position_; }
  // The limit on a token's length counts from here.
  void start_token() { stop_ = std::min(position_ + limits_.token_bytes, limits_.file_bytes); }

 private:
  [[noreturn]] void refuse_next(bool ended) const;

  std::streambuf& bytes_;
  const Limits& limits_;
  std::int64_t position_ = 0, stop_ = 0;
};

Value parse_pickle(Input& input, Document& document);
Value parse_json(Input& input, Document& document);
std::string to_pickle(const Document& document, Value root);
std::string to_json(const Document& document, Value root);

// From a file, made safe for a terminal and for JSON: valid UTF-8 with no control characters.
std::string legible(std::string_view string);

}  // namespace tally::detail::snapshots
