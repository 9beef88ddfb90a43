// The arguments of each kernel in backend.h. Pointers are device memory, dense and row-major unless strides come with
// them. Sizes and strides count elements. The engine has checked all shapes, and launches nothing on an empty output.
#pragma once

#include <array>
#include <cstdint>

#include "tally/kernels/dtype.h"
#include "tally/kernels/formula_table.h"

namespace tally::kernels {

using Index = std::int64_t;
inline constexpr int max_rank = 8;

// Strided memory (strides are never negative; 0 broadcasts) or, with null `data`, one number for every element.
struct Source {
  const void* data = nullptr;
  const Index* strides = nullptr;
  double real = 0;    // the number, for f32 and f64
  Index integer = 0;  // the number, for i64 and bool
};

// out = formula(in...). `out` may be exactly one of the inputs, and otherwise overlaps none. Rank 0 is one element.
struct Map {
  Formula formula;
  DType dtype;
  int rank;
  const Index* sizes;
  void* out;
  const Index* out_strides;
  std::array<Source, 3> in;
};

// A strided copy that changes the type. Reals truncate to i64; NaN and those out of range give its lowest value.
// Anything but zero becomes true.
struct Convert {
  DType to, from;
  int rank;
  const Index* sizes;
  void* out;
  const Index* out_strides;
  Source in;
};

// A dense array seen as [outer, length, inner], worked on along the middle.
struct Axis {
  Index outer, length, inner;
};

// out[outer, inner] = the sum along the axis, whose length is at least 1. Error does not grow with the length.
struct Sum {
  DType dtype;
  Axis axis;
  void* out;
  const void* in;
};

// out[o, j, i] = the sum of `in` along the axis up to j or, if `backwards`, from j on. Reals are summed in a wider
// type, or in short stretches.
struct Scan {
  DType dtype;
  Axis axis;
  bool backwards;
  void* out;
  const void* in;
};

struct Softmax {
  DType dtype;
  Axis axis;
  bool log;
  void* out;
  const void* in;
};

// The gradient of a softmax's input, from its result y and that result's gradient. `dx` may be `dy`.
struct SoftmaxBackward {
  DType dtype;
  Axis axis;
  bool log;
  void* dx;
  const void* dy;
  const void* y;
};

// indices[outer, k, inner] = positions of the k largest or smallest, best first; ties go to the lower position.
// NaN ranks above every number, except that with `nan_first` it is the best in either direction (as argmin has it).
struct TopK {
  DType dtype;
  Axis axis;
  Index k;
  bool largest;
  bool nan_first;
  Index* indices;
  const void* in;
};

// gather:      out[o, j, i] = in[o, index[o, j, i], i]     `in` is [outer, length, inner], `out` [outer, count, inner]
// scatter_add: out[o, index[o, j, i], i] += in[o, j, i]    the other way round
// put:         out[o, index[o, j, i], i] = in[o, j, i]     where indices repeat, the last j wins
// An index equal to `ignored` gathers 0 and adds nothing. Any other outside [0, length) is a Failure, which a GPU
// throws at the next `download` or `synchronize`.
struct Indexed {
  DType dtype;
  Axis axis;
  Index count;
  const Index* index;
  std::array<Index, 3> index_strides;  // 0 where one index serves a whole row, as in an embedding
  bool has_ignored;
  Index ignored;
  void* out;
  const void* in;
  const void* weights = nullptr;  // if given, a gather or scatter_add of reals multiplies by weights[j]
};

// Fills `out` from a counter-based generator: element i depends on (seed, draw, i) alone, so every device and thread
// count gives the same numbers, the normal ones but for rounding.
struct Random {
  enum Distribution : std::uint8_t { uniform, normal, integers } distribution;  // [0, 1); N(0, 1); [low, high) in i64
  DType dtype;
  Index count;
  std::uint64_t seed, draw;
  Index low, high;
  void* out;
};

// A batch of matrices with any strides that are not negative.
struct Matrices {
  const void* data;
  Index batch_stride, row_stride, column_stride;
};

// out[batch, m, n] = a[batch, m, k] b[batch, k, n], plus bias[n] if given, plus the old `out` if `accumulate`. k >= 1.
// In each of a and b, the row or the column stride is 1 and the other at least spans a line (lines of one aside).
struct Matmul {
  DType dtype;
  Index batch, m, n, k;
  Matrices a, b;
  const void* bias;
  bool accumulate;
  void* out;
};

// A window that slides over three dimensions. One or two are padded at the front with dimensions of size 1.
struct Window {
  std::array<Index, 3> input, output, kernel, stride, padding, dilation;
};

// x[batch, in_channels, input...], w[out_channels, in_channels / groups, kernel...], y[batch, out_channels, output...].
// No size is 0. `output` is the usual rounded-down size, so the last rows of x may lie under no window.
struct Convolution {
  DType dtype;
  Index batch, in_channels, out_channels, groups;
  Window window;
};

// out[planes, output...] = each window's maximum; `indices` (may be null) its flat position in the plane. The first
// maximum wins, and NaN beats every number. Every window holds at least one element of the input.
struct MaxPool {
  DType dtype;
  Index planes;
  Window window;
  void* out;
  Index* indices;
  const void* in;
};

// Training-mode batch normalisation of x[batch, channels, plane]. Per-channel arrays have x's type.
struct BatchNorm {
  DType dtype;
  Index batch, channels, plane;
  double eps;
  const void* x;
  const void* weight;  // never null
  void* mean;          // written by the forward kernel, read by the other two
  void* inverse_std;
};

struct BatchNormForward {
  const void* bias;    // never null
  void* running_mean;  // both null, or both moved towards the batch's mean and unbiased variance
  void* running_var;
  double momentum;
  void* y;
};

struct BatchNormBackward {
  const void* dy;
  void* dx;  // may be null
  void* dweight;
  void* dbias;
};

// The derivative of (dy, x, weight) -> (dx, dweight, dbias). `g_name` is the gradient with respect to `name`.
struct BatchNormDoubleBackward {
  const void* dy;
  const void* g_dx;  // each of these three may be null, for zero
  const void* g_dweight;
  const void* g_dbias;
  void* g_dy;  // each of these three may be null, for not wanted; g_x may be the same memory as g_dx
  void* g_x;
  void* g_weight;
};

// Normalises each row of x[rows, width].
struct LayerNorm {
  DType dtype;
  Index rows, width;
  double eps;
  const void* x;
  const void* weight;  // for each column; may be null, as may the bias
  void* mean;          // for each row: written by the forward kernel, read by the other
  void* inverse_std;
};

struct LayerNormBackward {
  const void* dy;
  void* dx;  // each of these two may be null, and dx may be dy
  void* dweight;
};

// The gates of one GRU step. from_input and from_hidden are [batch, 3 * width], in the order reset, update, new.
struct GruCell {
  DType dtype;
  Index batch, width;
  const void* from_input;
  const void* from_hidden;
  const void* hidden;
};

struct GruCellGradients {
  void* from_input;
  void* from_hidden;
  void* hidden;
};

// One LSTM step. `sums` is [batch, 4 * width], in the order input, forget, cell, output. It writes either the first two
// results or, from their gradients, the last two.
struct LstmCell {
  DType dtype;
  Index batch, width;
  const void* sums;
  const void* cell;
  void* next_hidden;
  void* next_cell;
  const void* d_next_hidden = nullptr;
  const void* d_next_cell = nullptr;
  void* d_sums = nullptr;
  void* d_cell = nullptr;
};

// PyTorch's SGD. `velocity` is null without momentum, and unwritten before the `first` step.
struct SgdStep {
  DType dtype;
  Index count;
  void* parameter;
  const void* gradient;
  void* velocity;
  bool first, nesterov;
  double lr, momentum, dampening, weight_decay;
};

// PyTorch's Adam, whose weight decay is added to the gradient, and AdamW, which first multiplies the parameter by
// `shrink`. Each correction is 1 - beta^step.
struct AdamStep {
  DType dtype;
  Index count;
  void* parameter;
  const void* gradient;
  void* average;
  void* square_average;
  double lr, beta1, beta2, eps, weight_decay, correction1, correction2;
  double shrink = 1;
};

}  // namespace tally::kernels
