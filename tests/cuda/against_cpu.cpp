// What must hold on any GPU, emulated or real.
#include <cmath>
#include <thread>

#include "cuda/devices.h"

namespace tally::test {
namespace {

Tensor with_nans(In x) { return where(x > 0.99, NAN, x.detach()); }
Tensor with_ties(In x) { return (x.detach() * 9).to(DType::i64); }

// A dense copy that starts one element past an aligned address.
Tensor unaligned(In x) { return cat({zeros(1, x.options()), x.flatten()}).narrow(0, 1, x.numel()).view(x.sizes()); }

// Several blocks, several passes of a fold, packs and their tails: what the table's shapes are too small for.
// Element-wise work has a launch of its own only above Limits::small_map.
std::vector<Case> large_cases() {
  return {
      CASE("packs and a tail", "9003 9003", a * b + 1),
      CASE("packs off alignment", "9003 9003", a.narrow(0, 1, 9000) - b.narrow(0, 2, 9000)),
      CASE("rows off alignment", "230x41 230x40", a.narrow(1, 0, 40) * b),
      CASE("packs against a broadcast", "7x9x24 9x1 24", where(a > 0, b, c) * a),
      CASE("formulas in packs", "8x1028+ 8x1028",
           joined({a.log(), a.sqrt(), a.pow(b), b.sin(), b.cos(), b.exp(), b.tanh(), b.sigmoid(), b.abs(), b.relu(),
                   leaky_relu(b), b / a, maximum(-a, b)})),
      CASE("a strided output", "400x48 400x24", a.detach().clone().slice(1, 0, 48, 2).add_(b.detach())),
      CASE("a transposed copy", "170x52", a.t().contiguous()),
      CASE("integers in packs", "9000<1000", (a * a - 7).abs()),
      CASE("small operations in a row", "90x90 90", ((a * b).t() + a).sin().t() * b - a),
      CASE("conversions", "37x52", with_ties(a).t().to(DType::f32).to(DType::f64)),
      CASE("a sum in two passes", "70001=", a.sum()),
      CASE("sums of rows", "3x2100", a.sum(1)),
      CASE("sums of columns in three passes", "4100x9=", a.sum(0)),
      CASE("sums of a few columns", "2x2100x3", a.sum(1)),
      CASE("sums of integers", "3x2100<1000", a.sum(1)),
      CASE("softmax of rows", "3x2100", (a * 30).softmax(1)),
      CASE("softmax of short rows", "70x130", (a * 30).log_softmax(1)),
      CASE("softmax of long columns", "2x2100x9", a.softmax(1)),
      CASE("softmax of columns", "2x70x11", a.log_softmax(1)),
      CASE("softmax of NaN", "40x40", with_nans(a).softmax(1)),
      CASE("top k with ties", "3x2100", with_ties(a).topk(5).indices),
      CASE("top k with NaN", "2x130x9", with_nans(a).topk(4, {.dim = 1}).indices),
      CASE("bottom k with NaN", "9x40", with_nans(a * 1.2).topk(40, {.largest = false}).indices),
      CASE("a sort with ties", "3x1100", with_ties(a).sort().indices),
      CASE("a sort of columns with NaN", "2x67x5", with_nans(a * 1.2).sort({.dim = 1, .descending = true}).indices),
      CASE("a top k that sorts", "3x128", a.topk(50).values),
      CASE("a scatter with repeats", "5x9x30 5x20x30<9 5x20x30", a.clone().scatter_(1, b, c)),
      CASE("rows copied with repeats", "7x333 30<7 30x333", a.clone().index_copy_(0, b, c)),
      CASE("activations in packs", "8x1028 8x1028+",
           joined({gelu(a), gelu(a, {GeluApproximation::tanh}), silu(a), softplus(a), a.erf(), b.log1p(), b.rsqrt(),
                   binary_cross_entropy_with_logits(a, b), binary_cross_entropy(b / 3, b / 4)})),
      CASE("layer norm", "70x300 300 300", layer_norm(a, 300, b, c)),
      CASE("layer norm of long rows, with no weight", "2x2100 2100", layer_norm(a, 2100, {}, b)),
      CASE("layer norm of short rows, with no bias", "300x5 5", layer_norm(a, 5, b)),
      CASE("running sums in three passes", "2x4200", a.cumsum(1)),
      CASE("running sums of columns", "2x130x9", a.cumsum(1)),
      CASE("running sums of integers", "3x200<1000", a.cumsum(1)),
      CASE("a long range", "4500", a * arange(-7, 13493, 3, a.options())),
      CASE("argmin with NaN", "30x100", with_nans(a).argmin(1)),
      CASE("an embedding with repeats", "300<7 7x33", embedding(a, b)),
      CASE("a gather", "5x9x30 5x20x30<9", a.gather(1, b)),
      CASE("pooling", "2x3x9x8x11", max_pool3d(a, {.kernel_size = 3, .stride = 2, .padding = 1})),
      CASE("pooling NaN", "2x3x20x21", max_pool2d(with_nans(a), {.kernel_size = 3})),
      CASE("a product", "2x33x20 2x17x20", matmul(a, b.transpose(1, 2))),
      CASE("a product with a bias", "33x20 24x20 24", linear(a, b, c)),
      CASE("a row's product with a bias", "1x33 17x33 17", linear(a, b, c)),
      CASE("a convolution", "3x4x12x12 8x4x4x4 8", conv2d(a, b, c, {.stride = 2, .padding = 1})),
      CASE("batch norm", "3x5x710 5 5", batch_norm(a, {}, {}, b, c, {.training = true})),
      CASE("long channels in batch norm", "2x1x66000 1 1", batch_norm(a, {}, {}, b, c, {.training = true})),
      CASE("batch norm without dx", "3x5x710= 5 5", batch_norm(a, {}, {}, b, c, {.training = true})),
      CASE("batch norm without planes", "130x12 12 12", batch_norm(a, {}, {}, b, c, {.training = true})),
      CASE("an LSTM cell", "3x5 3x270 3x270 1080x5 1080x270", lstm_cell(a, b, c, d / 4, e / 16).first),
      CASE("a GRU cell", "30x5 30x29 87x5 87x29 87 87", gru_cell(a, b, c / 4, d / 4, e, f)),
  };
}

void check_table(Device device, bool cudnn) {
  for (const Case& row : cases()) {
    if (may_use_cudnn(row) == cudnn) check_case(device, row, row.order >= 2);
  }
  CHECK(ledger().library.descriptors == 0);
}

nn::Sequential small_network(const TensorOptions& options) {
  nn::Sequential net(nn::Conv2d(2, 3, 3, {.bias = false}), nn::BatchNorm2d(3), nn::Tanh(), nn::MaxPool2d(2),
                     nn::Flatten(), nn::Linear(12, 5, {.bias = false}), nn::BatchNorm1d(5));
  net.to(*options.dtype);
  fill_parameters(net);
  net.to(options.device);
  return net;
}

Results trained(nn::Layer& net, optim::Optimizer&& optimizer, const TensorOptions& options) {
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    cross_entropy(net(reals({12, 2, 6, 6}, step, options)), integers(12, step, 5, options.device)).backward();
    optimizer.step();
  }
  Results state = net.named_parameters();
  for (const auto& buffer : net.named_buffers()) state.push_back(buffer);
  return state;
}

void check_training(Device device) {
  const auto train = [](const TensorOptions& options) {
    nn::Sequential net = small_network(options);
    trained(net, optim::SGD(net.parameters(), {.lr = 0.01, .momentum = 0.9, .weight_decay = 0.1}), options);
    return trained(net, optim::Adam(net.parameters(), {.eps = 1e-3}), options);
  };
  check_against_cpu(device, train, cudnn_tolerance);
}

// Each sample holds its own number, so a piece or an index that lands elsewhere shows in that sample's mean.
void check_numbered_samples(std::int64_t batch, std::int64_t length) {
  const TensorOptions options = {DType::f32, tested_gpu()};
  const Tensor x = arange(batch, options).view({batch, 1, 1}) * ones(length, options);
  check_same({{"means", conv1d(x, full({1, 1, 1}, 2, options)).mean(2).flatten()}},
             {{"means", arange(batch, {DType::f32}) * 2}}, cudnn_tolerance);
}

}  // namespace

