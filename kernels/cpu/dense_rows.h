// Each element-wise formula, on dense rows.
#pragma once

#include <algorithm>

#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {

// Compilers do not vectorise loads and stores of bool.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;

template <class T>
T load(const T* array, Index i) {
  return T(reinterpret_cast<const Stored<T>*>(array)[i]);
}

template <class T>
void store(T* array, Index i, T value) {
  reinterpret_cast<Stored<T>*>(array)[i] = value;
}

// A row has at most this many elements, so that its buffers stay in L1.
template <class T>
constexpr Index longest_row = 2048 / sizeof(T);

template <class T>
using DenseRow = void (*)(T* out, const T* a, const T* b, const T* c, Index count);

template <class Test>
bool holds_for_all(Index count, Test test) {
  int fails = 0;
#pragma omp simd reduction(| : fails)
  for (Index i = 0; i < count; ++i) fails |= !test(i);
  return !fails;
}

// A small whole power of f32 is a few products in f64. Returns false if the exponents are not all the same such one.
inline bool raise_to_whole_power(float* out, const float* bases, const float* exponents, Index count) {
  const float exponent = exponents[0];
  if (!(std::abs(exponent) < 8 && exponent == std::trunc(exponent))) return false;
  if (!holds_for_all(count, [=](Index i) { return exponents[i] == exponent; })) return false;
  const int bits = int(std::abs(exponent));
#pragma omp simd
  for (Index i = 0; i < count; ++i) {
    const double x = bases[i], power = (bits & 1 ? x : 1) * (bits & 2 ? x * x : 1) * (bits & 4 ? x * x * x * x : 1);
    out[i] = float(exponent < 0 ? 1 / power : power);
  }
  return true;
}

// So is exp(b log a) close enough in f64. Returns false unless all the bases are positive, and all the operands finite.
inline bool raise_by_logarithm(float* out, const float* bases, const float* exponents, Index count) {
  const auto is_usual = [=](Index i) { return int(bases[i] > 0) & int(bases[i] + std::abs(exponents[i]) < INFINITY); };
  if (!holds_for_all(count, is_usual)) return false;
  double powers[longest_row<float>];
  std::copy_n(bases, count, powers);
  apply(Formula::log, powers, powers, count);
  for (Index i = 0; i < count; ++i) powers[i] *= exponents[i];
  apply(Formula::exp, powers, powers, count);
  std::copy_n(powers, count, out);
  return true;
}

template <Formula F, class T>
void dense_row(T* out, const T* a, const T* b, const T* c, Index count) {
  const auto fill = [count](T* to, auto element) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) store<T>(to, i, element(i));
  };
  [[maybe_unused]] alignas(64) T part[is_transcendental(F) ? longest_row<T> : 1];
  if constexpr (is_slope(F)) {
    apply(F, part, b, count);
    fill(out, [&](Index i) { return a[i] * part[i]; });
  } else if constexpr (has_simd_path(F)) {
    apply(F, out, a, count);
  } else if constexpr (F == Formula::softplus) {
    fill(part, [&](Index i) { return a[i] * b[i]; });
    apply(Formula::softplus_tail, part, part, count);
    fill(out, [&](Index i) { return softplus_from(a[i], b[i], c[i], part[i]); });
  } else if constexpr (F == Formula::bce_with_logits) {
    alignas(64) T loss[longest_row<T>];
    apply(Formula::softplus_tail, part, a, count);
    fill(loss, [&](Index i) { return logit_loss_from(a[i], b[i], part[i]); });
    // With a target that is no probability, the terms may cancel, and leave mostly the approximation's error.
    const auto is_close = [&](Index i) { return !(2 * std::abs(loss[i]) < part[i]); };
    for (Index i = holds_for_all(count, is_close) ? count : 0; i < count; ++i) {
      if (!is_close(i)) loss[i] = evaluate<F, T>(a[i], b[i]);
    }
    std::copy_n(loss, count, out);
  } else {
    if constexpr (F == Formula::pow && std::is_same_v<T, float>) {
      if (raise_to_whole_power(out, a, b, count) || raise_by_logarithm(out, a, b, count)) return;
    }
    fill(out, [=](Index i) {
      return evaluate<F, T>(load(a, i), arity(F) > 1 ? load(b, i) : 0, arity(F) > 2 ? load(c, i) : 0);
    });
  }
}

}  // namespace tally::kernels::cpu
