// An LSTM cell, for host and device.
#pragma once

#include "tally/kernels/formulas.h"

namespace tally::kernels {

// Up to `Most` neighbouring units of one row. `activate` is that of gru.h.
template <class T, int Most, class Activate>
TALLY_HOST_DEVICE void lstm_units(const LstmCell& x, Index unit, Index count, Activate activate) {
  const Index width = x.width, gate = unit + unit / width * 3 * width;
  const T *sums = static_cast<const T*>(x.sums) + gate, *cell = static_cast<const T*>(x.cell) + unit;
  T admit[Most], keep[Most], candidate[Most], emit[Most], squashed[Most];
  for (Index i = 0; i < count; ++i) {
    admit[i] = sums[i], keep[i] = sums[width + i], candidate[i] = sums[2 * width + i], emit[i] = sums[3 * width + i];
  }
  activate.template operator()<Formula::sigmoid>(+admit);
  activate.template operator()<Formula::sigmoid>(+keep);
  activate.template operator()<Formula::tanh>(+candidate);
  activate.template operator()<Formula::sigmoid>(+emit);
  for (Index i = 0; i < count; ++i) squashed[i] = keep[i] * cell[i] + admit[i] * candidate[i];
  if (T* next_cell = static_cast<T*>(x.next_cell)) {
    for (Index i = 0; i < count; ++i) next_cell[unit + i] = squashed[i];
  }
  activate.template operator()<Formula::tanh>(+squashed);
  if (x.next_hidden) {
    T* next_hidden = static_cast<T*>(x.next_hidden) + unit;
    for (Index i = 0; i < count; ++i) next_hidden[i] = emit[i] * squashed[i];
    return;
  }
  const T *d_hidden = static_cast<const T*>(x.d_next_hidden) + unit,
          *d_next = static_cast<const T*>(x.d_next_cell) + unit;
  T *d_sums = static_cast<T*>(x.d_sums) + gate, *d_cell = static_cast<T*>(x.d_cell) + unit, d[Most];
  const auto write = [&](T* out, auto element) {
    for (Index i = 0; i < count; ++i) out[i] = element(i);
  };
  write(d, [&](Index i) { return d_next[i] + evaluate<Formula::tanh_grad>(d_hidden[i] * emit[i], squashed[i]); });
  write(d_sums, [&](Index i) { return evaluate<Formula::sigmoid_grad>(d[i] * candidate[i], admit[i]); });
  write(d_sums + width, [&](Index i) { return evaluate<Formula::sigmoid_grad>(d[i] * cell[i], keep[i]); });
  write(d_sums + 2 * width, [&](Index i) { return evaluate<Formula::tanh_grad>(d[i] * admit[i], candidate[i]); });
  write(d_sums + 3 * width,
        [&](Index i) { return evaluate<Formula::sigmoid_grad>(d_hidden[i] * squashed[i], emit[i]); });
  write(d_cell, [&](Index i) { return d[i] * keep[i]; });
}

}  // namespace tally::kernels