TEST_CASE("A GPU starts, and knows its memory", "[device][start]") {
  const cuda::MemoryInfo info = cuda::mem_get_info(tested_gpu());
  CHECK(info.free > 0);
  CHECK(info.free <= info.total);
}

// After a fault, a GPU fails every call of its process. So check.sh gives each tag [process-NAME] a process of its own.

TEST_CASE("Every case gives on a GPU what it gives on the CPU", "[device][process-table]") {
  check_table(tested_gpu(), false);
}

TEST_CASE("So does every case that may use cuDNN", "[device][process-cudnn]") { check_table(tested_gpu(), true); }

TEST_CASE("Large shapes give on a GPU what they give on the CPU", "[device][process-large]") {
  for (const Case& row : large_cases()) check_case(tested_gpu(), row, row.name().starts_with("batch norm"));
}

TEST_CASE("A product may be off alignment", "[device][process-unaligned-product]") {
  check_case(tested_gpu(), CASE("a product", "32x16 16x24", matmul(unaligned(a), unaligned(b))));
  check_case(tested_gpu(), CASE("with a bias", "32x16 24x16 24", linear(a, b, unaligned(c))));
}

TEST_CASE("A convolution may be off alignment", "[device][process-unaligned-convolution]") {
  check_case(tested_gpu(), CASE("conv2d", "2x4x8x8 8x4x2x2", conv2d(unaligned(a), unaligned(b))));
  check_case(tested_gpu(), CASE("conv_transpose2d", "2x4x8x8 4x8x2x2", conv_transpose2d(unaligned(a), unaligned(b))));
}

