// Training loops that are mixed at random from ordinary practices, with at most one leak planted.
#pragma once

#include <tally/tally.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

using namespace tally;

// What one loop's parts share.
struct Training {
  static constexpr std::int64_t inputs = 6, width = 12;

  int between(int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); }
  // A length in steps, as a share of the run.
  int share(double low, double high) {
    return between(std::max(2, static_cast<int>(low * steps)), std::max(2, static_cast<int>(high * steps)));
  }
  bool epoch_ends() const { return step % epoch == 0; }

  std::mt19937 random;
  int steps = 0, epoch = 0;
  std::function<std::int64_t()> batch_size = {};
  nn::Linear first{inputs, width}, head{width, 1}, cell{width, width};
  int step = 0;  // counted from 1
};

// What a step has computed when its parts run. `loss` has been through its backward, and `seen` is its detach().
struct Batch {
  const Tensor &x, &hidden, &loss, &seen;
};

// A part is made before the loop, and then called in every step. A leak is called only in the steps where it strikes.
using Part = std::function<void(const Batch&)>;

struct Recipe {
  const char* name;  // a leak's line ends in "// @" and this
  Part (*make)(Training&);
  GrowthVerdict verdict = GrowthVerdict::flat;
};

const std::vector<Recipe>& practices();
const std::vector<Recipe>& leaks();
