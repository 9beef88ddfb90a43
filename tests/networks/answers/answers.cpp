// tallygrad's half of scripts/compare_examples.py.
#include <iostream>

#include "../saved_bytes.h"

using namespace tally;

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "expected two files of weights and a folder; run this through scripts/compare_examples.py\n";
    return 2;
  }
  const std::string folder = argv[3];
  const nn::StateDict inputs = load_safetensors(folder + "/inputs");
  const auto bytes = [](const test::SavedBytes& saved) {
    return from_vector(std::vector{saved.plain, saved.checkpointed}, {2});
  };
  nn::StateDict answers = {{"resnet18 saved", bytes(test::saved_by_resnet18())},
                           {"gpt2 saved", bytes(test::saved_by_gpt2())}};

  const NoGrad no_grad;
  examples::ResNet18 resnet;
  resnet.load_state_dict(load_safetensors(argv[1]));
  resnet.eval();
  answers["resnet18 logits"] = resnet(examples::standardised(inputs.at("images")));
  examples::Gpt2 gpt2 = examples::load_gpt2(argv[2]);
  gpt2.eval();
  answers["gpt2 logits"] = gpt2(inputs.at("ids"));
  save_safetensors(answers, folder + "/answers");
}
