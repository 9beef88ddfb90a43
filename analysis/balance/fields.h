// Plain records to and from JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "tally/analysis/holder/finding.h"

namespace tally::detail {

// Each record's fields are listed once, for both directions.
template <class Record>
struct Fields;
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TALLY_FIELD(name) visit(#name, record.name);
#define TALLY_RECORD(Type, ...)                                           \
  template <>                                                             \
  struct Fields<Type> {                                                   \
    static void visit_all(Type& record, const auto& visit) {              \
      NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(TALLY_FIELD, __VA_ARGS__)) \
    }                                                                     \
  };
// NOLINTEND(bugprone-macro-parentheses)
TALLY_RECORD(SourceLine, file, line, text)
TALLY_RECORD(NativeFrame, function, library, offset, source)

template <class T>
concept IsPlain = std::is_scalar_v<T> || std::is_same_v<T, std::string> || requires {
  std::tuple_size<T>::value;
};
template <class T>
concept IsOptional = requires(T value) {
  value.has_value();
};

// A field that has its default value is left out.
template <class T>
nlohmann::json written(T& value) {
  if constexpr (IsPlain<T>) {
    return value;
  } else if constexpr (IsOptional<T>) {
    return value ? written(*value) : nullptr;
  } else if constexpr (std::ranges::range<T>) {
    nlohmann::json list = nlohmann::json::array();
    for (auto& each : value) list.push_back(written(each));
    return list;
  } else {
    nlohmann::json object = nlohmann::json::object();
    Fields<T>::visit_all(value, [&](const char* name, auto& field) { object[name] = written(field); });
    T usual = {};
    Fields<T>::visit_all(usual, [&](const char* name, auto& field) {
      if (object[name] == written(field)) object.erase(name);
    });
    return object;
  }
}

template <class T>
void read_into(T& value, const nlohmann::json& json) {
  if constexpr (IsPlain<T>) {
    json.get_to(value);
  } else if constexpr (IsOptional<T>) {
    read_into(value.emplace(typename T::value_type{}), json);
  } else if constexpr (std::ranges::range<T>) {
    for (const nlohmann::json& each : json) read_into(value.emplace_back(), each);
  } else {
    Fields<T>::visit_all(value, [&](const char* name, auto& field) {
      if (json.contains(name)) read_into(field, json[name]);
    });
  }
}

template <class T>
std::string as_json(T record) {
  return written(record).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tally::detail
