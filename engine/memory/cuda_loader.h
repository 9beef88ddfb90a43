// Loading the CUDA module, on first use: linking cuBLAS would cost every process 149 ms and 212 MB.
#pragma once

#include "tally/engine/core/ledger.h"
#include "tally/engine/memory/device.h"
#include "tally/kernels/cuda/module.h"

namespace tally::detail {

// Throws one line that says why, if the device cannot be used.
kernels::cuda::OpenDevice open_gpu(Device device);

kernels::cuda::Settings& cuda_settings();

}  // namespace tally::detail
