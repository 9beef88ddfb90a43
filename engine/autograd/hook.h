// Hooks on tensors and on modules.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "tally/engine/core/ref.h"

namespace tally {

class Tensor;

namespace detail {

// Something of the user's that the engine keeps, to call later.
class Callback : public Object {
 public:
  Callback() : Object(detail::EngineKind{ObjectKind::hook}) {}
  // The size of its callable, if that may own something.
  virtual std::size_t owning_bytes() const { return 0; }
};

class Hook : public Callback {
 public:
  // `value` is a gradient, or a module's output from `input`. Returns its replacement, or an undefined Tensor.
  virtual Tensor call(const Tensor& input, const Tensor& value) = 0;
  std::string describe() const override { return "Hook"; }
};

// A hook's place in a list, and in every copy of that list. Removing the hook empties it.
struct HookSlot {
  Ref<Hook> hook;
  std::size_t output;
};

}  // namespace detail

// It owns nothing: dropping it leaves the hook in place, and keeping it keeps nothing alive.
class HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(std::weak_ptr<detail::HookSlot> slot) : slot_(std::move(slot)) {}
  void remove() const;

 private:
  std::weak_ptr<detail::HookSlot> slot_;
};

namespace detail {

class HookList {
 public:
  HookHandle add(Ref<Hook> hook, std::size_t output = 0);
  // The hooks on one output, in order of registration. It is a copy, so that a hook may add or remove hooks.
  std::vector<Ref<Hook>> on(std::size_t output = 0) const;
  bool empty() const;
  void list_edges(EdgeVisitor& visit) const;

 private:
  Vector<std::shared_ptr<HookSlot>> slots_;
};

}  // namespace detail
}  // namespace tally
