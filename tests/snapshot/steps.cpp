// Traces shaped like those of real PyTorch programs: what counts as a step, and what grows.
#include <deque>
#include <nlohmann/json.hpp>
#include <random>

#include "snapshot/traces.h"
#include "tally/analysis/snapshot/verdict_json.h"
#include "tally/analysis/snapshot/verdict_text.h"

namespace {

using Stack = std::vector<Frame>;
using LineList = std::vector<std::uint64_t>;

Stack operator+(Stack inner, const Stack& outer) {
  inner.insert(inner.end(), outer.begin(), outer.end());
  return inner;
}

Stack script(std::uint64_t line) { return {{"train.py", "<module>", line}}; }
Stack called(const Stack& caller) {
  return Stack{{"/site-packages/torch/nn/modules/module.py", "_call_impl", 3}} + caller;
}
Stack in_model(std::uint64_t line, const Stack& caller) {
  return Stack{{"model.py", "forward", line}} + called(caller);
}
Stack in_optimizer(const Stack& caller) {
  return Stack{{"/site-packages/torch/optim/optimizer.py", "wrapper", 5}} + caller;
}

constexpr std::size_t matrix = 64 << 10, activation = 3000;

// How a model's loop over its layers is written.
enum class Layers : std::uint8_t { modules, functions, in_a_function, compiled };

struct Training : Program {
  explicit Training(int layer_count, Layers kind = Layers::modules) : layers(layer_count), style(kind) {
    for (int i = 0; i < layers; ++i) allocate(matrix, {{"model.py", "__init__", 1}, script(1)[0]});
  }

  Stack layer(std::uint64_t line, const Stack& caller) const {
    if (style == Layers::modules) return in_model(line, in_model(20 + line, caller));
    if (style == Layers::functions) return in_model(line, caller);
    if (style == Layers::in_a_function) return Stack{{"model.py", "run", line}} + caller;
    return Stack{{"model.py", "torch_dynamo_resume_in_forward_at_9", line}} + called(caller);
  }

  // Without a graph, it keeps only its output.
  void forward(const Stack& caller, bool graph = true) {
    for (int i = 0; i < layers; ++i) {
      detail::Block* product = allocate(activation, layer(11, caller));
      detail::Block* output = allocate(activation, layer(12, caller));
      free(product, layer(12, caller));
      if (!graph) release(layer(12, caller));
      saved.push_back(output);
    }
  }
  void release(const Stack& where = {}) {
    for (detail::Block* block : std::exchange(saved, {})) free(block, where);
  }
  void backward(std::uint64_t loss_line = 4) {
    free(allocate(4, script(loss_line)));
    free(allocate(activation, Stack()));
    release();
  }
  void step() { optimizer_marks.push_back(std::ssize(events)); }
  void train() {
    forward(script(3));
    backward();
    step();
  }

  int layers;
  Layers style;
  std::vector<detail::Block*> saved;
};

}  // namespace

TEST_CASE("one forward call is never several steps, however its layers are written", "[analysis]") {
  const Layers style = GENERATE(Layers::modules, Layers::functions, Layers::in_a_function, Layers::compiled);
  const int layers = GENERATE(5, 24, 96);
  const bool graph = GENERATE(false, true), warm = GENERATE(false, true);
  CAPTURE(style, layers, graph, warm);
  Training run(layers, style);
  if (warm) run.events.clear();
  run.forward(script(3), graph);
  const Growth growth = run.judged().growth;
  CHECK(growth.steps.empty());
  if (warm) CHECK(growth.doubted.value().turns == layers);
}

TEST_CASE("nor is one whose layers have no weights", "[analysis]") {
  const bool first_line = GENERATE(false, true);
  Program program;
  if (first_line) program.allocate(matrix, in_model(3, script(9)));
  for (int layer = 0; layer < 30; ++layer) {
    if (first_line) program.free(program.allocate(matrix, in_model(4, script(9))));
    program.allocate(matrix, in_model(5, script(9)));
  }
  CHECK(program.judged().growth.steps.empty());
}

