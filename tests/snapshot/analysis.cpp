#include <deque>
#include <random>

#include "snapshot/traces.h"

namespace {

using Lines = std::vector<std::uint64_t>;
using detail::Block;

std::string line_among(const std::vector<Frame>& frames) {
  Program program;
  program.allocate(4, frames);
  const Judged judged = program.judged();
  return described(judged.peak.lines.at(0));
}

const Frame module_call = {"/site-packages/torch/nn/modules/module.py", "_call_impl", 3};

std::vector<Frame> layer_in(const Frame& forward) {
  return {{"/site-packages/torch/nn/modules/linear.py", "forward", 2},
          module_call,
          forward,
          module_call,
          {"train.py", "main", 5}};
}

// Weights, and then steps that each hold activations of a random size until the next.
Judged train(int steps, const std::function<void(Program&, int)>& also = {}, unsigned seed = 0) {
  Program program;
  std::mt19937 random(seed);
  for (int layer = 0; layer < 12; ++layer) program.allocate(4096, 1);
  Block* output = nullptr;
  for (int step = 0; step < steps; ++step) {
    Block* hidden = program.allocate(1000 * (1 + random() % 50), 2);
    program.free(std::exchange(output, program.allocate(hidden->requested, 3)));
    program.free(hidden);
    for (int layer = 0; step == 0 && layer < 12; ++layer) program.allocate(4096, 4);  // the optimizer's state
    if (also) also(program, step);
  }
  return program.judged();
}

}  // namespace

TEST_CASE("the user's line is found behind frames of PyTorch, packages and the interpreter", "[analysis]") {
  const Frame native = {"CUDACachingAllocator.cpp", "c10::cuda::malloc", 9},
              user = {"/home/torch/lib/train.py", "main", 5};
  for (const char* other : {"/venv/lib/python3.12/site-packages/torch/nn/functional.py", "??", "<frozen runpy>",
                            "/usr/lib/python3/dist-packages/einops/einops.py", "/usr/lib/python3.10/copy.py",
                            "C:\\venv\\Lib\\site-packages\\transformers\\utils.py", "C:\\Python311\\Lib\\copy.py",
                            "D:\\conda\\envs\\ml\\lib\\threading.py", "/src/pytorch/torch/_tensor.py",
                            "/tmp/torchinductor_me/ab/cabc.py", "/src/Python/ceval.c", "<eval_with_key>.0"}) {
    CHECK(line_among({native, {other, "f", 1}, user}) == "/home/torch/lib/train.py:5  main");
  }
  CHECK(line_among({native, {"C:\\work\\lib\\model.py", "f", 2}, user}) == "C:\\work\\lib\\model.py:2  f");
  CHECK(line_among({native, {"<ipython-input-3-ab>", "cell", 2}}) == "<ipython-input-3-ab>:2  cell");
  CHECK(line_among({native, {"/site-packages/server/run.py", "f", 2}}) == "/site-packages/server/run.py:2  f");
  CHECK(contains(line_among({native, {"??", "torch::autograd::Engine::thread_main", 0}}), "the backward pass"));
  CHECK(line_among({{"a\x1b[2J\xff.py", "f", 2}}) == "a [2J\xef\xbf\xbd.py:2  f");
}

TEST_CASE("the peak, the end and their lines are exact, even if the trace starts warm", "[analysis]") {
  Program program;
  Block* early = program.allocate(30 * mebibyte, 1);
  program.allocate(1000, 2);
  const bool warm = GENERATE(false, true);
  if (warm) program.events.clear();
  Block* late = program.allocate(40 * mebibyte, 3);
  program.free(early);
  program.free(late);
  const Judged judged = program.judged();
  const Usage& usage = judged.usage;
  CHECK(std::cmp_equal(usage.levels[0].requested, (warm ? 30 * mebibyte + 1000 : 0)));
  CHECK(std::cmp_equal(usage.levels[0].reserved, (warm ? 32 * mebibyte : 0)));
  CHECK(usage.peak.requested == 70 * mebibyte + 1000);
  CHECK(usage.peak.reserved == 72 * mebibyte);
  CHECK(described(judged.peak.lines.at(0)) == "train.py:3  main");
  CHECK(usage.live == 1000);
  CHECK(usage.cached == 72 * mebibyte - 1024);
  CHECK(usage.fragmented == 2 * mebibyte - 1024);
  CHECK(usage.largest_free_block == 40 * mebibyte);
}

