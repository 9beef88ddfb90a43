#pragma once

namespace bench {

// Registers the everyday operations with Google Benchmark.
void add_operations();

}  // namespace bench
