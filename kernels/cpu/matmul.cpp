// Matrix products. Packing pays only when each element is used many times, so thin products have two paths of their
// own, which read their large operand once, in order, where it lies.
//
// oneDNN's product is up to a fifth faster on large squares, but its buffers would be outside the tally and the memory
// limit, its OpenMP threads hang in a forked child, and convolutions would still need our inner loop.
#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

template <class T>
struct Operand {
  const T* data;
  Index batch_stride, row_stride, column_stride;

  const T* at(Index item, Index row, Index column) const {
    return data + item * batch_stride + row * row_stride + column * column_stride;
  }
  Operand transposed() const { return {data, batch_stride, column_stride, row_stride}; }
  Upcoming upcoming(Index item, Index row, Index column, Index rows, Index columns) const {
    if (rows <= 0 || columns <= 0) return {};
    const T* first = at(item, row, column);
    return column_stride == 1 ? Upcoming(first, rows, row_stride, columns)
                              : Upcoming(first, columns, column_stride, rows);
  }
};

template <class T>
Operand<T> operand_of(const Matrices& x, Index rows, Index columns) {
  return {static_cast<const T*>(x.data), x.batch_stride, rows > 1 ? x.row_stride : 1,
          columns > 1 ? x.column_stride : 1};
}

template <class T>
struct Product {
  Index batch, m, n, k;
  Operand<T> a, b;
  const T* bias;
  bool accumulate;
  T* out;

  T* row(Index item, Index i) const { return out + (item * m + i) * n; }
  Index work() const { return batch * (m * n * k / multiply_adds_per_element + m * k + k * n + m * n); }

  // Sets part of a row to the value that the product is added to.
  void start(T* to, Index column, Index count) const {
    if (!accumulate) std::fill_n(to, count, T(0));
    for (Index j = 0; bias && j < count; ++j) to[j] += bias[column + j];
  }
  void start_all() const {
    for (Index i = 0; i < batch * m; ++i) start(out + i * n, 0, n);
  }
};

// Dot products of a few rows with many, where both operands are dense along k.
template <class T>
void multiply_by_dots(const Product<T>& p) {
  const bool few_rows = p.m <= p.n;
  const Operand<T> few = few_rows ? p.a : p.b.transposed(), many = few_rows ? p.b.transposed() : p.a;
  const Index few_count = std::min(p.m, p.n), many_count = std::max(p.m, p.n),
              groups = ceil_div(many_count, dot_columns);
  const Index few_stride = few_rows ? p.n : 1, many_stride = few_rows ? 1 : p.n;
  p.start_all();
  parallel_for(p.batch * groups, p.work(), [&](Index begin, Index end) {
    for (Index item = begin / groups; item * groups < end; ++item) {
      const T *left[block_rows], *right[dot_columns];
      for (Index i = 0; i < few_count; ++i) left[i] = few.at(item, i, 0);
      const Index last = std::min((end - item * groups) * dot_columns, many_count);
      for (Index first = std::max<Index>(begin - item * groups, 0) * dot_columns; first < last; first += dot_columns) {
        const Index count = std::min(dot_columns, last - first);
        for (Index j = 0; j < count; ++j) right[j] = many.at(item, first + j, 0);
        Simd<T>::dot({left, left + few_count}, {right, right + count}, p.k, p.row(item, 0) + first * many_stride,
                     few_stride, many_stride);
      }
    }
  });
}

