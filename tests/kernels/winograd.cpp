// Winograd's convolution against the direct one in f64.
#include "tally/kernels/cpu/winograd.h"

#include "harness.h"

namespace tally::kernels::testing {
namespace {

namespace winograd = cpu::winograd;
using winograd::Result;

// Of the largest element. An f32 sum of that many terms is itself off by about a tenth of this.
constexpr double winograd_tolerance = 1e-5;

Convolution square_convolution(Index batch, Index in, Index out, Index height, Index width, Index kernel,
                               Index padding) {
  return {DType::f32,
          batch,
          in,
          out,
          1,
          with_output({{1, height, width}, {}, {1, kernel, kernel}, {1, 1, 1}, {0, padding, padding}, {1, 1, 1}})};
}

// The result's size, and its two operands and bias, in the order that the kernels take them.
template <class T>
struct Operands {
  Index size;
  std::vector<T> first, second, bias;

  std::vector<T> through(Backend& backend, Scratch& scratch, Convolution c, Result which) const {
    c.dtype = dtype_of<T>;
    std::vector<T> result(size, nan_of<T>);
    const T* start = bias.empty() ? nullptr : bias.data();
    if (which == Result::y) backend.conv_forward(scratch, c, result.data(), first.data(), second.data(), start);
    if (which == Result::x) backend.conv_data(scratch, c, result.data(), first.data(), second.data(), start);
    if (which == Result::w) backend.conv_weight(scratch, c, result.data(), first.data(), second.data());
    return result;
  }
};

Operands<float> random_operands(Dice& dice, const Convolution& c, Result which) {
  const Index x = c.batch * c.in_channels * volume_of(c.window.input),
              y = c.batch * c.out_channels * volume_of(c.window.output),
              w = c.in_channels * c.out_channels * volume_of(c.window.kernel);
  const auto reals = [&](Index count) { return dice.reals<float>(count); };
  if (which == Result::w) return {w, reals(x), reals(y), {}};
  if (which == Result::y) return {y, reals(x), reals(w), reals(dice.flip() ? c.out_channels : 0)};
  return {x, reals(y), reals(w), reals(dice.flip() ? c.in_channels : 0)};
}

double error_against_f64(const std::vector<float>& result, const Operands<float>& in, const Convolution& c,
                         Result which) {
  const auto wide = [](const std::vector<float>& values) { return std::vector<double>(values.begin(), values.end()); };
  CountingScratch scratch;
  const auto expected = Operands<double>{in.size, wide(in.first), wide(in.second), wide(in.bias)}.through(
      cpu::backend(), scratch, c, which);
  const double largest = std::abs(std::ranges::max(expected, {}, [](double value) { return std::abs(value); }));
  double worst = 0;
  for (Index i = 0; i < in.size; ++i)
    worst = std::isnan(result[i]) ? INFINITY : std::max(worst, std::abs(result[i] - expected[i]));
  return worst / largest;
}

}  // namespace

TEST_CASE("Winograd matches the direct convolution, however it is cut into blocks", "[kernels]") {
  Dice dice(4);
  for (int done = 0; done < 150; ++done) {
    const Index kernel = dice.among({3, 5}), padding = dice.among({0, 1, 2, 2, 7});
    const auto side = [&] { return std::max<Index>(kernel - 2 * padding, 1) + dice.between(0, 11); };
    const auto channels = [&] { return dice.among({16, 17, 32, 43, 64}); };
    const Convolution c =
        square_convolution(dice.between(1, 3), channels(), channels(), side(), side(), kernel, padding);
    const auto which = static_cast<Result>(done % 3);
    const Index rows = winograd::Geometry(c).rows, tiles = rows * winograd::Geometry(c).columns;
    const bool is_banded = dice.flip() || c.batch * tiles > winograd::most_in_a_block;
    winograd::Plan plan = {which,
                           is_banded ? 1 : dice.between(1, c.batch),
                           is_banded ? dice.between(1, rows) : rows,
                           16 * dice.between(1, 4),
                           16 * dice.between(1, 4),
                           1,
                           1,
                           0};
    if (which == Result::w) plan.slices = dice.between(1, ceil_div(c.batch, plan.images) * ceil_div(rows, plan.rows));
    CAPTURE(done, c.batch, c.in_channels, c.out_channels, c.window.input, kernel, padding, plan.images, plan.rows);

    const Operands<float> in = random_operands(dice, c, which);
    const auto in_parts = [&](int parts) {
      CountingScratch scratch;
      std::vector<float> result(in.size, nan_of<float>);
      plan.parts = parts;
      REQUIRE(winograd::convolve(scratch, c, plan, result.data(), in.first.data(), in.second.data(),
                                 in.bias.empty() ? nullptr : in.bias.data()));
      return result;
    };
    const std::vector<float> alone = in_parts(1);
    REQUIRE(error_against_f64(alone, in, c, which) < winograd_tolerance);
    REQUIRE(worst_error(in_parts(3), alone) == 0);
  }
}

TEST_CASE("Convolutions of whole numbers are exact, and zeros stay zeros, where Winograd is cheaper", "[kernels]") {
  Dice dice(6);
  const ThreadCount threads(2);
  for (const Index kernel : {3, 5}) {
    const Convolution c = square_convolution(4, 64, 96, 12, 16, kernel, kernel / 2);
    for (const Result which : {Result::y, Result::x, Result::w}) {
      CAPTURE(kernel, which);
      REQUIRE(winograd::plan_for(c, which)->cost < 1);
      CountingScratch scratch;
      Operands<float> in = random_operands(dice, c, which);
      in.bias.clear();
      // Only the last element of one operand is not zero, so most of the result is zero whatever the other holds.
      for (std::vector<float> Operands<float>::*mask : {&Operands<float>::first, &Operands<float>::second}) {
        Operands<float> masked = in;
        std::ranges::fill(masked.*mask, 0);
        (masked.*mask).back() = 1;
        CHECK(error_against_f64(masked.through(cpu::backend(), scratch, c, which), masked, c, which) == 0);
      }
      for (std::vector<float>* operand : {&in.first, &in.second}) {
        for (float& value : *operand) value = static_cast<float>(dice.between(-60, 60));
      }
      CHECK(error_against_f64(in.through(cpu::backend(), scratch, c, which), in, c, which) == 0);
    }
  }
}

TEST_CASE("Winograd is chosen where it saves work, and gives way when memory is short", "[kernels]") {
  Dice dice(5);
  const ThreadCount threads(2);
  const Convolution wide = square_convolution(4, 64, 96, 12, 16, 3, 1);
  for (const Result which : {Result::y, Result::x, Result::w}) {
    const auto is_chosen = [&](const Convolution& c) {
      const std::optional<winograd::Plan> plan = winograd::plan_for(c, which);
      return plan && plan->cost < 1;
    };
    CHECK(is_chosen(wide));
    CHECK(!is_chosen(square_convolution(4, 3, 96, 12, 16, 3, 1)));
    CHECK(!is_chosen(square_convolution(1, 256, 256, 2, 2, 3, 1)));
    CHECK(!is_chosen(square_convolution(1, 64, 64, 8, 100'000, 3, 1)));  // a row of tiles is over the bound

    const Operands<float> in = random_operands(dice, wide, which);
    CountingScratch ample;
    NoRoomToSpare tight;
    const auto fast = in.through(cpu::backend(), ample, wide, which),
               direct = in.through(cpu::backend(), tight, wide, which);
    CHECK(fast != direct);
    CHECK(error_against_f64(fast, in, wide, which) < winograd_tolerance);
    CHECK(error_against_f64(direct, in, wide, which) < winograd_tolerance);
    CHECK(ample.taken < 3 << 20);
  }
}

}  // namespace tally::kernels::testing
