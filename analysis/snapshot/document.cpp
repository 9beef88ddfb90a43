#include "tally/analysis/snapshot/document.h"

#include <algorithm>
#include <cmath>

#include "tally/engine/core/bytes.h"

namespace tally::detail::snapshots {

Value Document::number(std::uint64_t number) {
  if (number < Value::index_end) return Value(Type::small, number);
  spend(2 * sizeof number);
  numbers_.push_back(number);
  return Value(Type::wide, numbers_.size() - 1);
}

// JavaScript, for one, may write a whole number with a point or an exponent.
Value Document::real(double number) {
  const bool whole = std::abs(number) <= 0x1p53 && number == std::floor(number);
  return whole ? this->number(static_cast<std::int64_t>(number)) : Value(Type::fraction);
}

Value Document::string(std::string_view string) {
  string = string.substr(0, longest_string);
  if (const auto known = string_values_.find(string); known != string_values_.end()) return known->second;
  spend(string.size() + 96);
  const Value value(Type::string, strings_.size());
  return string_values_[strings_.emplace_back(string)] = value;
}

Value Document::container(Type type, std::span<const Value> items) {
  spend(56 + items.size_bytes());
  containers_.emplace_back(items.begin(), items.end());
  return Value(type, containers_.size() - 1);
}

void Document::append(Value container, std::span<const Value> items) {
  spend(items.size_bytes());
  std::vector<Value>& held = containers_[container.index()];
  held.insert(held.end(), items.begin(), items.end());
}

void Document::spend(std::size_t bytes) {
  spent_ += static_cast<std::int64_t>(bytes);
  if (spent_ < limits.parsed_bytes) return;
  refuse("expected contents that take under {} of memory, got more; record with a lower max_entries",
         format_bytes(limits.parsed_bytes));
}

Value Document::find(Value dict, std::string_view key) const {
  if (dict.type() != Type::dict) return {};
  const std::span<const Value> items = items_of(dict);
  for (std::size_t i = items.size(); i >= 2; i -= 2) {  // of two equal keys, the later wins
    if (items[i - 2].type() == Type::string && string_of(items[i - 2]) == key) return items[i - 1];
  }
  return {};
}

void Document::refuse_nesting() const { refuse("expected nesting of at most {} levels, got more", limits.nesting); }

void Document::check_shape(Value root, std::int64_t file_bytes) const {
  struct Shape {
    std::int64_t values : 55 = 0;  // with shared parts counted each time
    std::int64_t height : 9 = 0;   // 0 before it is visited, and -1 meanwhile
  };
  std::vector<Shape> shapes(containers_.size());
  const std::int64_t most = limits.expansion * file_bytes + (1 << 20);
  const auto measure = [&](const auto& self, Value value, std::int64_t depth) -> Shape {
    if (!value.is_container()) return {1, 0};
    Shape& known = shapes[value.index()];
    if (known.height < 0) refuse("expected plain data, got a list or dict that contains itself");
    if (depth + std::max<std::int64_t>(known.height, 1) > limits.nesting) refuse_nesting();
    if (known.height > 0) return known;
    known.height = -1;
    Shape shape = {1, 1};
    Value before;
    for (const Value item : items_of(value)) {
      const Shape part = self(self, item, depth + 1);
      // Real files share call stacks heavily, and the reader takes each one once.
      const bool stack = value.type() == Type::dict && part.height > 0 && before.type() == Type::string &&
                         string_of(before).ends_with("frames");
      shape = {shape.values + (stack ? 1 : part.values), std::max<std::int64_t>(shape.height, part.height + 1)};
      if (shape.values > most) {
        refuse("expected shared references that expand to at most {} values a byte, got more", limits.expansion);
      }
      before = item;
    }
    return known = shape;
  };
  measure(measure, root, 0);
}

void Input::refuse_next(bool ended) const {
  if (ended) refuse("expected more after byte {}, got the end; the file is truncated", position_);
  if (position_ > limits_.file_bytes) refuse("expected at most {}, got more", format_bytes(limits_.file_bytes));
  refuse("expected no string or gap over {}, got one at byte {}", format_bytes(limits_.token_bytes), position_);
}

}  // namespace tally::detail::snapshots
