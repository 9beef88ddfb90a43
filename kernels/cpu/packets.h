// Eigen's SIMD types. Only simd.cpp and approximations.cpp include them, which keeps builds short.
#pragma once

// GCC 12 mistakes the deliberately undefined registers in its own AVX-512 headers for uninitialised variables.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wignored-attributes"
#endif

#include <Eigen/Core>

#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {

namespace ei = Eigen::internal;

template <class T>
using Packet = typename ei::packet_traits<T>::type;
static_assert(sizeof(Packet<float>) == vector_bytes && sizeof(Packet<double>) == vector_bytes);

}  // namespace tally::kernels::cpu
