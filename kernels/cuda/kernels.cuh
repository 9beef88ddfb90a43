// All of our own kernels. They are compiled as part of the file that defines the launchers of launch.h.
#pragma once

#include "tally/kernels/cuda/batch_norm.cuh"
#include "tally/kernels/cuda/fused.cuh"
#include "tally/kernels/cuda/indexed.cuh"
#include "tally/kernels/cuda/layer_norm.cuh"
#include "tally/kernels/cuda/map.cuh"
#include "tally/kernels/cuda/reduce.cuh"
#include "tally/kernels/cuda/scan.cuh"
#include "tally/kernels/cuda/stream.cuh"
