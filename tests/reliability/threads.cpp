// Threads that train at once. Results are checked in every build, and the `threads` preset also finds races.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <thread>

#include "reliability/repertoire.h"
#include "reliability/shared.h"
#include "reliability/trainings.h"
#include "support/formula.h"

namespace tally::test {
namespace {

constexpr int team = 4;

void in_parallel(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(team);
  for (int i = 0; i < team; ++i) threads.emplace_back(work, i);
}

Tensors after_training(const Training& training, Device device) {
  const Step step = training.start(device, 0.01);
  for (int i = 0; i < 10; ++i) step();
  return step();
}

}  // namespace

TEST_CASE("threads that train on the same devices get what one gets alone", "[threads]") {
  const auto before = all_that_lives();
  for (const Training& training : founding_trainings()) {
    CAPTURE(training.name);
    std::array<Tensors, team> results;
    in_parallel([&](int i) { results[i] = after_training(training, "cpu:2"); });
    const Tensors alone = after_training(training, "cpu:2");
    for (const Tensors& result : results) CHECK(all_equal(result, alone));
  }
  CHECK(all_that_lives() == before);
}

#ifndef __SANITIZE_THREAD__  // which forbids a forked child to start threads
TEST_CASE("a forked child computes and checks", "[threads]") {
  const Tensor x = rand({300, 300}), product = matmul(x, x);
  const auto is_right = [&] {
    Tensors kept;
    return !check_growth([&] { matmul(x, x); }).grows() &&
           check_growth([&] { kept.push_back(matmul(x, x)); }).grows() && equal(kept.back(), product);
  };
  REQUIRE(is_right());
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(is_right() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}
#endif

TEST_CASE("threads that share parameters sum their gradients, and one of them steps", "[threads]") {
  const auto trained = [](bool threaded) {
    nn::Sequential net = {nn::Linear(16, 16), nn::Tanh(), nn::Linear(16, 1)};
    net.to(DType::f64);
    fill_parameters(net);
    optim::SGD optimizer(net.parameters(), {.lr = 0.01, .momentum = 0.9});
    const auto share = [&](int i) {
      const HookHandle hook = net.parameters()[0].register_hook([](const Tensor& gradient) { return gradient * 1; });
      apply<PassThrough>({net(reals({1, 16}, i, {.dtype = DType::f64}))})[0].square().sum().backward();
      hook.remove();
    };
    const auto update = [&]() noexcept {
      optimizer.step();
      optimizer.zero_grad();
    };
    std::barrier meeting(threaded ? team : 1, update);
    const auto loop = [&](int first, int count) {
      for (int step = 0; step < 100; ++step) {
        for (int i = first; i < first + count; ++i) share(i);
        meeting.arrive_and_wait();
      }
    };
    threaded ? in_parallel([&](int i) { loop(i, 1); }) : loop(0, team);
    return net.parameters();
  };
  CHECK(std::ranges::equal(trained(true), trained(false),
                           [](const Tensor& a, const Tensor& b) { return allclose(a, b); }));
}

TEST_CASE("threads may go through one retained graph, and the last to let go frees it", "[threads]") {
  const auto before = all_that_lives();
  for (int round = 0; round < 50; ++round) {
    const Tensor x = leaf({1, 2});
    Tensors handles(team, apply<PassThrough>({x * x})[0]);
    handles[0].retain_grad();
    in_parallel([&](int i) {
      const Tensor loss = Tensor(std::move(handles[i])).sum();
      loss.backward({.retain_graph = true});
      grad({loss}, {x}, {.create_graph = true})[0].sum().backward({.retain_graph = true});
    });
    REQUIRE(values(x.grad()) == Values{team * (2 + 2), team * (4 + 2)});
  }
  CHECK(all_that_lives() == before);
}

TEST_CASE("one thread may read the tally, empty the cache and run out of memory while others train", "[threads]") {
  const Training& training = founding_trainings().back();
  const Tensors alone = after_training(training, "cpu:2");
  std::atomic<int> wrong = 0, refused = 0, busy = team - 1;
  set_memory_limit(0, "cpu:4");
  in_parallel([&](int i) {
    if (i > 0) {
      for (int round = 0; round < 10; ++round) wrong += !all_equal(after_training(training, "cpu:2"), alone);
      --busy;
      return;
    }
    do {
      empty_cache();
      const MemoryStats stats = memory_stats("cpu:2");
      wrong += stats.allocated_bytes.current > stats.reserved_bytes.current || ledger().objects() < 0;
      refused += contains(error_of([] { ones(1, {.device = "cpu:4"}); }), "out of memory");
    } while (busy > 0);
  });
  set_memory_limit({}, "cpu:4");
  CHECK(wrong == 0);
  CHECK(refused > 0);
}

}  // namespace tally::test
