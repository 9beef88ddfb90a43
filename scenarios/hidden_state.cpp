// PyTorch issue 13843: a Skip-Thought model carried its encoder's hidden state from step to step without detaching
// it, and its author silenced the resulting error with retain_graph.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <random>

#include "models.h"
#include "scenario.h"

namespace scenarios {
namespace {

// Deals out sentences, each with the one before and the one after it in its paragraph.
class Triples {
 public:
  explicit Triples(const Run& run) : device_(run.device), random_(run.seed) {
    const data::TextOptions options = {.vocabulary = vocabulary(run)};
    text = run.data.empty() ? data::generate_text(200, run.seed, options) : data::load_text(run.data, options);
    // Book corpora come with one sentence a line, and then the lines are the neighbours.
    if (std::ranges::all_of(text.paragraphs, [](const data::Paragraph& line) { return line.size() < 3; })) {
      data::Paragraph whole;
      for (data::Paragraph& line : text.paragraphs) std::ranges::move(line, std::back_inserter(whole));
      text.paragraphs.clear();
      text.paragraphs.push_back(std::move(whole));
    }
    for (const data::Paragraph& paragraph : text.paragraphs) {
      for (std::size_t i = 1; i + 1 < paragraph.size(); ++i) middles_.push_back(&paragraph[i]);
    }
    if (middles_.empty())
      throw Error("[hidden-state] " + text.source + ": expected three sentences or more, got fewer");
  }

  static std::int64_t vocabulary(const Run& run) { return run.size(5000, 500); }

  std::pair<Tensor, std::array<Tensor, 2>> next() {
    if (dealt_ % middles_.size() == 0) std::shuffle(middles_.begin(), middles_.end(), random_);
    const data::Sentence* middle = middles_[dealt_++ % middles_.size()];
    const auto column = [&](const data::Sentence& words) {
      return from_vector(words, {std::ssize(words), 1}, {.device = device_});
    };
    return {column(*middle), {column(middle[-1]), column(middle[1])}};
  }

  std::size_t size() const { return middles_.size(); }

  data::Text text;

 private:
  Device device_;
  std::mt19937_64 random_;
  std::vector<const data::Sentence*> middles_;
  std::size_t dealt_ = 0;
};

struct Practices {
  bool detach = false;
  bool retain_graph = false;
  bool optimizer_of_2018 = false;
};

class SkipThoughtTrainer {
 public:
  SkipThoughtTrainer(const Run& run, const Practices& practices)
      : practices_(practices),
        net_(Triples::vocabulary(run), run.size(128, 32), run.size(256, 64)),
        optimizer_(net_.parameters(), {.lr = 0.01}) {
    net_.to(run.device);
    net_.teacher_forcing = !run.free_running;
  }

  Tensor step(Triples& triples) {
    const auto [sentence, neighbours] = triples.next();
    optimizer_.zero_grad();
    const auto [loss, hidden] = net_(sentence, neighbours, encoder_hidden_);
    if (practices_.detach) {
      encoder_hidden_ = hidden.detach();
    } else {
      encoder_hidden_ = hidden;  // THE FAULT: it keeps this step's graph, which the next step's then joins
    }
    loss.backward({.retain_graph = practices_.retain_graph});

    if (practices_.optimizer_of_2018) {
      for (const Tensor& parameter : optimizer_.parameters()) {  // data() hides the write from the version check
        parameter.data() -= optimizer_.options.lr * parameter.grad();
      }
    } else {
      optimizer_.step();
    }
    return loss;
  }

 private:
  Practices practices_;
  SkipThought net_;
  optim::SGD optimizer_;
  Tensor encoder_hidden_;
};

// The errors that a user meets on the way to the leak.
void show_error(Run& run, Triples& triples, const char* attempt, const Practices& practices) {
  const TraceHolders with_lines;
  SkipThoughtTrainer trainer(run, practices);
  trainer.step(triples);
  try {
    trainer.step(triples);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    run.note(fmt::format("{}: {}", attempt, error.what()));
  }
}

void train_skip_thought(Run& run) {
  if (run.leaky) {
    Triples trial(run);
    show_error(run, trial, "without retain_graph", {});
    show_error(run, trial, "with it, and today's optimizer", {.retain_graph = true});
    run.note("with it, and the optimizer of 2018: no error, and it grows");
    manual_seed(run.seed);
  }
  Triples triples(run);
  run.note(fmt::format("data: {}, {} sentences with both neighbours", triples.text.source, triples.size()));
  SkipThoughtTrainer trainer(run, {.detach = !run.leaky, .retain_graph = run.leaky, .optimizer_of_2018 = true});
  while (run.next_step()) run.log(trainer.step(triples));
}

}  // namespace

extern const Scenario hidden_state = {.name = "hidden-state", .script = train_skip_thought, .reads = "text"};

}  // namespace scenarios
