// Operations that are large enough to be shared between threads.
#include <functional>

#include "ops/cases.h"
#include "ops/compare.h"
#include "tally/catch.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/tally.h"

namespace tally::test {
namespace {

struct LargeCase {
  const char* name;
  std::vector<Dims> sizes;
  Tensor (*function)(In, In, In, In, In, In);
};

std::vector<LargeCase> large_cases() {
  return {
      {"element-wise", {{301, 1001}, 1001}, OF_INPUTS((a * b).tanh() + a.exp())},
      {"sums", {{301, 1001}}, OF_INPUTS(joined({a.sum(), a.sum(0), a.sum(1)}))},
      {"softmax and topk", {{301, 1001}}, OF_INPUTS(joined({a.softmax(0), a.log_softmax(1), a.topk(3).values}))},
      {"a wide product", {{70, 300}, {300, 1700}}, OF_INPUTS(matmul(a, b))},
      {"a batch of products", {{13, 40, 50}, {13, 50, 60}}, OF_INPUTS(matmul(a, b))},
      {"one row at a time", {{3, 500}, {700, 500}}, OF_INPUTS(linear(a[0], b) + linear(a[1], b) + linear(a[2], b))},
      {"many small images", {{70, 9, 14, 14}, {32, 9, 3, 3}, 32}, OF_INPUTS(conv2d(a, b, c, {.padding = 1}))},
      {"Winograd", {{5, 48, 13, 18}, {70, 48, 3, 3}, 70}, OF_INPUTS(conv2d(a, b, c, {.padding = 1}))},
      {"a long dot product", {100'000, 100'000}, OF_INPUTS(matmul(a, b))},
      {"many channels", {{2, 100, 9, 9}, {110, 100, 3, 3}}, OF_INPUTS(conv2d(a, b, {}, {.stride = 2}))},
      {"a volume",
       {{1, 4, 12, 40, 40}, {4, 3, 4, 4, 4}},
       OF_INPUTS(conv_transpose3d(a, b, {}, {.stride = 2, .padding = 1}))},
      {"pooling", {{9, 31, 33, 35}}, OF_INPUTS(max_pool2d(a, {.kernel_size = 3, .stride = 2, .padding = 1}))},
      {"batch_norm", {{9, 31, 25, 25}, 31, 31}, OF_INPUTS(batch_norm(a, {}, {}, b, c, {.training = true}))},
      {"embedding", {{50, 700}}, OF_INPUTS(embedding(randint(0, 50, 500), a))},
  };
}

// The output and the gradients, from random inputs that are the same every time.
Results outcome(const LargeCase& row, DType dtype) {
  manual_seed(0);
  Tensors inputs;
  for (const Dims& sizes : row.sizes) inputs.push_back(randn(sizes, {.dtype = dtype, .requires_grad = true}));
  const Tensor output = Case{row.name, "", 0, row.function}(inputs);
  Results results = {{"output", output.detach()}};
  for (In gradient : grad({output}, inputs, {.grad_outputs = {randn(output.sizes(), output.options())}})) {
    results.emplace_back("gradient", gradient);
  }
  return results;
}

// Inside a job the helpers are taken, so the first part takes every piece that it may: the most uneven schedule.
void with_no_helpers(const std::function<void()>& action) {
  kernels::cpu::for_parts(2, 2, [&](int part, kernels::Index, kernels::Index) {
    if (part == 0) action();
  });
}

class Threads {
 public:
  explicit Threads(int count) { set_num_threads(count); }
  ~Threads() { set_num_threads(before_); }

 private:
  int before_ = kernels::cpu::thread_count();
};

}  // namespace

TEST_CASE("Results repeat bit for bit at a given thread count, whichever thread does the work", "[threads]") {
  for (const LargeCase& row : large_cases()) {
    for (const int count : {2, 3}) {
      CAPTURE(row.name, count);
      const Threads threads(count);
      const Results first = outcome(row, DType::f32), again = outcome(row, DType::f32);
      Results uneven;
      with_no_helpers([&] { uneven = outcome(row, DType::f32); });
      for (std::size_t i = 0; i < first.size(); ++i) {
        CHECK(equal(again[i].second, first[i].second));
        CHECK(equal(uneven.at(i).second, first[i].second));
      }
    }
  }
}

TEST_CASE("Results differ between thread counts only by rounding", "[threads]") {
  for (const LargeCase& row : large_cases()) {
    const auto at = [&](int count) {
      const Threads threads(count);
      return outcome(row, DType::f64);
    };
    CAPTURE(row.name);
    const Results alone = at(1);
    CHECK(difference(at(2), alone) == "");
    CHECK(difference(at(5), alone) == "");
  }
}

}  // namespace tally::test