TEST_CASE("nor is one that was recorded without stacks, nor the making of its weights", "[analysis]") {
  const bool runs = GENERATE(false, true), warm = GENERATE(false, true);
  const std::size_t kept = GENERATE(activation, matrix);
  CAPTURE(runs, warm, kept);
  Program program;
  for (int layer = 0; layer < 24; ++layer) program.allocate(matrix, Stack());
  if (warm) program.events.clear();
  for (int third = 0; runs && third < 3 * 24; ++third) {
    program.free(program.allocate(100, Stack()));
    program.allocate(kept, Stack());
  }
  CHECK(program.judged().growth.steps.empty());
}

TEST_CASE("calls of a model are steps, also if they are fewer than its layers", "[analysis]") {
  const bool keeps = GENERATE(false, true);
  Training run(24, GENERATE(Layers::modules, Layers::functions));
  for (int call = 0; call < 8; ++call) {
    run.forward(script(3), false);
    detail::Block* output = run.allocate(40, in_model(30, script(3)));
    run.release(called(script(3)));  // as its forward returns
    if (!keeps) run.free(output, script(3));
  }
  const Judged judged = run.judged();
  CHECK(judged.growth.steps.size() == 8);
  CHECK(judged.growing_lines() == (keeps ? LineList{30} : LineList{}));
}

TEST_CASE("a free that carries the stack of its block does not end a call", "[analysis]") {
  Program program;
  std::vector<detail::Block*> inputs(20);
  for (detail::Block*& input : inputs) input = program.allocate(100, script(2));
  program.allocate(100, in_model(3, script(9)));
  for (detail::Block* input : inputs) {
    program.allocate(100, in_model(4, script(9)));
    program.free(input, script(2));
  }
  CHECK(program.judged().growth.steps.empty());
}

TEST_CASE("the optimizer's steps are counted, and not the batches that it accumulates", "[analysis]") {
  const int steps = GENERATE(1, 3, 6);
  const bool keeps = GENERATE(false, true), marked = GENERATE(false, true);
  CAPTURE(steps, keeps, marked);
  Training run(6);
  for (int step = 0; step < steps; ++step) {
    for (int batch = 0; batch < 8; ++batch) {
      run.forward(script(3));
      if (keeps) run.allocate(4, script(9));
      run.backward();
    }
    marked ? run.step() : run.free(run.allocate(matrix, in_optimizer(script(5))));
  }
  const Judged judged = run.judged();
  CHECK(judged.growing_lines() == (keeps ? LineList{9} : LineList{}));
  CHECK(judged.growth.by_optimizer == (steps == 6));
  // The batches can show a leak, but not that the optimizer's steps have none.
  const bool by_batch = keeps || (steps == 1 && !marked);
  CHECK(std::ssize(judged.growth.steps) == (steps == 6 ? 6 : by_batch ? 8 * steps : 0));
}

TEST_CASE("several optimizers make one step", "[analysis]") {
  const int steps = GENERATE(3, 10);
  Training run(6);
  for (int step = 0; step < steps; ++step) {
    for (const std::uint64_t loss_line : {4, 7}) {  // as a GAN has
      run.forward(script(loss_line - 1));
      run.backward(loss_line);
      for (int parameter = 0; parameter < 6; ++parameter) {  // each with an optimizer of its own, in a hook
        run.step();
        run.free(run.allocate(100, Stack()));
      }
    }
  }
  CHECK(run.judged().growth.steps.size() == (steps == 10 ? 10 : 0));
}

TEST_CASE("steps are found inside an optimizer's closure, and inside a constructor", "[analysis]") {
  const bool closure = GENERATE(false, true);
  const Stack outer = closure ? script(2) : Stack{{"train.py", "__init__", 2}} + script(1);
  Training run(6);
  for (int step = 0; step < 9; ++step) {
    run.forward(closure ? Stack{{"train.py", "closure", 3}} + in_optimizer(outer) : outer);
    run.release();
    run.free(run.allocate(matrix, in_optimizer(outer)));
  }
  const Growth growth = run.judged().growth;
  CHECK(growth.steps.size() == 9);
  CHECK(growth.by_optimizer);
}

