// Initialisation, clipping, and the layers whose results are random. tests/ops holds the rest against PyTorch.
#include <cmath>
#include <limits>

#include "data/files.h"

namespace tally::test {

TEST_CASE("Each initialiser gives PyTorch's spread, and records nothing", "[tools]") {
  using namespace nn::init;
  manual_seed(0);
  const Tensor w = empty({40, 10, 5, 5}, {.requires_grad = true});  // fans of 250 in and 1,000 out
  const auto check_spread = [&](const Tensor& filled, double deviation, bool bounded) {
    CHECK((filled.is_same(w) && w.is_leaf()));
    CHECK(std::abs(w.mean().item()) < 0.03 * deviation);
    CHECK(std::abs(w.std().item() / deviation - 1) < 0.03);
    CHECK((w.abs().max().item() < 1.7321 * deviation) == bounded);
  };
  check_spread(uniform_(w, -3, 3), std::sqrt(3), true);
  check_spread(normal_(w, 0, 0.02), 0.02, false);
  check_spread(xavier_uniform_(w), 0.04, true);
  check_spread(xavier_normal_(w, calculate_gain(Nonlinearity::tanh)), 0.04 * 5 / 3, false);
  check_spread(kaiming_uniform_(w), std::sqrt(2.0 / 250), true);
  check_spread(kaiming_uniform_(w, {.a = std::sqrt(5)}), std::sqrt(1.0 / 750), true);
  check_spread(kaiming_normal_(w, {.mode = FanMode::fan_out, .nonlinearity = Nonlinearity::relu}), std::sqrt(0.002),
               false);
  check_spread(kaiming_normal_(w, {.nonlinearity = Nonlinearity::linear}), std::sqrt(1.0 / 250), false);
  CHECK(equal(constant_(w, 2), full(w.sizes(), 2)));
  CHECK(equal(ones_(w), ones_like(w)));
  CHECK(equal(zeros_(w), zeros_like(w)));
  CHECK(kaiming_normal_(empty({3, 0})).numel() == 0);
  check_refused([] { xavier_normal_(empty(3)); }, {"[xavier_normal_]", "2 or more dimensions"});
  check_refused([&] { xavier_uniform_(w, -1); }, {"[xavier_uniform_]", "gain"});
}

TEST_CASE("Clipping treats all gradients as one vector", "[tools]") {
  const double infinity = std::numeric_limits<double>::infinity();
  const Tensor a = zeros(2, {.requires_grad = true}), unused = zeros(1, {.requires_grad = true});
  const Tensor b = zeros({}, {.dtype = DType::f64, .device = "cpu:1", .requires_grad = true});
  CHECK(nn::clip_grad_norm_({a, b}, 1).item() == 0);

  struct Row {
    double norm_type, max_norm, norm, scale;
  };
  for (const Row& row : {Row{2, 6.5, 13, 0.5}, Row{2, 20, 13, 1}, Row{1, 1.9, 19, 0.1}, Row{infinity, 3, 12, 0.25}}) {
    CAPTURE(row.norm_type, row.max_norm);
    a.set_grad(from_vector({3, -4}, {2}));
    b.set_grad(full({}, -12, b.options()));
    const Tensor norm = nn::clip_grad_norm_({a, unused, b}, row.max_norm, {.norm_type = row.norm_type});
    CHECK(std::abs(norm.item() - row.norm) < 1e-6);
    CHECK(allclose(a.grad(), from_vector({3, -4}, {2}) * row.scale));
    CHECK(allclose(b.grad(), full({}, -12 * row.scale, b.options())));
  }

  a.set_grad(full(2, infinity));
  check_refused([&] { nn::clip_grad_norm_({a}, 1, {.error_if_nonfinite = true}); }, {"finite norm, got inf"});
  check_refused([&] { nn::clip_grad_norm_({a}, -1); }, {"[clip_grad_norm_]", "max_norm"});
  check_refused([&] { nn::clip_grad_norm_({a}, 1, {.norm_type = 0}); }, {"[clip_grad_norm_]", "norm_type"});
}

TEST_CASE("Dropout acts in training only, and between the layers of an LSTM or a GRU", "[tools]") {
  manual_seed(0);
  nn::Dropout drop(0.75);
  const Tensor x = ones(4000), dropped = drop(x);
  CHECK(((dropped == 0) | (dropped == 4)).all().item() == 1);
  CHECK(std::abs(dropped.mean().item() - 1) < 0.1);
  drop.eval();
  CHECK(equal(drop(x), x));

  // With all dropped, the second layer hears nothing of the input.
  const Tensor a = randn({3, 2, 4}), b = randn({3, 2, 4});
  const auto check_between_layers = [&](auto one_layer, auto two_layers) {
    CHECK_FALSE(equal(one_layer(a).output, one_layer(b).output));
    CHECK(equal(two_layers(a).output, two_layers(b).output));
    two_layers.eval();
    CHECK_FALSE(equal(two_layers(a).output, two_layers(b).output));
  };
  check_between_layers(nn::LSTM(4, 4, {.dropout = 1}), nn::LSTM(4, 4, {.num_layers = 2, .dropout = 1}));
  check_between_layers(nn::GRU(4, 4, {.dropout = 1}), nn::GRU(4, 4, {.num_layers = 2, .dropout = 1}));
}

TEST_CASE("A recurrent layer runs its hooks around the whole sequence", "[tools]") {
  nn::LSTM lstm(2, 3);
  const Tensor x = randn({4, 2}), expected = -lstm(2 * x).output;
  lstm.register_forward_pre_hook([](const Tensor& input) { return 2 * input; });
  lstm.register_forward_hook([](const Tensor& /*input*/, const Tensor& output) { return -output; });
  CHECK(equal(lstm(x).output, expected));
}

TEST_CASE("LeakyReLU takes a bare slope, and braces still mean its options", "[tools]") {
  const auto slope = [](const nn::LeakyReLU& layer) { return layer.options.negative_slope; };
  CHECK(slope(nn::LeakyReLU(0.2)) == 0.2);
  CHECK(slope(nn::LeakyReLU({0.2, true})) == 0.2);
  CHECK(slope(nn::LeakyReLU({})) == 0.01);
  CHECK(slope(nn::LeakyReLU{{}}) == 0.01);
}

TEMPLATE_TEST_CASE("A pooling layer takes its kernel size in every spelling, and is a value", "[tools]", nn::MaxPool2d,
                   nn::AvgPool2d) {
  using Pool = TestType;
  const auto sizes = [](Pool pool) { return pool(zeros({1, 1, 6, 6})).sizes(); };
  for (const Pool& pool : {Pool({.kernel_size = 2}), Pool(2), Pool({2})}) CHECK(sizes(pool) == Dims{1, 1, 3, 3});
  for (const Pool& pool : {Pool({.kernel_size = {2, 3}}), Pool({2, 3}), Pool{2, 3}})
    CHECK(sizes(pool) == Dims{1, 1, 3, 2});

  Pool pool(2);
  pool = Pool({.kernel_size = 2, .stride = 1});
  pool.register_forward_hook([](const Tensor& /*input*/, const Tensor& output) { return output.flatten(); });
  CHECK(sizes(pool) == Dims{25});
  const Dims after_a_move = sizes(std::move(pool));
  CHECK(after_a_move == Dims{25});
}

TEST_CASE("A module is frozen, and thawed, as a whole", "[tools]") {
  nn::Sequential net(nn::Linear(2, 2), nn::BatchNorm1d(2), nn::Linear(2, 1));
  net.requires_grad_(false);
  net[1].requires_grad_();
  net(randn({4, 2})).sum().backward();
  for (const auto& [name, parameter] : net.named_parameters())
    CHECK(parameter.grad().defined() == name.starts_with("1."));
  for (const auto& [name, buffer] : net.named_buffers()) CHECK_FALSE(buffer.requires_grad());
}

TEST_CASE("A ModuleList names its modules by position", "[tools]") {
  nn::ModuleList<nn::Linear> list = {nn::Linear(2, 3, {.bias = false})};
  list.push_back(nn::Linear(3, 4));
  std::string names;
  for (const auto& [name, parameter] : list.named_parameters()) names += name + " ";
  CHECK(names == "0.weight 1.weight 1.bias ");
  list.eval();
  for (const nn::Linear& layer : list) CHECK_FALSE(layer.is_training());
  check_refused([&] { list[2]; }, {"[ModuleList] expected an index below 2, got 2"});
  check_refused([&] { list[-1]; }, {"[ModuleList] expected an index of 0 or more, got -1"});
}

TEST_CASE("Layers, optimizers and schedules refuse bad settings", "[tools]") {
  const Tensors p = {zeros(1, {.requires_grad = true})};
  optim::SGD sgd(p, {.dampening = -0.5});
  check_refused([] { return nn::Dropout(1.5); }, {"[Dropout] expected p from 0 to 1, got 1.5"});
  check_refused([] { return nn::LayerNorm({3, 0}); }, {"[LayerNorm]", "normalized_shape"});
  check_refused([] { return nn::LayerNorm(Dims()); }, {"[LayerNorm]", "normalized_shape"});
  check_refused([] { return nn::LSTM(2, 0); }, {"[LSTM]", "hidden_size"});
  check_refused([] { return nn::LSTM(2, 2, {.dropout = -1}); }, {"[LSTM]", "dropout"});
  check_refused([] { nn::LSTM(2, 3)(zeros({4, 1, 2}), {}, zeros({1, 3})); }, {"[LSTM]", "cell state", "[1, 1, 3]"});
  check_refused([&] { return optim::AdamW(p, {.beta2 = 1}); }, {"[AdamW] expected beta2 in [0, 1), got 1"});
  check_refused([&] { return optim::Adadelta(p, {.rho = 2}); }, {"[Adadelta]", "rho"});
  check_refused([&] { return optim::RMSprop(p, {.momentum = -1}); }, {"[RMSprop]", "momentum"});
  check_refused([&] { sgd.set_lr(std::nan("")); }, {"[SGD]", "lr"});
  check_refused([&] { return optim::StepLR(sgd, 0); }, {"[StepLR]", "step_size"});
  check_refused([&] { return optim::CosineAnnealingLR(sgd, 5, -1); }, {"[CosineAnnealingLR]", "eta_min"});
}

}  // namespace tally::test
