// The sources of raw memory that need no GPU.
#pragma once

#include <cstdint>

#include "tally/kernels/backend.h"

namespace tally::detail {

// Segments straight from the kernel, which keeps tensor data out of the heap, whose growth is measured apart.
class MappedDriver final : public kernels::Driver {
 public:
  void* allocate(std::size_t bytes) override;
  void free(void* data, std::size_t bytes) noexcept override;
};

// Exact-size heap blocks, which sanitizers can guard.
class HeapDriver final : public kernels::Driver {
 public:
  void* allocate(std::size_t bytes) override;
  void free(void* data, std::size_t bytes) noexcept override;
};

// Addresses with no memory behind them.
class AddressDriver final : public kernels::Driver {
 public:
  void* allocate(std::size_t bytes) override;
  void free(void* /*data*/, std::size_t /*bytes*/) noexcept override {}

 private:
  std::uintptr_t next_ = std::uintptr_t{1} << 48;
};

}  // namespace tally::detail
