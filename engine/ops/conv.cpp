// Convolution. The sum of y * conv(x, w) is linear in each of x, w and y, and the three kernels are its three
// gradients: each makes one part from the other two. So each kernel's derivatives are the other two kernels, and a
// transposed convolution is the one that makes x.
#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/window.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace detail {
namespace {

enum Part : std::uint8_t { part_x, part_w, part_y, part_bias };

struct Geometry {
  kernels::Convolution call;
  int rank;
  bool batched;

  Dims sizes(Part part) const {
    const kernels::Window& window = call.window;
    Dims result = part == part_w   ? Dims{call.out_channels, call.in_channels / call.groups}
                  : part == part_x ? Dims{call.batch, call.in_channels}
                                   : Dims{call.batch, call.out_channels};
    const auto& spatial = part == part_w ? window.kernel : part == part_x ? window.input : window.output;
    for (int d = 3 - rank; d < 3; ++d) result.push_back(spatial[d]);
    if (part != part_w && !batched) result.erase(0);
    return result;
  }
};

// parts[made] is undefined, and is what this makes.
Tensor convolve(const char* name, const Geometry& geometry, Part made, const std::array<Tensor, 3>& parts,
                const Tensor& bias) {
  Op op(name, {&parts[part_x], &parts[part_w], &parts[part_y], &bias});
  const auto first = static_cast<Part>((made + 1) % 3), second = static_cast<Part>((made + 2) % 3);
  if (op.wants(first)) op.save(second, parts[second]);
  if (op.wants(second)) op.save(first, parts[first]);

  Tensor out;
  if (geometry.call.batch == 0) {
    out = zeros(geometry.sizes(made), parts[first].options());
  } else {
    out = allocate(name, geometry.sizes(made), parts[first]);
    const Tensor x = dense(name, parts[part_x]), w = dense(name, parts[part_w]), y = dense(name, parts[part_y]);
    const Tensor b = dense(name, bias);
    if (made == part_w) {
      launch(name, out.device(), &Backend::conv_weight, geometry.call, address(out), address(x), address(y));
    } else {
      launch(name, out.device(), made == part_y ? &Backend::conv_forward : &Backend::conv_data, geometry.call,
             address(out), address(made == part_y ? x : y), address(w), address(b));
    }
  }

  return op.finish(std::move(out), [geometry, made](Backward& pass) {
    const Tensor g = pass.take_grad().contiguous();
    for (const Part wanted : {part_w, part_x, part_y}) {
      if (!pass.wants(wanted)) continue;
      const int other = 3 - made - wanted;
      std::array<Tensor, 3> known;
      known[made] = g;
      known[other] = pass.saved(other);
      pass.give(wanted, convolve("conv_backward", geometry, wanted, known, {}));
    }
    if (!pass.wants(part_bias)) return;
    const Tensor planes = g.flatten(-geometry.rank);
    pass.give(part_bias, planes.sum(geometry.batched ? Dims{0, 2} : Dims{1}));
  });
}

// Works out window.input, the size of a transposed convolution's result.
void slide_back(const char* name, kernels::Window& window, int rank, const std::array<Index, 3>& extra) {
  for (int d = 0; d < 3; ++d) {
    if (const Index limit = std::max(window.stride[d], window.dilation[d]); extra[d] >= limit) {
      fail(name, "expected output_padding below the stride or the dilation, {}, got {}", limit, extra[d]);
    }
    window.input[d] = (window.output[d] - 1) * window.stride[d] - 2 * window.padding[d] +
                      window.dilation[d] * (window.kernel[d] - 1) + extra[d] + 1;
    if (window.input[d] < 1) {
      fail(name, "expected padding that leaves an output in spatial dimension {}, got {}, which leaves {}",
           d - (3 - rank), window.padding[d], window.input[d]);
    }
  }
}

// The kernels take output padding below the stride. Each whole stride of it is one more place of zeros in y.
Tensor lengthened(Tensor y, kernels::Window& window, const std::array<Index, 3>& extra) {
  for (int d = 0; d < 3; ++d) {
    if (extra[d] < window.stride[d]) continue;
    Dims sizes = y.sizes();
    window.output[d] += sizes[y.dim() - 3 + d] = extra[d] / window.stride[d];
    y = cat({y, zeros(sizes, y.options())}, d - 3);
  }
  return y;
}

}  // namespace