TEST_CASE("a line grows if its surviving blocks keep being added", "[analysis]") {
  const int steps = GENERATE(5, 30, 1000);
  const Judged judged = train(steps, [](Program& program, int) { program.allocate(4, 9); });
  CHECK(std::ssize(judged.growth.steps) == steps);
  REQUIRE(judged.growing_lines() == Lines{9});
  CHECK(judged.growth.lines[0].bytes_per_step == 4);
  CHECK(judged.growth.lines[0].blocks == steps);
}

TEST_CASE("so does one block that is replaced by ever larger ones, and a leak that an exception frees", "[analysis]") {
  Block* all = nullptr;
  const auto concatenate = [&](Program& program, int step) {
    program.free(std::exchange(all, program.allocate(100 * (step + 1), 9)));
  };
  CHECK(train(20, concatenate).growing_lines() == Lines{9});

  const bool runs_out = GENERATE(false, true);
  std::vector<Block*> kept;
  const auto keep = [&](Program& program, int step) {
    kept.push_back(program.allocate(100, 9));
    if (step < 19) return;
    if (runs_out) program.events.push_back({Action::oom, 0, 0, 100});
    for (Block* block : kept) program.free(block);
  };
  CHECK(train(20, keep).growing_lines() == (runs_out ? Lines{9} : Lines{}));
}

TEST_CASE("a leak is to blame for running out of memory only if it is large enough", "[analysis]") {
  const std::size_t kept = GENERATE(4, 100'000);
  const Judged judged = train(20, [&](Program& program, int step) {
    program.allocate(kept, 9);
    if (step == 19) program.events.push_back({Action::oom, 0, 0, 2 * mebibyte});
  });
  CHECK(judged.growing_lines() == Lines{9});
  CHECK((judge(judged.device, judged.sites).blame == detail::Blame::leak) == (kept > 4));
}

TEST_CASE("set-up, random sizes and a bounded buffer are not growth", "[analysis]") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    const Judged judged = train(5 + static_cast<int>(seed % 30), {}, seed);
    CHECK_FALSE(judged.growth.steps.empty());
    CHECK(judged.growing_lines() == Lines{});
  }
  const std::size_t length = GENERATE(5, 100);
  std::deque<Block*> ring;
  const auto rotate = [&](Program& program, int step) {
    while (ring.size() <= length) ring.push_back(program.allocate(100, 9));
    program.free(ring.front());
    ring.pop_front();
    if (step == 0) program.events.clear();
  };
  CHECK(train(30, rotate).growing_lines() == Lines{});
}

TEST_CASE("too few steps are not judged, and layers are not steps", "[analysis]") {
  CHECK(train(3, [](Program& program, int) { program.allocate(4, 9); }).growth.steps.empty());

  const int passes = GENERATE(1, 4, 8);
  Program program;
  for (int layer = 0; layer < 24; ++layer) program.allocate(4096, {{"model.py", "__init__", 1}});
  for (int pass = 0; pass < passes; ++pass) {
    program.allocate(64, 1);
    for (std::uint64_t layer = 0; layer < 24; ++layer) {
      program.allocate(64, {{"model.py", "forward", 2},
                            {"/site-packages/torch/nn/modules/module.py", "_call_impl", 3},
                            {"model.py", "forward", 4},
                            {"??", "_PyEval_EvalFrameDefault", layer % 2},
                            {"train.py", "main", 5}});
    }
  }
  CHECK(program.judged().growth.steps.size() == (passes == 8 ? 8 : 0));
}

