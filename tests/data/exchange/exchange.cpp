// tallygrad's half of exchange.py: loads PyTorch's weights, answers with them, trains them, and saves the result.
#include <tally/tally.h>

#include <iostream>

using namespace tally;

namespace {

// One of each layer that has weights. Square ones too, where a transposed layout would still load.
struct EveryLayer : nn::Module {
  nn::Embedding words{11, 4};
  nn::GRU gru{4, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true}};
  nn::LSTM lstm{8, 8, {.batch_first = true}};
  nn::LayerNorm norm{8};
  nn::Sequential line{nn::Conv1d(6, 6, 1), nn::BatchNorm1d(6), nn::ConvTranspose1d(6, 6, 1)};
  nn::Sequential plane{nn::Conv2d(6, 4, 2, {.groups = 2}), nn::BatchNorm2d(4),
                       nn::ConvTranspose2d(4, 6, 2, {.groups = 2})};
  nn::Sequential volume{nn::Conv3d(6, 3, 2), nn::BatchNorm3d(3), nn::ConvTranspose3d(3, 1, 2), nn::Flatten()};
  nn::DataParallel<nn::Linear> out{nn::Linear(8, 8), {"cpu"}};

  Tensor operator()(const Tensor& tokens) {
    const Tensor features = line(norm(lstm(gru(words(tokens)).output).output));
    return out(volume(plane(features.reshape({-1, 6, 2, 4})).reshape({-1, 6, 2, 2, 2})));
  }
  void visit(nn::Visitor& visitor) override {
    visitor.module("words", words);
    visitor.module("gru", gru);
    visitor.module("lstm", lstm);
    visitor.module("norm", norm);
    visitor.module("line", line);
    visitor.module("plane", plane);
    visitor.module("volume", volume);
    visitor.module("out", out);
  }
};

void exchange(const std::string& folder) {
  const Tensor tokens = load_safetensors(folder + "/input").at("tokens");
  EveryLayer net;
  net.load_state_dict(load_safetensors(folder + "/theirs"));
  save_safetensors(net.state_dict(), folder + "/theirs-again", {load_safetensors_metadata(folder + "/theirs")});
  save_safetensors(load_safetensors(folder + "/narrow"), folder + "/widened");

  net.eval();
  const Tensor before = net(tokens);
  net.train();
  optim::SGD optimizer(net.parameters(), {.lr = 0.1});
  for (int step = 0; step < 5; ++step) {
    optimizer.zero_grad();
    net(tokens).square().mean().backward();
    optimizer.step();
  }
  net.eval();
  save_safetensors(net.state_dict(), folder + "/ours");
  save_safetensors({{"before", before}, {"after", net(tokens)}}, folder + "/answers");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "expected a folder; run this through exchange.py\n";
    return 2;
  }
  exchange(argv[1]);
}
