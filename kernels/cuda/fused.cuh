// The recurrent cells and the optimizer steps: one thread for each use of the shared formulas.
#pragma once

#include "tally/kernels/cuda/cuda_backend.h"
#include "tally/kernels/cuda/launch.h"
#include "tally/kernels/gru.h"
#include "tally/kernels/lstm.h"
#include "tally/kernels/optimizers.h"

namespace tally::kernels::cuda {

struct ActivateOne {
  template <Formula F, class T>
  TALLY_HOST_DEVICE void operator()(T* value) const {
    *value = evaluate<F>(*value);
  }
};

// Writes `next` if it is given, and otherwise the gradients.
template <class T>
struct GruBody {
  GruCell cell;
  T* next;
  const T* d_next;
  GruCellGradients gradients;

  TALLY_HOST_DEVICE void store(void* array, Index gate, Gates<T> gates) const {
    T* to = static_cast<T*>(array) + gate;
    to[0] = gates.reset;
    to[cell.width] = gates.update;
    to[2 * cell.width] = gates.candidate;
  }

  TALLY_HOST_DEVICE void operator()(Index unit) const {
    const Index gate = unit + unit / cell.width * 2 * cell.width;
    const T* from_hidden = static_cast<const T*>(cell.from_hidden) + gate;
    const T hidden = static_cast<const T*>(cell.hidden)[unit];
    Gates<T> gates = {};
    gru_gates(static_cast<const T*>(cell.from_input) + gate, from_hidden, cell.width, 1,
              Gates<T*>{&gates.reset, &gates.update, &gates.candidate}, ActivateOne{});
    if (next) {
      next[unit] = gru_next(gates, hidden);
      return;
    }
    const GruUnitGradients<T> d = gru_gradients(gates, hidden, from_hidden[2 * cell.width], d_next[unit]);
    store(gradients.from_input, gate, d.from_input);
    store(gradients.from_hidden, gate, d.from_hidden);
    static_cast<T*>(gradients.hidden)[unit] = d.hidden;
  }
};

void CudaBackend::gru_cell(Scratch&, const GruCell& cell, void* next) {
  dispatch_real(cell.dtype, [&]<class T>(T) {
    launch_threads(stream_.flushed(), cell.batch * cell.width, GruBody<T>{cell, static_cast<T*>(next), nullptr, {}});
  });
}

void CudaBackend::gru_cell_backward(Scratch&, const GruCell& cell, const void* d_next, const GruCellGradients& out) {
  dispatch_real(cell.dtype, [&]<class T>(T) {
    launch_threads(stream_.flushed(), cell.batch * cell.width,
                   GruBody<T>{cell, nullptr, static_cast<const T*>(d_next), out});
  });
}

template <class T>
struct LstmBody {
  LstmCell cell;

  TALLY_HOST_DEVICE void operator()(Index unit) const { lstm_units<T, 1>(cell, unit, 1, ActivateOne{}); }
};

void CudaBackend::lstm_cell(Scratch&, const LstmCell& cell) {
  dispatch_real(cell.dtype,
                [&]<class T>(T) { launch_threads(stream_.flushed(), cell.batch * cell.width, LstmBody<T>{cell}); });
}

void CudaBackend::sgd_step(Scratch&, const SgdStep& step) {
  dispatch_real(step.dtype, [&]<class T>(T) { launch_threads(stream_.flushed(), step.count, SgdRule<T>(step)); });
}

void CudaBackend::adam_step(Scratch&, const AdamStep& step) {
  dispatch_real(step.dtype, [&]<class T>(T) { launch_threads(stream_.flushed(), step.count, AdamRule<T>(step)); });
}

}  // namespace tally::kernels::cuda
