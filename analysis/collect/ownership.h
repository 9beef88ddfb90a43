// Asking who holds what, outside any growth check.
#pragma once

#include <memory>
#include <string>

#include "tally/engine/tensor/tensor.h"

namespace tally {

namespace detail {
class Tracing;
}

// While one exists, each Ref that is stored records its line for the functions below. It slows every operation down.
class [[nodiscard]] TraceHolders {
 public:
  TraceHolders();
  ~TraceHolders();

 private:
  std::unique_ptr<detail::Tracing> tracing_;
};

// Each holder that keeps this tensor's memory alive, with its path: the tensor's own handles, views, graphs, hooks.
std::string why_alive(const Tensor& tensor);

// Every live object and reference, as Graphviz text.
std::string ownership_graph();

}  // namespace tally
