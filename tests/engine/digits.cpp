// Numbers keep the digits that their type can hold.
#include "engine/check.h"

TEST_CASE("a braced list keeps the digits of the type that is asked for") {
  const int count = 3;
  const double third = 1.0 / 3;
  CHECK(values(from_vector({0.1, third, count, 1e300}, {4}, {.dtype = DType::f64})) == Values{0.1, third, 3, 1e300});
  CHECK(from_vector({INT64_MAX}, {}, {.dtype = DType::i64}).item<std::int64_t>() == INT64_MAX);
  CHECK(from_vector({0.1}, {}).item<float>() == 0.1F);
  CHECK(from_vector({1, 2}, {2}).dtype() == DType::f32);
  CHECK(from_vector<std::int64_t>({1, 2}, {2}).dtype() == DType::i64);
  CHECK(from_vector({}, {0}).numel() == 0);
  CHECK_ERROR(from_vector({1e19}, {}, {.dtype = DType::i64}), "expected a value that fits i64");
}

TEST_CASE("integers beyond 2^53 survive pow and clamp") {
  constexpr std::int64_t three_to_the_39 = 4'052'555'153'018'976'267;
  const Tensor three = full({1}, 3, {.dtype = DType::i64});
  CHECK(three.pow(39).item<std::int64_t>() == three_to_the_39);
  CHECK(pow(3, three * 13).item<std::int64_t>() == three_to_the_39);
  CHECK(three.clone().pow_(39).clamp(0, INT64_MAX).item<std::int64_t>() == three_to_the_39);
  CHECK_ERROR(three.pow_(-1), "expected an exponent of 0 or more");
}

TEST_CASE("full and a braced list refuse an integer that their default type would change") {
  CHECK_ERROR(from_vector({1, 16'777'217}, {2}), "got 16777217");
  CHECK(full({1}, true).dtype() == DType::boolean);
  CHECK_ERROR(full({1}, 16'777'217), "expected an integer that f32 holds exactly, got 16777217");
  CHECK(full({1}, 16'777'217, {.dtype = DType::i64}).item() == 16'777'217);
  CHECK(full({1}, 1 << 30).item() == 1 << 30);
}
