// Layer normalisation: a thread takes a whole row, which stays in its cache from the first pass to the last.
#include "tally/kernels/layer_norm.h"

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

// The lanes of a few vectors, in the place of a GPU's team of threads.
struct LaneTeam {
  template <class Visit>
  void each(Index count, Visit visit) const {
#pragma omp simd
    for (Index i = 0; i < count; ++i) visit(i);
  }

  template <class Load>
  TwoSums fold(Index count, TwoSums total, Load load, AddSums add) const {
    constexpr Index stretch = 1024;  // so that the error of a long row's sum stays small
    for (Index begin = 0; begin < count; begin += stretch) {
      const Index end = std::min(begin + stretch, count);
      double first = 0, second = 0;
#pragma omp simd reduction(+ : first, second)
      for (Index i = begin; i < end; ++i) first += load(i).first, second += load(i).second;
      total = add(total, {first, second});
    }
    return total;
  }
};

}  // namespace

void CpuBackend::layer_norm(Scratch&, const LayerNorm& n, void* y, const void* bias) {
  dispatch_real(n.dtype, [&]<class T>(T) {
    parallel_for(n.rows, 4 * n.rows * n.width, [&](Index begin, Index end) {
      const NormaliseRow<T> normalise = {n, static_cast<T*>(y), static_cast<const T*>(bias)};
      for (Index row = begin; row < end; ++row) normalise(row, LaneTeam());
    });
  });
}

void CpuBackend::layer_norm_backward(Scratch& scratch, const LayerNorm& n, const LayerNormBackward& b) {
  const int parts = part_count(n.rows, 4 * n.rows * n.width);
  const Workspace<double> sums(scratch, parts, b.dweight ? n.width : 0);
  dispatch_real(n.dtype, [&]<class T>(T) {
    for_parts(parts, n.rows, [&](int part, Index begin, Index end) {
      const DifferentiateRow<T> differentiate = {n, b};
      double* sum = sums[part];
      if (sum) std::fill_n(sum, n.width, 0);
      for (Index row = begin; row < end; ++row) {
        const Index first = row * n.width;
        if (sum) LaneTeam().each(n.width, [=](Index i) { sum[i] += differentiate.weight_term(row, first + i); });
        if (b.dx) differentiate(row, LaneTeam());
      }
    });
    if (!b.dweight) return;
    add_slices(sums[0], sums[0] + sums.pitch(), n.width, sums.pitch(), parts - 1);
    std::copy_n(sums[0], n.width, static_cast<T*>(b.dweight));
  });
}

}  // namespace tally::kernels::cpu