// out[0, n) += rows [begin, end) of b, each scaled by its element of row i of a.
template <class T>
void add_scaled_rows(const Product<T>& p, Index item, Index i, Index begin, Index end, T* __restrict out) {
  const Index n = p.n, s = p.b.row_stride, t = p.a.column_stride;
  for (; begin + 4 <= end; begin += 4) {
    const T *a = p.a.at(item, i, begin), *b = p.b.at(item, begin, 0);
    const T a0 = a[0], a1 = a[t], a2 = a[2 * t], a3 = a[3 * t];
    const auto add = [&](Index first, Index count) {
#pragma omp simd
      for (Index j = first; j < first + count; ++j)
        out[j] += a0 * b[j] + a1 * b[s + j] + a2 * b[2 * s + j] + a3 * b[3 * s + j];
    };
    Index j = 0;
    for (; j + lanes<T> <= n; j += lanes<T>) {
      TALLY_UNROLL for (Index row = 0; row < 4; ++row) __builtin_prefetch(b + (rows_ahead + row) * s + j);
      add(j, lanes<T>);
    }
    add(j, n - j);
  }
  for (; begin < end; ++begin) {
    const T a = *p.a.at(item, i, begin), *b = p.b.at(item, begin, 0);
#pragma omp simd
    for (Index j = 0; j < n; ++j) out[j] += a * b[j];
  }
}

// Each row of the result as a weighted sum of b's dense rows: a vector times a matrix, or an update of low rank.
template <class T>
void multiply_by_rows(Scratch& scratch, const Product<T>& p) {
  if (p.batch * p.m > 1) {
    return parallel_for(p.batch * p.m, p.work(), [&](Index begin, Index end) {
      for (Index r = begin; r < end; ++r) {
        const Index item = p.batch > 1 ? r / p.m : 0;
        p.start(p.out + r * p.n, 0, p.n);
        add_scaled_rows(p, item, r - item * p.m, 0, p.k, p.out + r * p.n);
      }
    });
  }
  const int parts = part_count(ceil_div(p.k, 16), p.work());
  const Workspace<T> partial(scratch, parts - 1, p.n);
  p.start_all();
  for_parts(parts, p.k, [&](int part, Index begin, Index end) {
    if (part > 0) std::fill_n(partial[part - 1], p.n, T(0));
    add_scaled_rows(p, 0, 0, begin, end, part > 0 ? partial[part - 1] : p.out);
  });
  for (int part = 1; part < parts; ++part) {
    for (Index j = 0; j < p.n; ++j) p.out[j] += partial[part - 1][j];
  }
  scratch.give_back(partial[0]);
}

// A slab of b is packed into panels that stay in the L2 cache, while blocks of a's rows pass over it from L1.
template <class T>
class PackedProduct {
 public:
  static constexpr Index depth = 256, panel = block_vectors * lanes<T>, slab = round_up(1536 / sizeof(T), panel);

  static Index workspace(const Product<T>& p) { return std::min(depth, p.k) * std::min(slab, round_up(p.n, panel)); }

  PackedProduct(const Product<T>& p, T* packed) : p_(p), packed_(packed) {}

  void run(Index item, Index row_begin, Index row_end, Index column, Index columns) {
    // An operand with dense rows is read in place: a nearly always, and b if only a few blocks of rows will use it.
    // Then it takes no more rows of b at once than the cache keeps, however far apart they lie.
    const bool in_place = p_.b.column_stride == 1 && row_end - row_begin <= 4 * block_rows && columns % lanes<T> == 0;
    const Index most = std::min(in_place ? 64 : depth, p_.k), a_step = p_.a.column_stride == 1 ? 1 : block_rows;
    for (Index s = 0; s < most; ++s) steps_[s] = {s * a_step, s * (in_place ? p_.b.row_stride : panel)};
    for (Index first = 0; first < p_.k; first += most) {
      const Index count = std::min(most, p_.k - first), next = first + count;
      const bool fresh = first == 0 && !p_.accumulate && !p_.bias;
      for (Index j = 0; !in_place && j < columns; j += panel) {
        pack(packed_ + j * count, p_.b.at(item, first, column + j), count, std::min(panel, columns - j));
      }
      Upcoming next_b =
          next < p_.k ? p_.b.upcoming(item, next, column, std::min(most, p_.k - next), columns)
                      : p_.b.upcoming(item, 0, column + columns, most, std::min(columns, p_.n - column - columns));
      for (Index i = row_begin; i < row_end; i += block_rows) {
        const Index below = std::min(block_rows, row_end - i - block_rows);
        Upcoming next_a = in_place ? Upcoming() : p_.a.upcoming(item, i + block_rows, first, below, count);
        const auto rows = take_rows(p_.a.at(item, i, first), std::min(block_rows, row_end - i), count, columns);
        T* out = p_.row(item, i) + column;
        for (Index r = 0; first == 0 && !fresh && r < std::ssize(rows); ++r) p_.start(out + r * p_.n, column, columns);
        // Asked for too early, b's next part would leave the cache again.
        Upcoming* then = row_end - i <= 32 * block_rows ? &next_b : nullptr;
        for (Index j = 0; j < columns; j += panel) {
          const T* b = in_place ? p_.b.at(item, first, column + j) : packed_ + j * count;
          multiply_panel(rows, b, std::min(panel, columns - j), {steps_, steps_ + count}, fresh, out + j,
                         next_a.is_done() ? then : &next_a);
        }
      }
    }
  }

