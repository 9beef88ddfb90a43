// Calls that C++ could resolve in more than one way.
#include "tally/catch.h"
#include "tally/tally.h"

namespace overloads {
using namespace tally;

TEST_CASE("exp, log and sqrt still take plain numbers", "[overloads]") {
  CHECK(exp(2.0) == std::exp(2.0));
  CHECK(log(2) == std::log(2));
  CHECK(sqrt(std::size_t{16}) == 4);
}

TEST_CASE("A number selects a row, and a number or a list is a pool's kernel size", "[overloads]") {
  const Tensor x = ones({1, 4, 6});
  const int two = 2;
  CHECK(x[0].sizes() == Dims{4, 6});
  CHECK(x[std::size_t{0}].sizes() == Dims{4, 6});
  CHECK(max_pool1d(x, {2}).sizes() == Dims{1, 4, 3});
  CHECK(max_pool2d(x, 2).sizes() == Dims{1, 2, 3});
  CHECK(max_pool2d(x, {2, 3}).sizes() == Dims{1, 2, 2});
  CHECK(max_pool2d(x, {two, x.size(2)}).sizes() == Dims{1, 2, 1});
  CHECK(max_pool2d(x, {.kernel_size = {2, 3}}).sizes() == Dims{1, 2, 2});
  CHECK(max_pool2d(x, {.kernel_size = 2, .stride = 1}).sizes() == Dims{1, 3, 5});
  CHECK(avg_pool2d(x, {2, 3}).sizes() == Dims{1, 2, 2});
  CHECK(avg_pool2d(x, {.kernel_size = {2, 3}}).sizes() == Dims{1, 2, 2});
}

}  // namespace overloads
