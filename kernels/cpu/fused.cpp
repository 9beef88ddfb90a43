// The recurrent cells and the optimizer steps: loops around the shared formulas.
#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"
#include "tally/kernels/gru.h"
#include "tally/kernels/lstm.h"
#include "tally/kernels/optimizers.h"

namespace tally::kernels::cpu {
namespace {

// Calls body(the three gates, place in `hidden`, place of the reset gate in `from_input`) on each unit.
template <class T, class Body>
void for_gru_units(const GruCell& cell, Body body) {
  parallel_for(cell.batch, 16 * cell.batch * cell.width, [&](Index begin, Index end) {
    constexpr Index block = 256;
    T reset[block], update[block], candidate[block];
    for (Index row = begin; row < end; ++row) {
      for (Index first = 0; first < cell.width; first += block) {
        const Index count = std::min(block, cell.width - first);
        const Index unit = row * cell.width + first, gate = 3 * row * cell.width + first;
        gru_gates(static_cast<const T*>(cell.from_input) + gate, static_cast<const T*>(cell.from_hidden) + gate,
                  cell.width, count, Gates<T*>{reset, update, candidate},
                  [&]<Formula F>(T* values) { apply(F, values, values, count); });
#pragma omp simd
        for (Index i = 0; i < count; ++i) body(reset[i], update[i], candidate[i], unit + i, gate + i);
      }
    }
  });
}

template <class Rule>
void step_elements(Index count, const Rule& shared) {
  parallel_for(count, 2 * count, [&](Index begin, Index end) {
    const Rule rule = shared;  // a copy that the stores cannot alias, so that the loop vectorises
    for (Index i = begin; i < end; ++i) rule(i);
  });
}

}  // namespace

void CpuBackend::gru_cell(Scratch&, const GruCell& cell, void* next) {
  dispatch_real(cell.dtype, [&]<class T>(T) {
    const T* hidden = static_cast<const T*>(cell.hidden);
    for_gru_units<T>(cell, [=](T reset, T update, T candidate, Index unit, Index) {
      static_cast<T*>(next)[unit] = gru_next<T>({reset, update, candidate}, hidden[unit]);
    });
  });
}

void CpuBackend::gru_cell_backward(Scratch&, const GruCell& cell, const void* d_next, const GruCellGradients& out) {
  dispatch_real(cell.dtype, [&]<class T>(T) {
    const T *hidden = static_cast<const T*>(cell.hidden), *from_hidden = static_cast<const T*>(cell.from_hidden);
    const Index width = cell.width;
    const auto store = [=](void* array, Index gate, Gates<T> gates) {
      T* to = static_cast<T*>(array) + gate;
      to[0] = gates.reset;
      to[width] = gates.update;
      to[2 * width] = gates.candidate;
    };
    for_gru_units<T>(cell, [=](T reset, T update, T candidate, Index unit, Index gate) {
      const auto d = gru_gradients<T>({reset, update, candidate}, hidden[unit], from_hidden[gate + 2 * width],
                                      static_cast<const T*>(d_next)[unit]);
      store(out.from_input, gate, d.from_input);
      store(out.from_hidden, gate, d.from_hidden);
      static_cast<T*>(out.hidden)[unit] = d.hidden;
    });
  });
}

void CpuBackend::lstm_cell(Scratch&, const LstmCell& cell) {
  constexpr int block = 256;
  const Index blocks = ceil_div(cell.width, block);
  dispatch_real(cell.dtype, [&]<class T>(T) {
    parallel_for(cell.batch * blocks, 16 * cell.batch * cell.width, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const Index first = i % blocks * block, count = std::min<Index>(block, cell.width - first);
        lstm_units<T, block>(cell, i / blocks * cell.width + first, count,
                             [&]<Formula F>(T* values) { apply(F, values, values, count); });
      }
    });
  });
}

void CpuBackend::sgd_step(Scratch&, const SgdStep& step) {
  dispatch_real(step.dtype, [&]<class T>(T) { step_elements(step.count, SgdRule<T>(step)); });
}

void CpuBackend::adam_step(Scratch&, const AdamStep& step) {
  dispatch_real(step.dtype, [&]<class T>(T) { step_elements(step.count, AdamRule<T>(step)); });
}

}  // namespace tally::kernels::cpu
