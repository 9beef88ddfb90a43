// Winograd's convolution, for 3 × 3 and 5 × 5 kernels at stride 1 in f32. A 4 × 4 tile under a 3 × 3 kernel takes 36
// multiplications in place of 144, once both are transformed, and each transform serves many channels.
#pragma once

#include <optional>

#include "tally/kernels/backend.h"
#include "tally/kernels/scalar.h"

namespace tally::kernels::cpu::winograd {

// Which of x, w and y is computed from the other two.
enum class Result : std::uint8_t { y, x, w };

// How the work is cut into blocks, each of whose three arrays stays in a core's cache.
struct Plan {
  Result result;
  Index images, rows;     // of tiles, in a block: several whole images, or some rows of one
  Index inputs, outputs;  // channels in a block, a whole number of vectors
  Index slices;           // of the images, that each sum a weight gradient of their own
  int parts;
  double cost;  // as a share of the direct convolution's
};

inline constexpr Index most_in_a_block = 256;  // tiles or channels

// The cheapest, if this convolution has any whose workspace is within the bound.
std::optional<Plan> plan_for(const Convolution&, Result);

// `first` and `second` are the other two, in the order x, y, w. Returns false if there is no room for the workspace.
bool convolve(Scratch&, const Convolution&, const Plan&, void* result, const void* first, const void* second,
              const void* bias);

// Does that if it is cheaper than the direct way and as good, and returns whether it did.
bool convolve_if_better(Scratch&, const Convolution&, Result, void* result, const void* first, const void* second,
                        const void* bias);

// What the plan and the kernel both need to know of the sizes.
struct Geometry {
  explicit Geometry(const Convolution& c)
      : taps(c.window.kernel[2]),
        step(7 - taps),
        rows(ceil_div(c.window.output[1], step)),
        columns(ceil_div(c.window.output[2], step)) {}

  Index tiles(const Plan& plan) const { return plan.images * plan.rows * columns; }

  Index taps, step;     // along a side of the kernel, and of a tile of y
  Index rows, columns;  // of tiles, in an image
};

}  // namespace tally::kernels::cpu::winograd
