// Each layer against PyTorch's. scripts/make_reference.py reads the rows, and its layer_results mirrors ours.
#include <functional>
#include <memory>

#include "ops/compare.h"
#include "support/formula.h"
#include "tally/catch.h"
#include "tally/tally.h"

namespace tally::test {
namespace {

struct Subject {
  template <class M>
  explicit Subject(M layer) : module(std::make_unique<M>(std::move(layer))) {}

  Tensors operator()(Tensors inputs) const {
    inputs.resize(3);
    if (auto* gru = dynamic_cast<nn::GRU*>(module.get())) {
      const auto [output, hidden] = (*gru)(inputs[0], inputs[1]);
      return {output, hidden};
    }
    if (auto* lstm = dynamic_cast<nn::LSTM*>(module.get())) {
      const auto [output, hidden, cell] = (*lstm)(inputs[0], inputs[1], inputs[2]);
      return {output, hidden, cell};
    }
    return {dynamic_cast<nn::Layer&>(*module)(inputs[0])};
  }

  std::unique_ptr<nn::Module> module;
};

struct LayerCase {
  std::string pytorch, inputs;
  Subject (*build)();
};

#define LAYER(pytorch, inputs, ...) (LayerCase{pytorch, inputs, [] { return Subject(__VA_ARGS__); }})

std::vector<LayerCase> layer_cases() {
  using namespace nn;
  return {
      LAYER("Linear(3, 4)", "2x3", Linear(3, 4)),
      LAYER("Linear(3, 4, bias=False)", "2x2x3", Linear(3, 4, {.bias = false})),
      LAYER("Embedding(5, 3)", "2x4<5", Embedding(5, 3)),
      LAYER("Conv1d(4, 6, 3, 2, 1, 2, 2)", "2x4x9",
            Conv1d(4, 6, 3, {.stride = 2, .padding = 1, .dilation = 2, .groups = 2})),
      LAYER("Conv2d(3, 4, (3, 2), padding=(1, 0))", "2x3x5x6", Conv2d(3, 4, {3, 2}, {.padding = {1, 0}})),
      LAYER("Conv2d(9, 17, 3, bias=False)", "3x9x8x21", Conv2d(9, 17, 3, {.bias = false})),
      LAYER("Conv3d(2, 3, (1, 2, 3), 2)", "2x2x3x4x5", Conv3d(2, 3, {1, 2, 3}, {.stride = 2})),
      LAYER("ConvTranspose1d(4, 6, 3, 2, 1, 1, 2)", "2x4x5",
            ConvTranspose1d(4, 6, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2})),
      LAYER("ConvTranspose2d(3, 2, (2, 3), bias=False, dilation=2)", "2x3x3x4",
            ConvTranspose2d(3, 2, {2, 3}, {.dilation = 2, .bias = false})),
      LAYER("ConvTranspose3d(3, 2, 4, 2, 1)", "1x3x2x3x9", ConvTranspose3d(3, 2, 4, {.stride = 2, .padding = 1})),
      LAYER("BatchNorm1d(3)", "6x3", BatchNorm1d(3)),
      LAYER("BatchNorm1d(3, eps=0.1, momentum=0.7)", "2x3x5", BatchNorm1d(3, {.eps = 0.1, .momentum = 0.7})),
      LAYER("BatchNorm2d(3)", "2x3x4x9+", BatchNorm2d(3)),
      LAYER("BatchNorm2d(3, affine=False)", "2x3x2x3", BatchNorm2d(3, {.affine = false})),
      LAYER("BatchNorm2d(3, track_running_stats=False)", "2x3x2x3", BatchNorm2d(3, {.track_running_stats = false})),
      LAYER("BatchNorm3d(2)", "1x2x2x3x4", BatchNorm3d(2)),
      LAYER("GRU(3, 4)", "5x2x3", GRU(3, 4)),
      LAYER("GRU(3, 4)", "1x1x3 1x1x4", GRU(3, 4)),
      LAYER("GRU(3, 4, 2)", "4x2x3 2x2x4", GRU(3, 4, {.num_layers = 2})),
      LAYER("GRU(3, 4, bias=False, batch_first=True)", "2x5x3 1x2x4", GRU(3, 4, {.bias = false, .batch_first = true})),
      LAYER("GRU(3, 4, bidirectional=True)", "5x3 2x4", GRU(3, 4, {.bidirectional = true})),
      LAYER("GRU(3, 2, 2, batch_first=True, bidirectional=True)", "2x3x3 4x2x2",
            GRU(3, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true})),
      LAYER("LSTM(3, 4)", "4x2x3", LSTM(3, 4)),
      LAYER("LSTM(3, 4, bias=False, bidirectional=True)", "3x3 2x4 2x4",
            LSTM(3, 4, {.bias = false, .bidirectional = true})),
      LAYER("LSTM(3, 2, 2, batch_first=True, bidirectional=True)", "2x3x3 4x2x2 4x2x2",
            LSTM(3, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true})),
      LAYER("LayerNorm(5)", "2x3x5", LayerNorm(5)),
      LAYER("LayerNorm((3, 4), 0.1, bias=False)", "2x3x4", LayerNorm({3, 4}, {.eps = 0.1, .bias = false})),
      LAYER("LayerNorm(4, elementwise_affine=False)", "3x4", LayerNorm(4, {.elementwise_affine = false})),
      LAYER("Dropout(0)", "3x4", Dropout(0)),
      LAYER("AvgPool1d(2)", "2x2x7", AvgPool1d(2)),
      LAYER("AvgPool2d(3, 2, 1)", "2x2x5x6", AvgPool2d({.kernel_size = 3, .stride = 2, .padding = 1})),
      LAYER("AvgPool3d((1, 2, 3))", "1x2x2x4x6", AvgPool3d({1, 2, 3})),
      LAYER("AdaptiveAvgPool1d(3)", "2x2x7", AdaptiveAvgPool1d(3)),
      LAYER("AdaptiveAvgPool2d((2, 3))", "2x2x5x4", AdaptiveAvgPool2d({2, 3})),
      LAYER("AdaptiveAvgPool3d(1)", "1x2x2x3x4", AdaptiveAvgPool3d(1)),
      LAYER("Upsample(scale_factor=2)", "1x2x2x3", Upsample({.scale_factor = 2})),
      LAYER("Upsample((3, 5), mode='bilinear')", "1x2x2x3",
            Upsample({.size = {3, 5}, .mode = InterpolateMode::bilinear})),
      LAYER("MaxPool1d(2)", "2x2x7", MaxPool1d(2)),
      LAYER("MaxPool2d(3, 2, 1)", "2x2x5x6", MaxPool2d({.kernel_size = 3, .stride = 2, .padding = 1})),
      LAYER("MaxPool3d(2)", "1x2x4x4x4", MaxPool3d(2)),
      LAYER("ReLU()", "3x4", ReLU()),
      LAYER("LeakyReLU()", "3x4", LeakyReLU()),
      LAYER("LeakyReLU(0.2)", "3x4", LeakyReLU(0.2)),
      LAYER("LeakyReLU(0.3)", "3x4", LeakyReLU({.negative_slope = 0.3})),
      LAYER("GELU()", "3x4", GELU()),
      LAYER("GELU('tanh')", "3x4", GELU({.approximate = GeluApproximation::tanh})),
      LAYER("SiLU()", "3x4", SiLU()),
      LAYER("Softplus()", "3x4", Softplus()),
      LAYER("Softplus(3, 1)", "3x4", Softplus({.beta = 3, .threshold = 1})),
      LAYER("Tanh()", "3x4", Tanh()),
      LAYER("Sigmoid()", "3x4", Sigmoid()),
      LAYER("Flatten()", "2x3x4", Flatten()),
      LAYER("Sequential(Linear(3, 4), ReLU(True), Sequential(Linear(4, 2), LeakyReLU(0.2, True)))", "2x3x3",
            Sequential(Linear(3, 4), ReLU({.inplace = true}), Sequential(Linear(4, 2), LeakyReLU({0.2, true})))),
      LAYER("Sequential(Conv2d(1, 2, 2, bias=False), BatchNorm2d(2), Tanh(), Flatten(), Linear(8, 3))", "3x1x3x3",
            Sequential(Conv2d(1, 2, 2, {.bias = false}), BatchNorm2d(2), Tanh(), Flatten(), Linear(8, 3))),
  };
}

