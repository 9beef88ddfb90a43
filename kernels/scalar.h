// What the formulas shared by host and device stand on: their marker, and the step from a DType to a C++ type.
#pragma once

#include <string>

#include "tally/kernels/backend.h"

#ifdef __CUDACC__
#define TALLY_HOST_DEVICE __host__ __device__ inline
#define TALLY_DEVICE __device__ inline
#else
#define TALLY_HOST_DEVICE inline
#define TALLY_DEVICE inline
#endif

namespace tally::kernels {

// Calls `body` with a zero of the element type: dispatch(dtype, [&]<class T>(T) { ... }).
template <class Body>
void dispatch(DType dtype, Body&& body) {
#define TALLY_ROW(name, type) \
  case DType::name: return body(static_cast<type>(0));
  switch (dtype) { TALLY_DTYPES(TALLY_ROW) }
#undef TALLY_ROW
}

template <class Body>
void dispatch_number(DType dtype, Body&& body) {
  dispatch(dtype, [&]<class T>(T zero) {
    if constexpr (std::is_same_v<T, bool>) {
      throw Failure("expected numbers, got bool");
    } else {
      body(zero);
    }
  });
}

template <class Body>
void dispatch_real(DType dtype, Body&& body) {
  dispatch(dtype, [&]<class T>(T zero) {
    if constexpr (std::is_floating_point_v<T>) {
      body(zero);
    } else {
      throw Failure(std::string("expected f32 or f64, got ") + to_string(dtype));
    }
  });
}

// For a >= 0 and b > 0.
TALLY_HOST_DEVICE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
TALLY_HOST_DEVICE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

}  // namespace tally::kernels