TEST_CASE("BatchNorm may be off alignment", "[device][process-unaligned-norm]") {
  check_case(tested_gpu(),
             CASE("batch_norm", "3x4x64 4 4",
                  batch_norm(unaligned(a), {}, {}, unaligned(b), unaligned(c), {.training = true})),
             true);
}

TEST_CASE("A batch may have more products than a grid has rows", "[device][process-long-batch]") {
  check_case(tested_gpu(), CASE("products", "66000x1x2= 66000x2x1=", matmul(a, b)));
}

TEST_CASE("The tolerance allows for cuDNN's algorithms, and for little more", "[emulated]") {
  const Rig rig;
  rig.gpu.traits.convolution_error = 5e-5;
  check_table(rig.device, true);
  check_training(rig.device);

  rig.gpu.traits.convolution_error = 2e-3;
  const auto convolve = [](Device device) {
    const Tensors in = make_inputs("2x4x8x8 8x4x2x2", DType::f32, device);
    return Results{{"y", conv2d(in[0], in[1])}};
  };
  CHECK(!difference(convolve(rig.device), convolve({}), cudnn_tolerance).empty());
}

TEST_CASE("No other case reaches cuDNN", "[emulated]") {
  const Rig rig;
  for (const Case& row : cases()) {
    if (may_use_cudnn(row)) continue;
    INFO(row.name());
    const auto record = rig.record_of([&] { row(make_inputs(row.inputs, DType::f32, rig.device)); });
    CHECK(record.algorithms_run.size() + record.norms == 0);
  }
}

TEST_CASE("Samples keep their places", "[device]") { check_numbered_samples(9, 1 << 10); }

// For check.sh, since it takes 16 GiB.
TEST_CASE("Samples keep their places past 2^31 elements", "[.][huge]") { check_numbered_samples(2049, 1 << 20); }

