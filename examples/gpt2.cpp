// Continues a list of token ids with GPT-2, taking the likeliest token each time, and checks that memory stays flat.
#include "gpt2.h"

#include <iostream>
#include <optional>
#include <sstream>

#include "command.h"

using namespace tally;

namespace {

constexpr const char* usage = "usage: example-gpt2 (WEIGHTS.safetensors | --small) [--leak] [TOKEN_ID...]";
constexpr std::int64_t new_tokens = 40;

std::vector<std::int64_t> read_prompt(std::vector<std::string> words, const examples::Gpt2Options& model) {
  if (words.empty()) words = {"464", "3139", "286", "4881", "318"};  // "The capital of France is"
  const std::int64_t longest = model.positions - (new_tokens - 1);   // the last new token is not fed back
  if (std::ssize(words) > longest) {
    throw examples::UsageError("expected a prompt of at most " + std::to_string(longest) + " tokens, got " +
                               std::to_string(words.size()));
  }
  std::vector<std::int64_t> ids;
  for (const std::string& word : words) {
    std::int64_t id = -1;
    std::istringstream(word) >> id;
    if (id < 0 || id >= model.vocabulary || std::to_string(id) != word) {
      throw examples::UsageError("expected a token id from 0 to " + std::to_string(model.vocabulary - 1) + ", got " +
                                 word);
    }
    ids.push_back(id);
  }
  return ids;
}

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

bool run(const examples::Arguments& arguments) {
  manual_seed(0);
  examples::Gpt2 model =
      arguments.flags.contains("--small")
          ? examples::Gpt2({.vocabulary = 5000, .positions = 128, .width = 16, .heads = 2, .layers = 2})
          : examples::load_gpt2(arguments.weights);
  return generate(model, read_prompt(arguments.rest, model.options), arguments.flags.contains("--leak"));
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run_command({argv + 1, argv + argc}, usage, {"--small", "--leak"}, run);
}
