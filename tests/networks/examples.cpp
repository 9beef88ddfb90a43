// The models of examples/. scripts/compare_examples.py holds them against PyTorch, with the published weights.
#include "data/files.h"
#include "networks/saved_bytes.h"

namespace tally::test {
namespace {

const examples::Gpt2Options tiny_gpt2 = {.vocabulary = 20, .positions = 8, .width = 64, .heads = 1, .layers = 2};

// With and without checkpoints, from the same random numbers.
template <class Model>
void check_equal_gradients(Model& model, const Tensor& input) {
  std::vector<Tensors> gradients;
  for (const bool checkpointed : {false, true}) {
    model.checkpointed = checkpointed;
    model.zero_grad();
    manual_seed(1);
    model(input).square().mean().backward();
    gradients.emplace_back();
    for (const Tensor& parameter : model.parameters()) gradients.back().push_back(parameter.grad());
  }
  for (std::size_t i = 0; i < gradients[0].size(); ++i) {
    INFO(model.named_parameters()[i].first);
    CHECK(gradients[0][i].abs().max().item() > 0);
    CHECK(equal(gradients[0][i], gradients[1][i]));
  }
}

}  // namespace

TEST_CASE("The examples save no more for backward than PyTorch, and half of that with checkpoints", "[examples]") {
  // As scripts/compare_examples.py measures them with PyTorch 2.16.
  constexpr std::int64_t pytorch_gpt2 = 264'437'760, pytorch_resnet18 = 177'477'120;
  const SavedBytes gpt2 = saved_by_gpt2(), resnet18 = saved_by_resnet18();
  CHECK(gpt2.plain <= pytorch_gpt2);
  CHECK(resnet18.plain <= pytorch_resnet18);
  for (const SavedBytes& saved : {gpt2, resnet18}) {
    CHECK(saved.checkpointed > 0);
    CHECK(2 * saved.checkpointed <= saved.plain);
  }
}

TEST_CASE("Checkpoints change no gradient of the examples, in training", "[examples]") {
  manual_seed(0);
  examples::Gpt2 gpt2({.vocabulary = 20, .positions = 8, .width = 8, .heads = 2, .layers = 2});
  check_equal_gradients(gpt2, randint(0, 20, {2, 8}));
  examples::ResNet18 resnet(3, 2);
  check_equal_gradients(resnet, randn({4, 3, 33, 33}));
}

TEST_CASE("GPT-2 gives the same logits with a key-value cache", "[examples]") {
  manual_seed(0);
  examples::Gpt2 model({.vocabulary = 20, .positions = 8, .width = 8, .heads = 2, .layers = 2});
  model.eval();
  const NoGrad no_grad;
  const Tensor ids = randint(0, 20, {2, 7});
  examples::Gpt2::Caches caches = model.make_caches(2, 7);
  Tensors pieces;
  for (const Tensor& piece : ids.split(3, 1)) pieces.push_back(model(piece, &caches));
  CHECK(allclose(cat(pieces, 1), model(ids), {.atol = 1e-6}));
  CHECK_THROWS_AS(model(ids.slice(1, 0, 1), &caches), std::length_error);
}

TEST_CASE("GPT-2 loads weights in their published layout", "[examples]") {
  manual_seed(0);
  examples::Gpt2 model(tiny_gpt2);
  nn::StateDict published = {{"transformer.h.0.attn.bias", ones({1, 1, 8, 8})}};
  for (const auto& [name, tensor] : model.state_dict()) {
    published["transformer." + name] = name.find(".c_") != name.npos ? tensor.t() : tensor;
  }
  const ScratchFolder folder;
  const std::string path = folder.path() + "/model.safetensors";
  save_safetensors(published, path);

  examples::Gpt2 loaded = examples::load_gpt2(path);
  model.eval();
  loaded.eval();
  const Tensor ids = randint(0, 20, {1, 8});
  CHECK(equal(loaded(ids), model(ids)));

  save_safetensors(nn::Linear(2, 2).state_dict(), path);
  CHECK_THROWS_WITH(examples::load_gpt2(path), path + " does not hold the weights of a GPT-2");
  save_safetensors(examples::Gpt2({.vocabulary = 4, .positions = 4, .width = 2, .heads = 2, .layers = 1}).state_dict(),
                   path);
  CHECK_THROWS_WITH(examples::load_gpt2(path), path + ": expected a GPT-2 with heads of 64, got a width of 2");
}

}  // namespace tally::test
