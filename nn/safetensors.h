// Tensors in a file, in the safetensors format, which PyTorch reads and writes too.
#pragma once

#include <map>
#include <string>

#include "tally/nn/module.h"

namespace tally {

using SafetensorsMetadata = std::map<std::string, std::string>;

struct SafetensorsSaveOptions {
  SafetensorsMetadata metadata = {};
};

struct SafetensorsLoadOptions {
  Device device = {};
};

// The file appears whole or not at all, and an earlier one survives a failure.
void save_safetensors(const nn::StateDict& tensors, const std::string& path,
                      const SafetensorsSaveOptions& options = {});

// 16-bit floats are widened to f32, and narrow integers to i64. The file may be gzipped.
nn::StateDict load_safetensors(const std::string& path, const SafetensorsLoadOptions& options = {});
SafetensorsMetadata load_safetensors_metadata(const std::string& path);

}  // namespace tally