TEST_CASE("a leak is seen though it is late or rare, or in a short loop after the training", "[analysis]") {
  const auto lines_if = [](const std::function<bool(int)>& leaks, int evaluations) {
    Training run(6);
    for (int step = 0; step < 100; ++step) {
      run.train();
      if (leaks(step)) run.allocate(100, script(9));
    }
    for (int batch = 0; batch < evaluations; ++batch) {
      run.forward(script(8), false);
      run.release(script(8));
      run.allocate(100, script(10));
    }
    return run.judged().growing_lines();
  };
  CHECK(lines_if([](int step) { return step >= 80; }, 0) == LineList{9});
  CHECK(lines_if([](int step) { return step % 25 == 20; }, 0) == LineList{9});
  CHECK(lines_if([](int step) { return step < 30; }, 0) == LineList{});
  CHECK(lines_if([](int) { return false; }, 10) == LineList{10});
}

TEST_CASE("a pile that is freed only when the loop ends is not flat, and one of each epoch is", "[analysis]") {
  const int epoch = GENERATE(10, 35);
  Training run(6);
  std::vector<detail::Block*> kept;
  for (int step = 1; step <= 35; ++step) {
    run.train();
    kept.push_back(run.allocate(100, script(9)));
    if (step % epoch > 0) continue;
    for (detail::Block* block : std::exchange(kept, {})) run.free(block);
  }
  const Judged judged = run.judged();
  const Verdict verdict = judge(judged.device, judged.sites);
  CHECK_FALSE(verdict.grows());
  CHECK(verdict.judged() == (epoch == 10));
  CHECK(verdict.growth.released.size() == (epoch == 10 ? 0 : 1));
}

TEST_CASE("a pile is not taken for freed because its line's other blocks are", "[analysis]") {
  Training run(1);
  for (int step = 0; step < 20; ++step) {
    run.forward(script(3));
    run.allocate(4, script(9));
    detail::Block* batch = run.allocate(matrix, script(9));
    run.backward();
    run.step();
    run.free(run.allocate(4, script(6)));  // the next step begins here
    run.free(batch);
  }
  CHECK(run.judged().growing_lines() == LineList{9});
}

TEST_CASE("a line that rose too few times to tell is neither accused nor called flat", "[analysis]") {
  const auto headline = [](int steps, const std::function<bool(int)>& strikes, bool keeps, bool swells = false) {
    Training run(6);
    detail::Block* held = nullptr;
    for (int step = 1; step <= steps; ++step) {
      run.train();
      if (!strikes(step)) continue;
      detail::Block* old = std::exchange(held, run.allocate(swells ? 100 * step : 100, script(9)));
      if (!keeps) run.free(old);
    }
    const Judged judged = run.judged();
    const Verdict verdict = judge(judged.device, judged.sites);
    for (const PeakLine& total : verdict.growth.rising) CHECK(total.origin.frames[0].place.line == 9);
    return headline_of(verdict);
  };
  const std::string unsure = "too few steps to judge growth";
  const auto validates = [](int step) { return step % 20 == 0; };
  for (const int steps : {40, 41, 55}) {
    CHECK(headline(steps, validates, true) == unsure);
    CHECK(headline(steps, validates, false) == "flat");
  }
  CHECK(headline(30, validates, true) == "flat");  // once is an allocation
  CHECK(headline(
            100, [](int step) { return step == 30 || step == 40; }, true) == "flat");

  const auto always = [](int) { return true; };
  CHECK(headline(10, always, false, true) == unsure);  // torch.cat
  CHECK(headline(10, always, false) == "flat");
}

