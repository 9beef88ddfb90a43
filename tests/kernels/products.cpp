// Matrix products and convolutions against plain loops.
#include "harness.h"

namespace tally::kernels::testing {
namespace {

template <class T>
void check_matmul(Dice& dice, Index batch, Index m, Index n, Index k) {
  const auto operand = [&](Index rows, Index columns, std::vector<T>& values) {
    const bool transposed = dice.flip();
    const Index line = (transposed ? rows : columns) + dice.among({0, 0, 3});
    Matrices x{nullptr, dice.among({0, 1, 1}) * line * (transposed ? columns : rows), transposed ? 1 : line,
               transposed ? line : 1};
    values =
        dice.whole<T>((batch - 1) * x.batch_stride + (rows - 1) * x.row_stride + (columns - 1) * x.column_stride + 1);
    x.data = values.data();
    return x;
  };
  std::vector<T> a_values, b_values;
  const Matrices a = operand(m, k, a_values), b = operand(k, n, b_values);
  const bool biased = dice.flip(), accumulate = dice.flip();
  CAPTURE(batch, m, n, k, a.row_stride, a.column_stride, b.row_stride, b.column_stride, biased, accumulate);
  const auto bias = dice.whole<T>(n);
  const auto before = accumulate ? dice.whole<T>(batch * m * n) : std::vector<T>(batch * m * n, nan_of<T>);
  auto expected = before;
  for (Index at = 0; at < batch * m * n; ++at) {
    const Index item = at / n / m, i = at / n % m, j = at % n;
    const T* row = &a_values[item * a.batch_stride + i * a.row_stride];
    const T* column = &b_values[item * b.batch_stride + j * b.column_stride];
    T sum = (accumulate ? before[at] : 0) + (biased ? bias[j] : 0);
    for (Index s = 0; s < k; ++s) sum += row[s * a.column_stride] * column[s * b.row_stride];
    expected[at] = sum;
  }
  at_each_thread_count([&](Backend& backend, Scratch& scratch) {
    auto out = before;
    backend.matmul(scratch,
                   {dtype_of<T>, batch, m, n, k, a, b, biased ? bias.data() : nullptr, accumulate, out.data()});
    REQUIRE(worst_error(out, expected) == 0);
  });
}

struct ConvSizes {
  explicit ConvSizes(const Convolution& c)
      : x(c.batch * c.in_channels * volume_of(c.window.input)),
        y(c.batch * c.out_channels * volume_of(c.window.output)),
        w(c.out_channels * c.in_channels / c.groups * volume_of(c.window.kernel)) {}
  Index x, y, w;
};

template <class T>
void check_convolution(Dice& dice, Convolution c) {
  c.dtype = dtype_of<T>;
  const Window& window = c.window = with_output(c.window);
  CAPTURE(c.batch, c.in_channels, c.out_channels, c.groups, window.input, window.kernel, window.stride, window.padding,
          window.dilation);
  const ConvSizes size(c);
  const Index inputs = c.in_channels / c.groups, outputs = c.out_channels / c.groups, taps = volume_of(window.kernel);
  const Index x_plane = volume_of(window.input), y_plane = volume_of(window.output);
  const auto x = dice.whole<T>(size.x), y = dice.whole<T>(size.y), w = dice.whole<T>(size.w);
  const auto x_bias = dice.whole<T>(c.in_channels), y_bias = dice.whole<T>(c.out_channels);
  const bool biased = dice.flip();

  std::vector<T> x_expected(size.x), y_expected(size.y), w_expected(size.w);
  for (Index i = 0; biased && i < size.x; ++i) x_expected[i] = x_bias[i / x_plane % c.in_channels];
  for (Index i = 0; biased && i < size.y; ++i) y_expected[i] = y_bias[i / y_plane % c.out_channels];
  std::vector<std::array<Index, 3>> terms;
  for_each_tap(window, [&](Index out, Index tap, Index in) { terms.push_back({out, tap, in}); });
  for (Index y_channel = 0; y_channel < c.batch * c.out_channels; ++y_channel) {
    for (Index i = 0; i < inputs; ++i) {
      const Index y0 = y_channel * y_plane, x0 = (y_channel / outputs * inputs + i) * x_plane;
      const Index w0 = (y_channel % c.out_channels * inputs + i) * taps;
      for (const auto& [out, tap, in] : terms) {
        y_expected[y0 + out] += x[x0 + in] * w[w0 + tap];
        x_expected[x0 + in] += y[y0 + out] * w[w0 + tap];
        w_expected[w0 + tap] += x[x0 + in] * y[y0 + out];
      }
    }
  }
  at_each_thread_count([&](Backend& backend, Scratch&) {
    NoRoomToSpare scratch;  // for Winograd, which is not exact
    std::vector<T> x_out(size.x, nan_of<T>), y_out(size.y, nan_of<T>), w_out(size.w, nan_of<T>);
    backend.conv_forward(scratch, c, y_out.data(), x.data(), w.data(), biased ? y_bias.data() : nullptr);
    REQUIRE(worst_error(y_out, y_expected) == 0);
    backend.conv_data(scratch, c, x_out.data(), y.data(), w.data(), biased ? x_bias.data() : nullptr);
    REQUIRE(worst_error(x_out, x_expected) == 0);
    backend.conv_weight(scratch, c, w_out.data(), x.data(), y.data());
    REQUIRE(worst_error(w_out, w_expected) == 0);
  });
}

// A convolution with the same kernel, stride, padding and dilation along each dimension that is longer than 1.
Convolution even_convolution(Index batch, Index in, Index out, std::array<Index, 3> input, Index kernel, Index stride,
                             Index padding, Index dilation = 1) {
  const auto each = [&](Index value, Index unused) {
    return std::array{input[0] > 1 ? value : unused, input[1] > 1 ? value : unused, value};
  };
  return {DType::f32, batch,
          in,         out,
          1,          with_output({input, {}, each(kernel, 1), each(stride, 1), each(padding, 0), each(dilation, 1)})};
}

// Runs the three kernels on random reals. Returns their results end to end, and the most workspace that one took.
std::pair<std::vector<float>, std::size_t> run_convolutions(Backend& backend, const Convolution& c) {
  Dice dice(1);
  const ConvSizes size(c);
  const auto x = dice.reals<float>(size.x), y = dice.reals<float>(size.y), w = dice.reals<float>(size.w);
  std::vector<float> out(size.x + size.y + size.w);
  CountingScratch scratch[3];
  backend.conv_data(scratch[0], c, &out[0], y.data(), w.data(), nullptr);
  backend.conv_forward(scratch[1], c, &out[size.x], x.data(), w.data(), nullptr);
  backend.conv_weight(scratch[2], c, &out[size.x + size.y], x.data(), y.data());
  return {std::move(out), std::max({scratch[0].taken, scratch[1].taken, scratch[2].taken})};
}

}  // namespace

TEST_CASE("matmul kernel matches plain loops", "[kernels]") {
  Dice dice(1);
  for (int done = 0; done < 400;) {
    const auto size = [&] { return dice.among({1, 1, 2, 4, 7, 8, 16, 23, 48, 70, 257, 530}); };
    const Index batch = dice.among({1, 1, 3}), m = size(), n = size(), k = size();
    if (batch * m * n * k > 3'000'000) continue;
    ++done % 2 ? check_matmul<float>(dice, batch, m, n, k) : check_matmul<double>(dice, batch, m, n, k);
  }
  for (int i = 0; i < 8; ++i) check_matmul<float>(dice, 1, 19, 250, 1024);  // rows that are a page apart
  for (int i = 0; i < 12; ++i) {                                            // sums that are cut up
    check_matmul<float>(dice, dice.between(1, 2), dice.among({1, 1, 3}), dice.among({1, 1, 9}),
                        dice.among({32769, 34816, 40001}));
  }
}

TEST_CASE("a long sum of products keeps its digits, in any layout", "[kernels]") {
  constexpr Index length = 2'000'000;
  const auto values = Dice(1).reals<float>(2 * length, 0, 1);
  for (const Index stride : {1, 2}) {
    double exact = 0;
    for (Index i = 0; i < length; ++i) exact += double(values[i * stride]) * values[i * stride];
    at_each_thread_count([&](Backend& backend, Scratch& scratch) {
      float sum = 0;
      backend.matmul(scratch, {DType::f32,
                               1,
                               1,
                               1,
                               length,
                               {values.data(), 0, 1, stride},
                               {values.data(), 0, stride, 1},
                               nullptr,
                               false,
                               &sum});
      CHECK(std::abs(sum / exact - 1) < 5e-7);
    });
  }
}

TEST_CASE("convolution kernels match plain loops", "[kernels]") {
  Dice dice(2);
  for (int done = 0; done < 400;) {
    const Index groups = dice.among({1, 1, 2, 3}), rank = dice.between(1, 3);
    const auto channels = [&] { return groups * dice.among({1, 2, 3, 8, 13, 16, 35}); };
    Convolution c{{}, dice.among({1, 2, 5, 11}), channels(), channels(), groups, {}};
    Window& w = c.window;
    for (int d = 0; d < 3; ++d) {
      const bool used = d >= 3 - rank;
      w.kernel[d] = used ? dice.between(1, 5) : 1;
      w.stride[d] = used ? dice.among({1, 1, 2, 2, 3, 4}) : 1;
      w.dilation[d] = used ? dice.among({1, 1, 1, 2, 3, 6}) : 1;
      w.padding[d] = used ? dice.among({0, 1, 1, 2, 5}) : 0;
      const Index least = std::max<Index>((w.kernel[d] - 1) * w.dilation[d] + 1 - 2 * w.padding[d], 1);
      w.input[d] = used ? least + dice.between(0, dice.among({3, 12, 40})) : 1;
    }
    if (c.batch * ConvSizes(c).w * volume_of(with_output(w).output) > 500'000 || ConvSizes(c).x > 100'000) continue;
    ++done % 2 ? check_convolution<float>(dice, c) : check_convolution<double>(dice, c);
  }
}

TEST_CASE("convolution kernels match plain loops across tiles and blocks", "[kernels]") {
  Dice dice(3);
  for (const Convolution& c : {
           even_convolution(2, 1, 2, {1, 1, 20011}, 5, 1, 2),
           even_convolution(1, 1, 17, {1, 7, 4500}, 3, 2, 1),
           even_convolution(2, 2, 16, {1, 75, 70}, 3, 1, 1),
           even_convolution(1, 2, 3, {37, 41, 45}, 4, 2, 1),
           even_convolution(1, 2, 2, {1, 150, 160}, 3, 1, 40, 50),
           even_convolution(3, 90, 110, {1, 5, 5}, 3, 1, 1),
           even_convolution(1, 83, 101, {1, 5, 6}, 3, 2, 1),
           even_convolution(2, 1, 13, {3, 8, 12}, 3, 1, 1),
           even_convolution(2, 13, 1, {3, 8, 12}, 3, 1, 1),
           even_convolution(1, 700, 3, {1, 17, 19}, 3, 1, 1),
       }) {
    check_convolution<float>(dice, c);
    check_convolution<double>(dice, c);
  }
}

TEST_CASE("convolution workspace is bounded, and results repeat", "[kernels]") {
  const ThreadCount threads(2);
  for (const Convolution& c : {
           even_convolution(1, 2, 8, {96, 96, 96}, 4, 2, 1),
           even_convolution(1, 1, 1, {1, 1, 1'500'000}, 9, 1, 4),
           even_convolution(1, 2, 1, {1, 900, 900}, 3, 1, 0, 300),
           even_convolution(2000, 16, 16, {1, 6, 6}, 3, 1, 1),
       }) {
    const auto [results, workspace] = run_convolutions(cpu::backend(), c);
    CHECK(workspace < 2 << 20);
    CHECK(worst_error(run_convolutions(cpu::backend(), c).first, results) == 0);
  }
}

}  // namespace tally::kernels::testing
