// Element-wise kernels: layouts, special values, conversion and random numbers.
#include "harness.h"
#include "tally/kernels/formulas.h"
#include "tally/kernels/philox.h"

namespace tally::kernels::testing {
namespace {

template <class T>
std::vector<T> map_dense(Backend& backend, Formula formula, const std::vector<T>& a, const std::vector<T>& b) {
  CountingScratch scratch;
  std::vector<T> out(a.size());
  const Index size = std::ssize(a), one = 1;
  backend.map(scratch, {formula,
                        dtype_of<T>,
                        1,
                        &size,
                        out.data(),
                        &one,
                        {{{a.data(), &one}, {b.data(), &one}, {nullptr, nullptr, 3, 3}}}});
  return out;
}

// Below this size, a formula's error is measured against it, and not against the result.
double floor_of(Formula f) {
  if (f == Formula::sin || f == Formula::cos) return 0.1;
  if (f == Formula::erf)
    return 1e-35;  // it passes through numbers that are a hundredth of its result, and may underflow
  return is_slope(f) || f == Formula::gelu || f == Formula::gelu_tanh ? 4 : 0;  // these cancel towards zero
}

template <class T>
void check_formulas(Backend& backend) {
  using Limits = std::numeric_limits<T>;
  Dice dice(4);
  std::vector<T> a;
  for (const double range : {1e-3, 1.0, 10.0, 120.0, 800.0}) {
    for (const T value : dice.reals<T>(301, -range, range)) a.push_back(value);
  }
  for (const T value : {T(0), T(1), T(1e-30), T(1e9), Limits::denorm_min(), Limits::min(), Limits::max(),
                        Limits::infinity(), nan_of<T>}) {
    a.insert(a.end(), {value, -value});
  }
  auto b = dice.whole<T>(std::ssize(a));
#define ROW(name, ...) Formula::name,
  const Formula formulas[] = {TALLY_FORMULAS(ROW)};
#undef ROW
  for (const Formula f : formulas) {
    if (!takes(f, dtype_of<T>)) continue;
    CAPTURE(f);
    if (is_slope(f)) std::swap(a, b);  // it is b that is approximated
    std::vector<T> expected(a.size());
    dispatch_formula<T>(f, [&]<Formula F>() {
      for (std::size_t i = 0; i < a.size(); ++i) expected[i] = evaluate<F, T>(a[i], b[i], 3);
    });
    CHECK(worst_error(map_dense(backend, f, a, b), expected, floor_of(f)) <= 4);
    if (is_slope(f)) std::swap(a, b);
  }
}

}  // namespace

TEST_CASE("vectorised formulas match scalar ones, on special values too", "[kernels]") {
  check_formulas<float>(cpu::backend());
  check_formulas<double>(cpu::backend());
}

TEST_CASE("integer formulas wrap, and real ones refuse integers", "[kernels]") {
  const std::vector<Index> a{INT64_MAX, INT64_MIN}, b{1, -1};
  CHECK(map_dense(cpu::backend(), Formula::add, a, b) == std::vector<Index>{INT64_MIN, INT64_MAX});
  CHECK(map_dense(cpu::backend(), Formula::abs, a, b) == a);
  CHECK_THROWS_AS(map_dense(cpu::backend(), Formula::exp, a, b), Failure);
}

TEST_CASE("map and convert kernels follow any strides", "[kernels]") {
  Dice dice(5);
  for (int done = 0; done < 200;) {
    const int rank = int(dice.between(0, 4));
    Index sizes[4] = {}, strides[3][4] = {}, spans[3] = {1, 1, 1}, count = 1;
    for (int d = 0; d < rank; ++d) count *= sizes[d] = dice.among({1, 2, 3, 17, 41, 600});
    if (count > 80'000) continue;
    CAPTURE(++done);
    for (int array = 0; array < 3; ++array) {
      for (int d = rank - 1; d >= 0; --d) {
        strides[array][d] = spans[array] * dice.among({1, 1, 1, 2, array > 0 ? 0 : 1});
        spans[array] += (sizes[d] - 1) * strides[array][d];
      }
    }
    const auto a = dice.whole<float>(spans[1]), b = dice.whole<float>(spans[2]);
    std::vector<float> difference(spans[0]);
    std::vector<Index> converted(spans[0]);
    for (Index i = 0; i < count; ++i) {
      Index at[3] = {};
      for (Index d = rank - 1, rest = i; d >= 0; rest /= sizes[d--]) {
        for (int array = 0; array < 3; ++array) at[array] += rest % sizes[d] * strides[array][d];
      }
      difference[at[0]] = a[at[1]] - b[at[2]];
      converted[at[0]] = Index(a[at[1]]);
    }
    at_each_thread_count([&](Backend& backend, Scratch& scratch) {
      std::vector<float> reals(spans[0]);
      std::vector<Index> integers(spans[0]);
      const Source left{a.data(), strides[1]}, right{b.data(), strides[2]};
      backend.map(scratch, {Formula::sub, DType::f32, rank, sizes, reals.data(), strides[0], {left, right}});
      backend.convert(scratch, {DType::i64, DType::f32, rank, sizes, integers.data(), strides[0], left});
      REQUIRE(worst_error(reals, difference) == 0);
      REQUIRE(worst_error(integers, converted) == 0);
    });
  }
}

TEST_CASE("a copy follows any order of dimensions", "[kernels]") {
  Dice dice(15);
  for (int trial = 0; trial < 40; ++trial) {
    const Index sizes[] = {dice.among({1, 3, 20}), dice.among({2, 16, 70}), dice.among({5, 17, 129})};
    const Index count = sizes[0] * sizes[1] * sizes[2];
    Index strides[2][3];
    for (Index* of_array : strides) {
      std::array order = {0, 1, 2};
      for (Index turns = dice.between(0, 5); turns > 0; --turns) std::ranges::next_permutation(order);
      for (Index stride = 1; const int d : order) of_array[d] = std::exchange(stride, stride * sizes[d]);
    }
    const auto in = dice.reals<float>(count);
    std::vector<float> expected(count);
    for (Index i = 0; i < count; ++i) {
      const auto at = [&](const Index* s) {
        return i / sizes[2] / sizes[1] * s[0] + i / sizes[2] % sizes[1] * s[1] + i % sizes[2] * s[2];
      };
      expected[at(strides[0])] = in[at(strides[1])];
    }
    at_each_thread_count([&](Backend& backend, Scratch& scratch) {
      std::vector<float> out(count);
      backend.convert(scratch, {DType::f32, DType::f32, 3, sizes, out.data(), strides[0], {in.data(), strides[1]}});
      REQUIRE(worst_error(out, expected) == 0);
    });
  }
}

TEST_CASE("powers of f32 are rounded once, whichever way they are taken", "[kernels]") {
  Dice dice(14);
  auto bases = dice.reals<float>(1024, 0, 30);
  bases.insert(bases.end(), {0.F, -0.F, -2.5F, INFINITY, -INFINITY, NAN, 1e-40F, 3e38F});
  for (const float exponent : {-7.F, -1.F, 0.F, 3.F, 6.F, 9.F, 0.5F, -1.7F, 40.F}) {
    CAPTURE(exponent);
    std::vector<float> expected(bases.size());
    std::ranges::transform(bases, expected.begin(),
                           [&](double base) { return float(std::pow(base, double(exponent))); });
    CHECK(worst_error(map_dense(cpu::backend(), Formula::pow, bases, std::vector(bases.size(), exponent)), expected,
                      0) == 0);
  }
}

TEST_CASE("the loss of a logit keeps its digits where it is small", "[kernels]") {
  Dice dice(13);
  const auto logits = dice.reals<float>(900, -30, 30);
  for (const float target : {0.F, 0.1F, 1.F}) {
    std::vector<double> expected(logits.size());
    std::ranges::transform(logits, expected.begin(), [&](double x) {
      return target * std::log1p(std::exp(-x)) + (1.0 - target) * std::log1p(std::exp(x));
    });
    const auto losses = map_dense(cpu::backend(), Formula::bce_with_logits, logits, std::vector(logits.size(), target));
    CHECK(worst_error(losses, expected, 0) <= 4);
  }
}

TEST_CASE("vectorised random reals are the scalar ones, the normal ones but for rounding", "[kernels]") {
  for (const auto distribution : {Random::uniform, Random::normal}) {
    std::vector<float> values(20'001), expected(values.size());
    const Random draw = {distribution, DType::f32, std::ssize(values), 7, 1, 0, 0, values.data()};
    for (Index i = 0; i < draw.count; ++i)
      expected[i] = i % 2 ? random_pair<float>(draw, i / 2).second : random_pair<float>(draw, i / 2).first;
    at_each_thread_count([&](Backend& backend, Scratch& scratch) {
      backend.random(scratch, draw);
      CHECK(worst_error(values, expected, 0) <= (distribution == Random::uniform ? 0 : 4));
    });
  }
}

TEST_CASE("reals that i64 cannot hold convert to its lowest value", "[kernels]") {
  CHECK(convert_value<Index>(-2.9) == -2);
  for (const double value : {nan_of<double>, 0x1p63, -1e30}) CHECK(convert_value<Index>(value) == INT64_MIN);
}

TEST_CASE("random kernel gives Philox's numbers, at any thread count", "[kernels]") {
  const auto [low, high] = philox(0, 0, 0);
  CHECK(low == 0xe169c58d6627e8d5);
  CHECK(high == 0x9b00dbd8bc57ac4c);

  const auto check = [](Random::Distribution distribution, double mean, double variance) {
    std::vector<double> first;
    at_each_thread_count([&](Backend& backend, Scratch& scratch) {
      std::vector<double> values(40'001);
      backend.random(scratch, {distribution, DType::f64, std::ssize(values), 7, 1, -2, 3, values.data()});
      if (first.empty()) first = values;
      CHECK(worst_error(values, first) == 0);
    });
    double sum = 0, squares = 0;
    for (const double value : first) sum += value, squares += (value - mean) * (value - mean);
    CHECK(std::abs(sum / double(first.size()) - mean) < 0.02 * std::sqrt(variance));
    CHECK(std::abs(squares / double(first.size()) - variance) < 0.03 * variance);
  };
  check(Random::uniform, 0.5, 1.0 / 12);
  check(Random::normal, 0, 1);
  check(Random::integers, 0, 2);
}

}  // namespace tally::kernels::testing