TEST_CASE("nor are the turns of a loop that is one line of a longer forward", "[analysis]") {
  Program program;
  program.allocate(64, {{"model.py", "forward", 3}, module_call, {"train.py", "main", 5}});
  for (int time = 0; time < 100; ++time) program.allocate(64, layer_in({"model.py", "forward", 4}));
  CHECK(program.judged().growth.steps.empty());
}

TEST_CASE("nor are the nodes of one backward pass", "[analysis]") {
  Program program;
  for (int layer = 0; layer < 24; ++layer) {
    program.allocate(64, {{"model.py", "backward", 2}});
    program.free(program.allocate(64, {{"??", "torch::autograd::Engine::thread_main", 0}}));
  }
  CHECK(program.judged().growth.steps.empty());
}

TEST_CASE("calls of a model with nothing between them are steps", "[analysis]") {
  const Frame forward =
      GENERATE(Frame{"/site-packages/torch/nn/modules/container.py", "forward", 4}, Frame{"model.py", "forward", 4});
  const bool keeps = GENERATE(false, true);
  Program program;
  for (int layer = 0; layer < 3; ++layer) program.allocate(4096, 1);
  for (int step = 0; step < 100; ++step) {
    if (step == 0) program.allocate(8 * mebibyte, layer_in(forward));  // cuBLAS's workspace
    for (int layer = 0; layer < 2; ++layer) program.free(program.allocate(512, layer_in(forward)));
    Block* output = program.allocate(40, layer_in(forward));
    if (!keeps) program.free(output);
  }
  const Growth growth = program.judged().growth;
  CHECK(growth.steps.size() == 100);
  REQUIRE(growth.lines.size() == (keeps ? 1 : 0));
  if (keeps) CHECK(growth.lines[0].bytes_per_step == 40);
}

TEST_CASE("a line that logs now and then does not mark the steps, but may be what grows", "[analysis]") {
  const int steps = GENERATE(500, 1000);
  Block* all = nullptr;
  const Judged judged = train(steps, [&](Program& program, int step) {
    program.free(std::exchange(all, program.allocate(100 * (step + 1), 9)));
    if (step % 100 == 0) program.free(program.allocate(4, 8));
  });
  CHECK(std::ssize(judged.growth.steps) == steps);
  REQUIRE(judged.growing_lines() == Lines{9});
  CHECK(judged.growth.lines[0].bytes_per_step == 100);

  const auto log = [](Program& program, int step) {
    if (step % 100 == 0) program.allocate(4, 8);
  };
  CHECK(train(steps, log).growing_lines() == Lines{8});
}

TEST_CASE("a hand-written loop over layers does not mark a few long steps", "[analysis]") {
  const Judged judged = train(11, [](Program& program, int) {
    std::vector<Block*> saved(24);
    for (Block*& block : saved) block = program.allocate(64, 9);
    for (Block* block : saved) program.free(block);
  });
  CHECK(judged.growth.steps.size() == 11);
}

TEST_CASE("a trace that lacks its frees is not judged", "[analysis]") {
  const bool reuses = GENERATE(false, true);
  Program program;
  std::vector<Block*> blocks;
  for (int step = 0; step < 20; ++step) {
    blocks.push_back(program.allocate(100, 1));
    if (reuses) program.free(std::exchange(blocks.back(), nullptr));
  }
  for (Block* block : blocks) program.free(block);
  const Judged whole = program.judged();
  CHECK(is_complete(whole.device, whole.lifetimes));
  std::erase_if(program.events, [](const Event& event) { return event.action != Action::alloc; });
  CHECK(program.judged().growth.steps.empty());
}

TEST_CASE("with no stacks, sizes tell the steps", "[analysis]") {
  Program program;
  for (int step = 0; step < 12; ++step) {
    for (const std::size_t bytes : {100, 200, 200}) program.free(program.allocate(bytes, std::vector<Frame>()));
    program.allocate(200, std::vector<Frame>());
  }
  const Growth growth = program.judged().growth;
  CHECK(growth.steps.size() == 12);
  CHECK(growth.lines.at(0).bytes_per_step == 200);
}
