// Random programs, and the faults that they have found.
#include <iostream>

#include "reliability/program.h"
#include "reliability/shared.h"

TEST_CASE("in random programs each gradient is right or refused, and nothing is left", "[programs]") {
  const std::int64_t count = amount(1000, 100'000);
  const auto before = all_that_lives();
  test::Coverage done;
  for (std::int64_t seed = 0, faults = 0; seed < count && faults < 5; ++seed) {
    const std::string fault = test::Program(seed, done).run();
    if (!fault.empty()) {
      ++faults;
      FAIL_CHECK("program " << seed << ":\n" << fault);
    }
    CAPTURE(seed);
    REQUIRE(all_that_lives() == before);
  }
  std::cout << count << " programs: " << done.operations << " operations and " << done.writes << " writes, with "
            << done.refused_operations << " more refused; " << done.passes << " backward passes, with "
            << done.refused_passes << " more refused; " << done.gradients << " first and " << done.higher_gradients
            << " higher gradients that were not zero\n";
  CHECK(done.gradients > 2 * count);
  CHECK(done.higher_gradients > count / 50);
  CHECK(done.writes > count / 4);
  CHECK(done.refused_passes > 0);
  CHECK(done.refused_passes < done.passes / 4);
}

TEST_CASE("under NoGrad, a Function that returns its input gives no history", "[programs]") {
  const Tensor x = leaf({1, 2});
  const NoGrad no_grad;
  CHECK_FALSE(apply<test::PassThrough>({x})[0].requires_grad());
  CHECK(x.requires_grad());
}

TEST_CASE("a Function that returns a constant input gives a view, so a write to it cannot go unseen", "[programs]") {
  CHECK_ERROR(apply<test::PassThrough>({ones(1)})[0].mul_(leaf({2})), "got a view");
}

TEST_CASE("an empty dimension gives every chunk, which a GRU of no width relies on", "[programs]") {
  const Tensor none = zeros({0, 0}, {.requires_grad = true});
  CHECK(none.chunk(3).size() == 3);
  CHECK(grad({gru_cell(none, none, none, none).sum()}, {none}, {.create_graph = true})[0].sizes() == Dims{0, 0});
}

TEST_CASE("an empty tensor repeats no element, so gradients may accumulate in an expanded one", "[programs]") {
  const Tensor none = zeros({0, 3}, {.requires_grad = true});
  for (int pass = 0; pass < 2; ++pass) none.sum().backward();
  CHECK(none.grad().sizes() == Dims{0, 3});
}

TEST_CASE("a fused operation's composed form is skipped when none of its inputs is wanted", "[programs]") {
  const Tensor x = leaf({1, 2}), bias = leaf({3, 4});
  CHECK(values(grad({layer_norm(x, 2, {}, bias).sum()}, {bias}, {.create_graph = true})[0]) == Values{1, 1});
}