const char* convolution_name(int rank, bool transposed) {
  constexpr std::array names = {"conv1d",           "conv2d",           "conv3d",
                                "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};
  return names[rank - 1 + (transposed ? 3 : 0)];
}

Tensor convolution(int rank, bool transposed, const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const ConvOptions& options) {
  const char* name = convolution_name(rank, transposed);
  check_spatial_input(name, input, rank);
  check_same_device(name, input, weight);
  check_alike(name, input, {&weight, &bias});
  if (weight.dim() != rank + 2 || weight.numel() == 0) {
    fail(name, "expected a weight of {} dimensions, none empty, got shape {}", rank + 2, weight.sizes());
  }
  if (options.groups < 1 || weight.size(0) % options.groups != 0) {
    fail(name, "expected groups that divide the {} of weight {}, got {}", weight.size(0), weight.sizes(),
         options.groups);
  }
  const bool batched = input.dim() == rank + 2;
  kernels::Convolution call = {input.dtype(),
                               batched ? input.size(0) : 1,
                               weight.size(1) * options.groups,
                               weight.size(0),
                               options.groups,
                               {.input = spatial_sizes(input.sizes(), rank),
                                .output = spatial_sizes(input.sizes(), rank),
                                .kernel = spatial_sizes(weight.sizes(), rank),
                                .stride = per_dimension(name, "stride", options.stride, rank, 1),
                                .padding = per_dimension(name, "padding", options.padding, rank, 0),
                                .dilation = per_dimension(name, "dilation", options.dilation, rank, 1)}};
  if (const Index channels = transposed ? call.out_channels : call.in_channels; input.size(-rank - 1) != channels) {
    fail(name, "expected an input with {} channels for weight {}, got shape {}", channels, weight.sizes(),
         input.sizes());
  }
  if (bias.defined() && !options.bias) fail(name, "expected no bias with .bias = false, got shape {}", bias.sizes());
  check_sizes(name, "a bias", bias, transposed ? call.in_channels : call.out_channels);

  const auto extra = per_dimension(name, "output_padding", options.output_padding, rank, 0);
  if (transposed) {
    slide_back(name, call.window, rank, extra);
    const Tensor y = lengthened(input, call.window, extra);
    return convolve(name, {call, rank, batched}, part_x, {Tensor(), weight, y}, bias);
  }
  if (extra != std::array<Index, 3>{}) {
    fail(name, "expected no output_padding, which is for transposed convolutions, got {}", options.output_padding);
  }
  slide(name, call.window, rank);
  return convolve(name, {call, rank, batched}, part_y, {input, weight, Tensor()}, bias);
}

}  // namespace detail

#define TALLY_CONVOLUTION(name, rank, transposed)                                                          \
  Tensor name(const Tensor& input, const Tensor& weight, const Tensor& bias, const ConvOptions& options) { \
    return detail::convolution(rank, transposed, input, weight, bias, options);                            \
  }
TALLY_CONVOLUTION(conv1d, 1, false)
TALLY_CONVOLUTION(conv2d, 2, false)
TALLY_CONVOLUTION(conv3d, 3, false)
TALLY_CONVOLUTION(conv_transpose1d, 1, true)
TALLY_CONVOLUTION(conv_transpose2d, 2, true)
TALLY_CONVOLUTION(conv_transpose3d, 3, true)
#undef TALLY_CONVOLUTION

}  // namespace tally