TEST_CASE("A seed gives a GPU the CPU's numbers", "[device]") {
  check_against_cpu(tested_gpu(), [](const TensorOptions& options) {
    manual_seed(5);
    return Results{{"rand", rand(2001, options)},
                   {"randn", randn(2001, options)},
                   {"dropout", dropout(ones(2001, options), 0.25)},
                   {"randperm", randperm(201, {.device = options.device})},
                   {"multinomial", arange(9, options).multinomial(50, true)},
                   {"randint", randint(-3, 90, 2001, {.device = options.device})}};
  });
}

TEST_CASE("Training on a GPU follows the CPU, with either way of choosing algorithms", "[device][process-training]") {
  for (const bool benchmark : {true, false}) {
    cuda::set_benchmark(benchmark);
    check_training(tested_gpu());
  }
}

TEST_CASE("DataParallel over two GPUs, or one named twice, follows the CPU", "[device][process-data-parallel]") {
  for (const Device second : {tested_gpu(1), tested_gpu(0)}) {
    const auto train = [&](const TensorOptions& options) {
      const Device other = options.device.type() == DeviceType::cpu ? Device("cpu:1") : second;
      nn::DataParallel net(small_network(options), {options.device, other});
      return trained(net, optim::SGD(net.parameters(), {.lr = 0.01}), options);
    };
    check_against_cpu(tested_gpu(), train, cudnn_tolerance);
  }
}

TEST_CASE("A copy between GPUs waits for its source, which is not reused before it is read", "[device]") {
  const TensorOptions sender = {.device = tested_gpu(0)};
  Tensor source = full(1000, 3, sender);
  const Tensor copy = source.to(tested_gpu(1));
  source = Tensor();
  CHECK(full(1000, 4, sender).sum().item() == 4000);
  CHECK(copy.sum().item() == 3000);
  CHECK(full(1000, 5, sender).to(tested_gpu(1)).sum().item() == 5000);
}

TEST_CASE("An upload is safe from later writes to its source, at any size", "[device]") {
  for (const std::int64_t count : {1, 999, 2'500'001}) {
    const Tensor source = arange(count, {DType::f32}), expected = source.clone();
    const Tensor copy = source.to(tested_gpu());
    source.zero_();
    CHECK(equal(copy.to("cpu"), expected));
  }
}

TEST_CASE("An index out of range is reported once, at the next read from any GPU", "[device]") {
  const Tensor table = ones({3, 2}, {.device = tested_gpu()});
  const Tensor indices = from_vector<int>({1, 7}, 2, {.device = tested_gpu()});
  const Tensor rows = embedding(indices, table).to(tested_gpu(1));
  CHECK(message_of([&] { rows.sum().item(); }) ==
        "[item] expected an index in [0, 3), got 7 in an earlier operation on a GPU");
  CHECK(rows.sum().item() == 2);
}

TEST_CASE("Asking a GPU for too much leaves it usable", "[device]") {
  const TensorOptions options = {.device = tested_gpu()};
  CHECK_THROWS_AS(empty(std::int64_t{1} << 40, options), OutOfMemory);
  CHECK(ones(5, options).sum().item() == 5);
}

TEST_CASE("Threads may share a GPU", "[device][process-threads]") {
  const auto work = [](Device device, int salt) {
    const Tensors in = make_inputs("2x2x9 3x2x3 7x4", DType::f64, device, salt);
    for (int i = 0; i < 20; ++i) matmul(conv1d(in[0], in[1]), in[2]).softmax(1).square().sum().backward();
    return Results{{"dx", in[0].grad()}, {"dw", in[1].grad()}};
  };
  const Device device = tested_gpu();
  Results results[3];
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) threads.emplace_back([&, i] { results[i] = work(device, i); });
  threads.clear();
  for (int i = 0; i < 3; ++i) check_same(results[i], work({}, i));
}

}  // namespace tally::test
