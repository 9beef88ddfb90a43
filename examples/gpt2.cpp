// Continues a list of token ids with GPT-2, taking the likeliest token each time, and checks that memory stays flat.
#include "gpt2.h"

#include <iostream>
#include <optional>
#include <sstream>

using namespace tally;

namespace {

constexpr const char* usage = "usage: example-gpt2 (WEIGHTS.safetensors | --small) [--leak] [TOKEN_ID...]\n";
constexpr std::int64_t new_tokens = 40;

bool generate(examples::Gpt2& model, const std::vector<std::int64_t>& prompt, bool leak) {
  model.eval();
  // The usual leak is to think that eval() does this too.
  std::optional<NoGrad> no_grad;
  if (!leak) no_grad.emplace();

  examples::Gpt2::Caches caches = model.make_caches(1, std::ssize(prompt) + new_tokens);
  Tensor ids = from_vector(prompt, {1, std::ssize(prompt)});
  GrowthMonitor monitor;
  std::cout << "tokens:";
  for (std::int64_t i = 0; i < new_tokens; ++i) {
    ids = model(ids, &caches).select(1, -1).argmax(1, {.keepdim = true});
    std::cout << ' ' << ids.item<std::int64_t>() << std::flush;
    monitor.step();
  }
  const GrowthReport report = monitor.report();
  std::cout << "\n\n" << report;
  return report.grows();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  bool leak = false, understood = argc > 1 && (arguments[0] == "--small" || !arguments[0].starts_with('-'));
  std::vector<std::int64_t> prompt;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    if (arguments[i] == "--leak") {
      leak = true;
    } else if (std::int64_t id = 0; std::istringstream(arguments[i]) >> id && std::to_string(id) == arguments[i]) {
      prompt.push_back(id);
    } else {
      understood = false;
    }
  }
  if (!understood) {
    std::cerr << usage;
    return 2;
  }
  if (prompt.empty()) prompt = {464, 3139, 286, 4881, 318};  // "The capital of France is"

  manual_seed(0);
  examples::Gpt2 model =
      arguments[0] == "--small"
          ? examples::Gpt2({.vocabulary = 5000, .positions = 128, .width = 16, .heads = 2, .layers = 2})
          : examples::load_gpt2(arguments[0]);
  return generate(model, prompt, leak) ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
