// What the kernel tests share: seeded data, a Scratch that counts, and a comparison with reference values.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <new>
#include <random>
#include <vector>

#include "tally/catch.h"
#include "tally/kernels/cpu/cpu.h"

namespace tally::kernels::testing {

using detail::dtype_of;

template <class T>
inline constexpr T nan_of = std::numeric_limits<T>::quiet_NaN();

// Blocks have their exact size, for sanitizers, and start as NaN, so that a read before a write shows.
class CountingScratch final : public Scratch {
 public:
  CountingScratch() = default;
  CountingScratch(const CountingScratch&) = delete;
  ~CountingScratch() {
    for (void* block : blocks_) ::operator delete (block, std::align_val_t{64});
  }

  void* take(std::size_t bytes) override {
    taken += bytes;
    return std::memset(blocks_.emplace_back(::operator new (bytes, std::align_val_t{64})), 0xFF, bytes);
  }
  void* try_take(std::size_t bytes) override { return take(bytes); }
  void give_back(void*) override {}

  std::size_t taken = 0;

 private:
  std::vector<void*> blocks_;
};

// Refuses all workspace that is optional.
class NoRoomToSpare final : public Scratch {
 public:
  void* try_take(std::size_t) override { return nullptr; }
  void* take(std::size_t bytes) override { return real_.take(bytes); }
  void give_back(void*) override {}

 private:
  CountingScratch real_;
};

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  Index between(Index low, Index high) { return low + Index(engine_() % std::uint64_t(high - low + 1)); }
  Index among(std::initializer_list<Index> choices) { return choices.begin()[between(0, std::ssize(choices) - 1)]; }
  bool flip() { return between(0, 1); }

  // Small whole numbers. Their sums and products are exact in any order, so results can be compared with ==.
  template <class T>
  std::vector<T> whole(Index count) {
    std::vector<T> values(count);
    for (T& value : values) value = T(Index(engine_() % 9) - 4);
    return values;
  }

  template <class T>
  std::vector<T> reals(Index count, double low = -1, double high = 1) {
    std::vector<T> values(count);
    for (T& value : values) value = T(low + (high - low) * double(engine_() >> 11) * 0x1p-53);
    return values;
  }

 private:
  std::mt19937_64 engine_;
};

class ThreadCount {
 public:
  explicit ThreadCount(int count) { cpu::set_thread_count(count); }
  ~ThreadCount() { cpu::set_thread_count(before_); }

 private:
  int before_ = cpu::thread_count();
};

// Calls check(back end, scratch) at 1, 2 and 3 threads.
template <class Check>
void at_each_thread_count(Check check) {
  for (int threads = 1; threads <= 3; ++threads) {
    CAPTURE(threads);
    const ThreadCount guard(threads);
    CountingScratch scratch;
    check(cpu::backend(), scratch);
  }
}

// The largest error, in units of T's epsilon times (floor + |expected|). NaN must meet NaN.
template <class T, class U>
double worst_error(const std::vector<T>& actual, const std::vector<U>& expected, double floor = 1) {
  REQUIRE(actual.size() == expected.size());
  double worst = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = double(actual[i]), e = double(expected[i]);
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    const double error = std::abs(a - e) / (floor + std::abs(e)) / double(std::numeric_limits<T>::epsilon());
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

inline Index volume_of(const std::array<Index, 3>& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

inline Window with_output(Window w) {
  for (int d = 0; d < 3; ++d) {
    w.output[d] = (w.input[d] + 2 * w.padding[d] - (w.kernel[d] - 1) * w.dilation[d] - 1) / w.stride[d] + 1;
  }
  return w;
}

// Calls visit(place in the output, tap, place in the input) for each tap of each window that lies inside the input.
template <class Visit>
void for_each_tap(const Window& w, Visit visit) {
  const auto point = [](const std::array<Index, 3>& sizes, Index flat) {
    return std::array{flat / sizes[2] / sizes[1], flat / sizes[2] % sizes[1], flat % sizes[2]};
  };
  for (Index tap = 0; tap < volume_of(w.kernel); ++tap) {
    const auto k = point(w.kernel, tap);
    for (Index out = 0; out < volume_of(w.output); ++out) {
      const auto o = point(w.output, out);
      Index in = 0;
      bool inside = true;
      for (int d = 0; d < 3; ++d) {
        const Index at = o[d] * w.stride[d] - w.padding[d] + k[d] * w.dilation[d];
        inside = inside && at >= 0 && at < w.input[d];
        in = in * w.input[d] + at;
      }
      if (inside) visit(out, tap, in);
    }
  }
}

}  // namespace tally::kernels::testing
