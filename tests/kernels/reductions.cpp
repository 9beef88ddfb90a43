// Sums, scans, softmax, top_k, indexing and pooling against plain loops.
#include <numeric>

#include "harness.h"

namespace tally::kernels::testing {
namespace {

Axis random_axis(Dice& dice) {
  while (true) {
    const Axis axis{dice.among({1, 1, 2, 7, 90}), dice.among({1, 3, 17, 40, 333, 1500, 50'001}),
                    dice.among({1, 1, 2, 19, 300})};
    if (axis.outer * axis.length * axis.inner < 120'000) return axis;
  }
}

// The place of element i of a line, in an array whose lines have `length` elements.
Index place_in(const Axis& axis, Index length, Index line, Index i) {
  return (line / axis.inner * length + i) * axis.inner + line % axis.inner;
}

template <class T>
void check_sum_and_softmax(Dice& dice) {
  const Axis axis = random_axis(dice);
  const bool log = dice.flip();
  CAPTURE(axis.outer, axis.length, axis.inner, log);
  const Index lines = axis.outer * axis.inner;
  const auto in = dice.reals<T>(lines * axis.length, 0, 3);
  std::vector<double> sums(lines), softmax(in.size());
  for (Index line = 0; line < lines; ++line) {
    long double sum = 0, total = 0;
    const auto at = [&](Index i) { return place_in(axis, axis.length, line, i); };
    for (Index i = 0; i < axis.length; ++i) sum += in[at(i)], total += std::exp(double(in[at(i)]));
    sums[line] = double(sum);
    for (Index i = 0; i < axis.length; ++i) {
      softmax[at(i)] = log ? in[at(i)] - std::log(double(total)) : std::exp(double(in[at(i)])) / double(total);
    }
  }
  at_each_thread_count([&](Backend& backend, Scratch& scratch) {
    std::vector<T> reduced(lines), out(in.size());
    backend.sum(scratch, {dtype_of<T>, axis, reduced.data(), in.data()});
    REQUIRE(worst_error(reduced, sums, 0) <= 3);
    backend.softmax(scratch, {dtype_of<T>, axis, log, out.data(), in.data()});
    REQUIRE(worst_error(out, softmax, log ? 1 : 0) <= 6);
  });
}

template <class T>
void check_scan_and_softmax_backward(Dice& dice) {
  const Axis axis = random_axis(dice);
  const bool backwards = dice.flip(), log = dice.flip();
  CAPTURE(axis.outer, axis.length, axis.inner, backwards, log);
  const Index lines = axis.outer * axis.inner;
  const auto in = dice.reals<T>(lines * axis.length, 0, 3), y = dice.reals<T>(std::ssize(in), -2, 0);
  std::vector<double> running(in.size()), dx(in.size());
  for (Index line = 0; line < lines; ++line) {
    const auto at = [&](Index i) { return place_in(axis, axis.length, line, backwards ? axis.length - 1 - i : i); };
    const auto term = [&](Index i) { return log ? double(in[at(i)]) : double(in[at(i)]) * y[at(i)]; };
    long double sum = 0, total = 0;
    for (Index i = 0; i < axis.length; ++i) running[at(i)] = double(sum += in[at(i)]), total += term(i);
    for (Index i = 0; i < axis.length; ++i)
      dx[at(i)] = double(term(i) - total * (log ? std::exp(double(y[at(i)])) : y[at(i)]));
  }
  at_each_thread_count([&](Backend& backend, Scratch& scratch) {
    std::vector<T> out(in.size()), reused = in;
    backend.scan(scratch, {dtype_of<T>, axis, backwards, out.data(), in.data()});
    REQUIRE(worst_error(out, running, 0) <= 1);
    backend.softmax_backward(scratch, {dtype_of<T>, axis, log, reused.data(), reused.data(), y.data()});
    REQUIRE(worst_error(reused, dx, 3) <= 6);
  });
}

// With and without the workspace for a radix sort.
template <class T>
void check_sort(Dice& dice, const std::vector<T>& extremes) {
  const Axis axis = random_axis(dice);
  const bool largest = dice.flip();
  CAPTURE(axis.outer, axis.length, axis.inner, largest);
  auto in = dice.reals<T>(axis.outer * axis.length * axis.inner, -1e4, 1e4);
  for (T& value : in) value = dice.between(0, 9) ? value : extremes[dice.between(0, std::ssize(extremes) - 1)];
  std::vector<Index> expected(in.size()), order(axis.length);
  for (Index line = 0; line < axis.outer * axis.inner; ++line) {
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Index i, Index j) {
      const T a = in[place_in(axis, axis.length, line, largest ? j : i)],
              b = in[place_in(axis, axis.length, line, largest ? i : j)];
      return a < b || (!std::isnan(a) && std::isnan(b));
    });
    for (Index i = 0; i < axis.length; ++i) expected[place_in(axis, axis.length, line, i)] = order[i];
  }
  CountingScratch plenty;
  NoRoomToSpare little;
  for (Scratch* scratch : std::initializer_list<Scratch*>{&plenty, &little}) {
    std::vector<Index> indices(in.size());
    cpu::backend().top_k(*scratch, {dtype_of<T>, axis, axis.length, largest, false, indices.data(), in.data()});
    REQUIRE(worst_error(indices, expected) == 0);
  }
}

template <class T>
void check_pool(Dice& dice, Index square = 0) {
  Window w;
  const Index rank = square ? 2 : dice.between(1, 3), planes = dice.among({1, 3, 20});
  for (int d = 0; d < 3; ++d) {
    const bool used = d >= 3 - rank;
    w.kernel[d] = used ? dice.between(1, 4) : 1;
    w.stride[d] = used ? dice.between(1, 3) : 1;
    w.dilation[d] = dice.among({1, 1, 2});
    if (square && used) w.kernel[d] = square, w.stride[d] = 2, w.dilation[d] = 1;
    w.padding[d] = dice.between(0, w.kernel[d] / 2);
    w.input[d] = (w.kernel[d] - 1) * w.dilation[d] + 1 + (used ? dice.between(0, d == 2 ? 70 : 8) : 0);
  }
  w = with_output(w);
  CAPTURE(planes, w.input, w.kernel, w.stride, w.padding, w.dilation);
  const Index in_plane = volume_of(w.input), out_plane = volume_of(w.output);
  auto in = dice.whole<T>(planes * in_plane);
  for (T& value : in) value = value < -1 ? -INFINITY : dice.between(0, 30) ? value : nan_of<T>;
  std::vector<T> maxima(planes * out_plane);
  std::vector<Index> positions(maxima.size(), -1);
  for_each_tap(w, [&](Index out, Index, Index at) {
    for (Index plane = 0; plane < planes; ++plane, out += out_plane) {
      const T value = in[plane * in_plane + at];
      if (positions[out] < 0 || (!(value <= maxima[out]) && !std::isnan(maxima[out]))) {
        maxima[out] = value;
        positions[out] = at;
      }
    }
  });
  at_each_thread_count([&](Backend& backend, Scratch& scratch) {
    std::vector<T> out(maxima.size()), alone(maxima.size());
    std::vector<Index> indices(maxima.size());
    backend.max_pool(scratch, {dtype_of<T>, planes, w, out.data(), indices.data(), in.data()});
    backend.max_pool(scratch, {dtype_of<T>, planes, w, alone.data(), nullptr, in.data()});
    REQUIRE(worst_error(out, maxima) == 0);
    REQUIRE(worst_error(alone, maxima) == 0);
    REQUIRE(worst_error(indices, positions) == 0);
  });
}

}  // namespace

TEST_CASE("sum and softmax kernels match plain loops", "[kernels]") {
  Dice dice(6);
  for (int i = 0; i < 50; ++i) {
    check_sum_and_softmax<float>(dice);
    check_sum_and_softmax<double>(dice);
  }
}

TEST_CASE("scan and softmax's backward match plain loops", "[kernels]") {
  Dice dice(16);
  for (int i = 0; i < 30; ++i) {
    check_scan_and_softmax_backward<float>(dice);
    check_scan_and_softmax_backward<double>(dice);
  }
}

TEST_CASE("a whole line is sorted stably, with both zeros equal and NaN above all", "[kernels]") {
  Dice dice(17);
  for (int i = 0; i < 15; ++i) {
    check_sort<float>(dice, {0.F, -0.F, INFINITY, -INFINITY, NAN, -NAN, 1e-44F});
    check_sort<double>(dice, {0., -0., INFINITY, -INFINITY, NAN, -NAN, -1e-320});
    check_sort<Index>(dice, {0, INT64_MIN, INT64_MAX});
  }
}

TEST_CASE("the best of one long line is the first of its equals", "[kernels]") {
  std::vector<float> in(100'000);
  in[60'000] = in[90'000] = 1;
  at_each_thread_count([&](Backend& backend, Scratch& scratch) {
    Index best = -1;
    backend.top_k(scratch, {DType::f32, {1, std::ssize(in), 1}, 1, true, true, &best, in.data()});
    CHECK(best == 60'000);
  });
}

TEST_CASE("sum kernel stays accurate over millions of elements", "[kernels]") {
  const std::vector<float> in(3'000'000, 0.1f);
  at_each_thread_count([&](Backend& backend, Scratch& scratch) {
    for (const Index inner : {1, 3}) {
      const Index length = std::ssize(in) / inner;
      std::vector<float> out(inner);
      backend.sum(scratch, {DType::f32, {1, length, inner}, out.data(), in.data()});
      CHECK(worst_error(out, std::vector<double>(inner, double(length) * 0.1f)) <= 3);
    }
  });
}

TEST_CASE("top_k kernel matches a stable sort", "[kernels]") {
  Dice dice(7);
  for (int trial = 0; trial < 50; ++trial) {
    const Axis axis = random_axis(dice);
    const Index k = std::min(axis.length, dice.among({1, 1, 5, 40})), lines = axis.outer * axis.inner;
    const bool largest = dice.flip(), nan_first = dice.flip();
    CAPTURE(axis.outer, axis.length, axis.inner, k, largest, nan_first);
    auto in = dice.reals<float>(lines * axis.length, -50, 50);
    for (float& value : in) value = dice.between(0, 200) ? std::round(value) : nan_of<float>;
    std::vector<Index> expected(lines * k), order(axis.length);
    std::vector<float> keys(axis.length);
    for (Index line = 0; line < lines; ++line) {
      for (Index i = 0; i < axis.length; ++i) {
        const float value = in[place_in(axis, axis.length, line, i)];
        keys[i] = std::isnan(value) ? (largest || nan_first ? -99.f : 99.f) : largest ? -value : value;
      }
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + k, order.end(),
                        [&](Index a, Index b) { return std::pair(keys[a], a) < std::pair(keys[b], b); });
      for (Index i = 0; i < k; ++i) expected[place_in(axis, k, line, i)] = order[i];
    }
    at_each_thread_count([&](Backend& backend, Scratch& scratch) {
      std::vector<Index> indices(expected.size());
      backend.top_k(scratch, {DType::f32, axis, k, largest, nan_first, indices.data(), in.data()});
      REQUIRE(worst_error(indices, expected) == 0);
    });
  }
}

TEST_CASE("gather and scatter kernels match plain loops, and refuse a bad index", "[kernels]") {
  Dice dice(8);
  for (int trial = 0; trial < 50; ++trial) {
    Axis axis = random_axis(dice);
    const Index count = std::exchange(axis.length, dice.between(1, 9)), lines = axis.outer * axis.inner;
    const bool whole_rows = dice.flip();
    CAPTURE(axis.outer, axis.length, axis.inner, count, whole_rows);
    const Index row = whole_rows ? 1 : axis.inner;
    std::vector<Index> index(axis.outer * count * row);
    for (Index& i : index) i = dice.between(-1, axis.length - 1);
    index.back() = -1;
    const auto table = dice.whole<float>(lines * axis.length), list = dice.whole<float>(lines * count);
    auto gathered = list, scattered = table, overwritten = table;
    std::vector<float> among_zeros(table.size());
    for (Index at = 0; at < lines * count; ++at) {
      const Index i = index[whole_rows ? at / axis.inner : at];
      const Index chosen = (at / axis.inner / count * axis.length + i) * axis.inner + at % axis.inner;
      gathered[at] = i < 0 ? 0 : table[chosen];
      if (i >= 0) scattered[chosen] += list[at], among_zeros[chosen] += list[at], overwritten[chosen] = list[at];
    }
    at_each_thread_count([&](Backend& backend, Scratch& scratch) {
      auto out = list, sums = table;
      Indexed x{DType::f32, axis, count,      index.data(), {count * row, row, !whole_rows},
                true,       -1,   out.data(), table.data()};
      backend.gather(scratch, x);
      REQUIRE(worst_error(out, gathered) == 0);
      x.out = sums.data();
      x.in = list.data();
      backend.scatter_add(scratch, x);
      REQUIRE(worst_error(sums, scattered) == 0);
      backend.scatter(scratch, x);
      REQUIRE(worst_error(sums, among_zeros) == 0);
      std::ranges::copy(table, sums.begin());
      backend.put(scratch, x);
      REQUIRE(worst_error(sums, overwritten) == 0);
      x.has_ignored = false;
      std::ranges::copy(table, sums.begin());
      REQUIRE_THROWS_AS(backend.put(scratch, x), Failure);
      REQUIRE(worst_error(sums, table) == 0);
      REQUIRE_THROWS_AS(backend.scatter_add(scratch, x), Failure);
    });
  }
}

TEST_CASE("max_pool kernel matches plain loops", "[kernels]") {
  Dice dice(9);
  for (int i = 0; i < 60; ++i) {
    check_pool<float>(dice);
    check_pool<double>(dice);
    check_pool<float>(dice, 2 + i % 2);
  }
}

}  // namespace tally::kernels::testing