 private:
  void pack(T* to, const T* b, Index count, Index columns) const {
    if (columns % lanes<T> != 0) std::fill_n(to, count * panel, T(0));
    if (p_.b.column_stride != 1) return Simd<T>::transpose(to, panel, b, p_.b.column_stride, columns, count);
    for (Index s = 0; s < count; ++s) copy_row(to + s * panel, b + s * p_.b.row_stride, columns);
  }

  std::span<const T* const> take_rows(const T* a, Index rows, Index count, Index columns) {
    const Index stride = p_.a.column_stride;
    // Rows that are whole pages apart would compete for the same sets of L1.
    if (stride == 1 && columns > 2 * panel && p_.a.row_stride * sizeof(T) % 4096 == 0) {
      for (Index r = 0; r < rows; ++r) {
        rows_[r] = block_ + r * (depth + line);
        copy_row(block_ + r * (depth + line), a + r * p_.a.row_stride, count);
      }
      return {rows_, rows_ + rows};
    }
    for (Index s = 0; stride != 1 && s < count; ++s) copy_row(block_ + s * block_rows, a + s * stride, rows);
    for (Index r = 0; r < rows; ++r) rows_[r] = stride == 1 ? a + r * p_.a.row_stride : block_ + r;
    return {rows_, rows_ + rows};
  }

  void multiply_panel(std::span<const T* const> rows, const T* b, Index width, std::span<const Step> steps, bool fresh,
                      T* out, Upcoming* upcoming) const {
    static constexpr T zeros[block_rows] = {};
    const Index vectors = ceil_div(width, lanes<T>);
    if (width % lanes<T> == 0)
      return Simd<T>::multiply(rows, b, vectors, steps, fresh ? zeros : nullptr, out, p_.n, upcoming);
    T edge[block_rows * panel];  // whole vectors would overrun the row
    Simd<T>::multiply(rows, b, vectors, steps, zeros, edge, panel);
    for (Index r = 0; r < std::ssize(rows); ++r) {
      T* to = out + r * p_.n;
      for (Index c = 0; c < width; ++c) to[c] = (fresh ? 0 : to[c]) + edge[r * panel + c];
    }
  }

  static constexpr Index line = 64 / sizeof(T);

  const Product<T>& p_;
  T* packed_;
  Step steps_[depth];
  const T* rows_[block_rows];
  T block_[(depth + line) * block_rows];
};

