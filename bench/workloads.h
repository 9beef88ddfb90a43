// The workloads, how a step of one is measured, and the machine's ceilings. peer.py has the same in PyTorch.
#pragma once

#include <tally/tally.h>

#include <cstdint>
#include <functional>
#include <span>

namespace bench {

struct Setting {
  tally::Device device = {};
  std::int64_t batch_scale = 1;  // multiplies the batch or, where there is none, the length
};

struct Job {
  std::function<double()> step;  // returns a number that it has read from the device, and so waited for
  // The least that a step needs: the arithmetic of its products, and the traffic of arrays too large to stay in L2.
  double flops = 0;
  double bytes = 0;
};

struct Workload {
  const char* name;
  Job (*prepare)(const Setting&);
};
std::span<const Workload> workloads();

struct Measurement {
  double ms_per_step;
  std::int64_t peak_bytes;
  double flops, bytes;
};
// The median of `steps` steps after three to warm up, and the peak of requested bytes since before the model was built.
// Given `again`, it measures a tenth of a second at a time, for as long as that says.
Measurement measure(const Workload& workload, const Setting& setting, int steps,
                    const std::function<bool(const Measurement&)>& again = {});

struct Ceilings {
  double flops_per_second, bytes_per_second;
};
// The best rates of a matrix product, and of a pass that reads and writes an array larger than the caches.
Ceilings measure_ceilings(tally::Device device);

}  // namespace bench
