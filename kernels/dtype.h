// The element types. All that is known of one follows from its row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// The name, and the C++ type. New rows go last, since compiled programs hold the enum's values.
#define TALLY_DTYPES(ROW) \
  ROW(f32, float)         \
  ROW(f64, double)        \
  ROW(i64, std::int64_t)  \
  ROW(boolean, bool)

namespace tally {

#define TALLY_ROW(name, type) name,
enum class DType : std::uint8_t { TALLY_DTYPES(TALLY_ROW) };
#undef TALLY_ROW

namespace detail {

// The row of a C++ type.
template <class T>
inline constexpr DType dtype_of = {};
#define TALLY_ROW(name, type) \
  template <>                 \
  inline constexpr DType dtype_of<type> = DType::name;
TALLY_DTYPES(TALLY_ROW)
#undef TALLY_ROW

struct DTypeTraits {
  const char* name;
  std::size_t size;
  bool is_floating_point;
};

constexpr DTypeTraits traits_of(DType dtype) {
#define TALLY_ROW(name, type) \
  case DType::name: return {std::is_same_v<type, bool> ? "bool" : #name, sizeof(type), std::is_floating_point_v<type>};
  switch (dtype) { TALLY_DTYPES(TALLY_ROW) }
#undef TALLY_ROW
  return {"unknown", sizeof(double), false};
}

// The type in which two meet: a real beats the others, and then the wider wins.
constexpr DType promote_types(DType a, DType b) {
  const DTypeTraits first = traits_of(a), second = traits_of(b);
  if (first.is_floating_point != second.is_floating_point) return first.is_floating_point ? a : b;
  return first.size >= second.size ? a : b;
}

}  // namespace detail

constexpr std::size_t element_size(DType dtype) { return detail::traits_of(dtype).size; }
constexpr bool is_floating_point(DType dtype) { return detail::traits_of(dtype).is_floating_point; }
constexpr const char* to_string(DType dtype) { return detail::traits_of(dtype).name; }

}  // namespace tally