template <class T>
void multiply_packed(Scratch& scratch, const Product<T>& p) {
  using Packed = PackedProduct<T>;
  // The unit of work is a block of rows by a slab. A thread's units follow each other down a slab, which it packs once.
  const Index blocks = ceil_div(p.m, block_rows), panels = ceil_div(p.n, Packed::panel);
  const int parts = part_count(p.batch * panels * blocks, p.work());
  Index slabs = ceil_div(p.n, Packed::slab);
  if (p.batch == 1 && p.n >= p.m) slabs = std::min(round_up(slabs, parts), panels);
  const Workspace<T> packed(scratch, parts, Packed::workspace(p));
  // Packing a slab again costs about as much as eight blocks of rows, so a piece has many more than that.
  const Index pieces = p.batch * slabs * std::max<Index>(blocks / 128, 1);
  for_pieces(parts, pieces, p.batch * slabs * blocks, [&](int part, Index begin, Index end) {
    Packed product(p, packed[part]);
    const auto edge = [&](Index s) { return std::min(cut(ceil_div(p.n, lanes<T>), slabs, s) * lanes<T>, p.n); };
    while (begin < end) {
      const Index block = begin % blocks, count = std::min(blocks - block, end - begin), s = begin / blocks % slabs;
      product.run(begin / blocks / slabs, block * block_rows, std::min((block + count) * block_rows, p.m), edge(s),
                  edge(s + 1) - edge(s));
      begin += count;
    }
  });
  scratch.give_back(packed[0]);
}

template <class T>
void multiply_matrices(Scratch& scratch, const Product<T>& p) {
  const bool dense_along_k = p.a.column_stride == 1 && p.b.row_stride == 1;
  if (dense_along_k && std::min(p.m, p.n) <= block_rows && p.k >= lanes<T> * std::min(p.m, p.n)) {
    multiply_by_dots(p);
  } else if (p.n == 1 && p.m > 1 && p.a.row_stride == 1 && !p.bias) {  // a column has the layout of a row
    multiply_by_rows<T>(scratch,
                        {p.batch, 1, p.m, p.k, p.b.transposed(), p.a.transposed(), nullptr, p.accumulate, p.out});
  } else if (p.b.column_stride == 1 && (p.m == 1 || p.k <= 4)) {
    multiply_by_rows(scratch, p);
  } else {
    multiply_packed(scratch, p);
  }
}

// A running sum loses digits as it grows. So a very long one is cut into a batch of short ones, which `sum` adds up by
// halves. The result is small, so that they take less memory than a row of an operand.
inline constexpr Index short_sum = 2048, long_sum = 16 * short_sum;

template <class T>
void multiply_long(CpuBackend& backend, Scratch& scratch, DType dtype, const Product<T>& p) {
  const Index count = (p.k - 1) / short_sum, size = p.m * p.n;
  T* sums = Workspace<T>(scratch, 1, (count + 1) * size)[0];
  T* total = sums + count * size;
  for (Index item = 0; item < p.batch; ++item) {
    const auto from = [&](Index term, Index batch, Index k, const T* bias, bool accumulate, T* out) {
      const Operand<T> a = {p.a.at(item, 0, term), short_sum * p.a.column_stride, p.a.row_stride, p.a.column_stride};
      const Operand<T> b = {p.b.at(item, term, 0), short_sum * p.b.row_stride, p.b.row_stride, p.b.column_stride};
      multiply_matrices<T>(scratch, {batch, p.m, p.n, k, a, b, bias, accumulate, out});
    };
    from(0, count, short_sum, nullptr, false, sums);
    from(count * short_sum, 1, p.k - count * short_sum, p.bias, p.accumulate, p.row(item, 0));
    backend.sum(scratch, {dtype, {1, count, size}, total, sums});
    add_slices(p.row(item, 0), total, size, size, 1);
  }
}

}  // namespace

void CpuBackend::matmul(Scratch& scratch, const Matmul& m) {
  dispatch_real(m.dtype, [&]<class T>(T) {
    const Product<T> p = {m.batch,
                          m.m,
                          m.n,
                          m.k,
                          operand_of<T>(m.a, m.m, m.k),
                          operand_of<T>(m.b, m.k, m.n),
                          static_cast<const T*>(m.bias),
                          m.accumulate,
                          static_cast<T*>(m.out)};
    p.k > long_sum&& p.m* p.n <= short_sum ? multiply_long(*this, scratch, m.dtype, p) : multiply_matrices(scratch, p);
  });
}

}  // namespace tally::kernels::cpu
