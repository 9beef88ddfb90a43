// Programs for release 1 wrote for themselves what the library has since gained. Their own functions must still be the
// ones that are called, and so must the C library's.
#include <cmath>

#include "tally/catch.h"
#include "tally/tally.h"

namespace own_names {
using namespace tally;

// Each gives a number, which the library's never does.
int gelu(const Tensor&) { return 1; }
int dropout(const Tensor&, double) { return 2; }
int layer_norm(const Tensor&, const Dims&) { return 3; }
int softmax(const Tensor&, int) { return 4; }
int randn_like(const Tensor&) { return 5; }
int l1_loss(const Tensor&, const Tensor&) { return 6; }
int avg_pool2d(const Tensor&, int) { return 7; }
int max_pool2d(const Tensor&, int) { return 8; }
int log(const Tensor&) { return 9; }
int operator&(const Tensor&, const Tensor&) { return 10; }
int checkpoint(const std::function<Tensors(const Tensors&)>&, const Tensors&) { return 11; }

TEST_CASE("A program's own functions are preferred to the library's newer ones", "[names]") {
  const Tensor x = ones(2);
  CHECK(std::vector{gelu(x), dropout(x, 0.5), layer_norm(x, {2}), softmax(x, 0), randn_like(x), l1_loss(x, x),
                    avg_pool2d(x, 2), max_pool2d(x, 2), log(x + 1),
                    x & x} == std::vector{1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  CHECK(checkpoint([](const Tensors& in) { return in; }, {x}) == 11);
}

TEST_CASE("Plain numbers and lists mean what they did", "[names]") {
  const std::size_t count = 16;
  CHECK(exp(2.0) == std::exp(2.0));
  CHECK(sqrt(count) == 4);
  {
    using namespace std;
    static_assert(is_same_v<decltype(exp(2.0F)), float> && is_same_v<decltype(sqrt(2)), double>);
  }
  const Tensor x = ones({1, 4, 6});
  CHECK(x[0].sizes() == Dims{4, 6});
  CHECK(x[count - 16].sizes() == Dims{4, 6});
  CHECK(tally::max_pool2d(x, {2, 3}).sizes() == Dims{1, 2, 2});
  CHECK(tally::max_pool2d(x, {.kernel_size = {2, 3}}).sizes() == Dims{1, 2, 2});
  CHECK(max_pool1d(x, {2}).sizes() == Dims{1, 4, 3});
}

}  // namespace own_names

namespace tally::test {

TEST_CASE("Inside namespace tally, exp, log and sqrt still take plain numbers", "[names]") {
  CHECK(exp(2.0) == std::exp(2.0));
  CHECK(log(2) == std::log(2));
  CHECK(sqrt(std::int64_t{16}) == 4);
}

}  // namespace tally::test