// Two calls in training, the second differentiated twice; then the buffers, and a call in eval mode.
Results layer_results(const Subject& layer, const std::string& spec, DType dtype) {
  layer.module->train();
  layer(make_inputs(spec, dtype, {}, 10));

  const Tensors inputs = make_inputs(spec, dtype), outputs = layer(inputs);
  Results results, sources = layer.module->named_parameters();
  Tensor loss = zeros({}, {.dtype = dtype}), penalty = loss;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    results.emplace_back("output" + std::to_string(i), outputs[i].detach());
    loss = loss + weighted_sum(outputs[i].sin(), 100);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].requires_grad()) sources.emplace_back("input" + std::to_string(i), inputs[i]);
  }

  Tensors wanted;
  for (const auto& source : sources) wanted.push_back(source.second);
  const Tensors first = grad({loss}, wanted, {.create_graph = true});
  for (const Tensor& gradient : first) penalty = penalty + gradient.square().sum();
  const Tensors second = grad({penalty}, wanted);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    results.emplace_back("d " + sources[i].first, first[i].detach());
    results.emplace_back("dd " + sources[i].first, second[i]);
  }

  layer.module->eval();
  results.emplace_back("eval", layer(inputs)[0].detach());
  for (const auto& buffer : layer.module->named_buffers()) results.push_back(buffer);
  return results;
}

}  // namespace

TEST_CASE("Layers match PyTorch in value, in first and second gradient, and in their buffers", "[layers]") {
  for (const LayerCase& row : layer_cases()) {
    for (const DType dtype : {DType::f64, DType::f32}) {
      const std::string name = row.pytorch + " of " + row.inputs;
      CAPTURE(name, dtype);
      const Subject layer = row.build();
      layer.module->to(dtype);
      fill_parameters(*layer.module);
      CHECK(difference_from_reference(layer_results(layer, row.inputs, dtype), "layers", name, dtype) == "");
    }
  }
}

TEST_CASE("No layer grows, or leaves anything behind", "[layers]") {
  for (const LayerCase& row : layer_cases()) {
    INFO(row.pytorch);
    const Ledger before = ledger();
    {
      const Subject layer = row.build();
      CHECK_NO_GROWTH([&] { layer_results(layer, row.inputs, DType::f32); });
    }
    CHECK((ledger().kinds == before.kinds));
  }
}

}  // namespace tally::test