TEST_CASE("a flat loop or device does not hide another that rose", "[analysis]") {
  const bool frees = GENERATE(false, true);
  const int training_steps = GENERATE(0, 20);
  CAPTURE(frees, training_steps);
  Training run(6), other(6);
  for (int step = 0; step < 20; ++step) other.train();
  for (int step = 0; step < training_steps; ++step) run.train();
  detail::Block* joined = run.allocate(100, script(10));
  for (int batch = 2; batch <= 11; ++batch) {
    run.forward(script(8), false);
    run.release(script(8));
    run.free(std::exchange(joined, run.allocate(100 * batch, script(10))));
  }
  if (frees) run.free(joined);
  const Judged flat = other.judged(), rose = run.judged();
  const std::vector verdicts = {judge(flat.device, flat.sites), judge(rose.device, rose.sites)};
  CHECK(headline_of(verdicts[0]) == "flat");
  CHECK((frees ? rose.growth.released : rose.growth.rising).size() == 1);
  CHECK(nlohmann::json::parse(verdict_json(verdicts, {}))["grows"].is_null());
}

TEST_CASE("a full buffer is flat whatever its sizes, and hides no leak", "[analysis]") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const bool varies = seed & 1, leaks = seed & 2, warm = seed & 4, at_random = seed & 8;
    const std::size_t length = 1 + random() % 60;
    const int steps = 5 + static_cast<int>(random() % 60);
    CAPTURE(seed, length, steps);
    Training run(1);
    const auto entry = [&](std::uint64_t line) {
      return run.allocate(1000 * (varies ? 1 + random() % 50 : 1), script(line));
    };
    std::deque<detail::Block*> buffer(length);
    for (detail::Block*& block : buffer) block = entry(2);
    if (warm) run.events.clear();
    for (int step = 0; step < steps; ++step) {
      if (leaks) run.allocate(4, script(9));
      buffer.push_back(entry(8));
      const auto dropped = buffer.begin() + static_cast<int>(at_random ? random() % length : 0);
      run.free(*dropped);
      buffer.erase(dropped);
      run.train();
    }
    CHECK(run.judged().growing_lines() == (leaks ? LineList{9} : LineList{}));
  }
}

TEST_CASE("a trace that begins in the middle of a leak shows it", "[analysis]") {
  const bool by_cat = GENERATE(false, true);
  const int every = GENERATE(1, 5);
  Program program;
  detail::Block* all = nullptr;
  for (int step = 1; step <= 200; ++step) {
    if (step == 160) program.events.clear();
    program.free(program.allocate(100, script(3)));
    if (step % every > 0) continue;
    detail::Block* block = program.allocate(by_cat ? matrix * step : matrix, script(9));
    if (by_cat) program.free(std::exchange(all, block));
  }
  CHECK(program.judged().growing_lines() == LineList{9});
}

TEST_CASE("the cache of a text that is being generated grows, and that of many texts does not", "[analysis]") {
  const int texts = GENERATE(1, 3, 8);
  Training run(6);
  std::vector<detail::Block*> cache(6);
  for (int text = 0; text < texts; ++text) {
    run.free(run.allocate(100, script(2)));
    for (detail::Block*& block : cache) run.free(std::exchange(block, nullptr));
    for (std::size_t token = 1; token <= 20; ++token) {
      run.forward(script(3), false);
      for (detail::Block*& block : cache)
        run.free(std::exchange(block, run.allocate(100 * token, in_model(40, script(3)))));
      run.release(script(3));
      run.free(run.allocate(8, script(4)));
    }
  }
  const Judged judged = run.judged();
  CHECK_FALSE(judged.growth.steps.empty());
  CHECK(judged.growing_lines() == (texts == 1 ? LineList{40} : LineList{}));
}

TEST_CASE("loading a model is no loop of steps", "[analysis]") {
  Program program;
  for (int weight = 0; weight < 200; ++weight)
    program.allocate(matrix,
                     Stack{{"/site-packages/transformers/modeling_utils.py", "from_pretrained", 7}} + script(2));
  CHECK(program.judged().growth.steps.empty());
}
