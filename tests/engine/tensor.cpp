#include <cmath>
#include <type_traits>

#include "engine/check.h"

static_assert(!std::is_assignable_v<Tensor, Tensor>, "x.grad() = g must not compile");

TEST_CASE("views share memory, and copies do not") {
  const Tensor x = arange(6).view({2, 3}), copy = x.clone(), moved = x.to(Device("cpu:1"));
  x.t()[1] += 10;
  CHECK(values(x) == Values{0, 11, 2, 3, 14, 5});
  CHECK(values(copy) == Values{0, 1, 2, 3, 4, 5});
  CHECK(values(moved) == values(copy));
  CHECK(x.to(DType::i64).is_same(x));
}

TEST_CASE("an in-place operand that overlaps its target is read before it is written") {
  const Tensor x = from_vector({1, 2, 3, 4}, {2, 2});
  x += x.t();
  CHECK(values(x) == Values{2, 5, 5, 8});
  x.view(4).narrow(0, 1, 3).copy_(x.data().view(4).narrow(0, 0, 3));
  CHECK(values(x) == Values{2, 2, 5, 5});
}

TEST_CASE("a temporary's buffer is reused, and a named or saved tensor's is not") {
  const Tensor x = ones(1000, {.requires_grad = true});
  const auto allocations = [](auto compute) {
    const std::int64_t before = memory_stats().allocation.allocated;
    compute();
    return memory_stats().allocation.allocated - before;
  };
  CHECK(allocations([&] { return ((x + 1) * 2 - 3).relu(); }) == 1);
  CHECK(allocations([&] { return (x + 1).log(); }) == 2);
  CHECK(values(x) == Values(1000, 1));
}

TEST_CASE("a seed fixes the random numbers, on any device and thread count") {
  const int threads = get_num_threads();
  manual_seed(3);
  const Tensor first = randn(100'000), second = randn(100'000);
  manual_seed(3);
  set_num_threads(threads + 1);
  CHECK(equal(randn(100'000, {.device = "cpu:1"}).to(Device()), first));
  set_num_threads(threads);
  CHECK_FALSE(equal(first, second));
  CHECK(std::abs(first.mean().item()) < 0.02);
  CHECK(std::abs(first.std().item() - 1) < 0.02);
  const Tensor dice = randint(1, 7, 1000);
  CHECK(Values{dice.min().item(), dice.max().item()} == Values{1, 6});
}

TEST_CASE("tensors print as PyTorch's do") {
  CHECK(to_string(arange(4).view({2, 2})) == "tensor([[0, 1],\n        [2, 3]])");
  CHECK(to_string(leaf({1.5, -2}) * 2) == "tensor([ 3., -4.], dtype=f64, grad_fn=mul)");
  CHECK(to_string(full({}, 0.25, {.device = "cpu:1", .requires_grad = true})) ==
        "tensor(0.2500, device=cpu:1, requires_grad=true)");
  CHECK(to_string(arange(2000)) == "tensor([   0,    1,    2, ..., 1997, 1998, 1999])");
  CHECK(to_string(zeros({0, 3})) == "tensor([], size=[0, 3])");
  CHECK(to_string(Tensor()) == "tensor(undefined)");
}

TEST_CASE("meta has shapes and a tally, and no values") {
  const Device meta("meta:2");
  const Tensor x = randn({1 << 16, 1 << 16}, {.device = meta, .requires_grad = true});
  const Tensor loss = matmul(x, x).relu().sum();
  loss.backward();
  CHECK(x.grad().sizes() == x.sizes());
  CHECK(live_bytes(meta) == (std::int64_t{32} << 30) + 4);
  CHECK(std::isnan(loss.item()));
  CHECK(x.argmax().item<int>() == 0);
  CHECK_ERROR(loss.to(Device()), "got one on meta");
}

static_assert(!std::is_reference_v<decltype(zeros(1).add_(1))>, "a reference to a temporary would dangle");

TEST_CASE("short spellings mean what they do in PyTorch") {
  const Tensor image = zeros({1, 12, 12});
  CHECK(max_pool2d(image, {3, 2}).sizes() == Dims{1, 4, 6});
  CHECK(nn::MaxPool2d({3, 2})(image).sizes()[-1] == 6);
  CHECK(full({}, 0.5).item<bool>());
  CHECK(from_vector(std::vector<bool>{true, false}, 2).dtype() == DType::boolean);
}
