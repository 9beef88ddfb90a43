// The first run records its graph as usual, but each saved tensor is packed as a mere number: the first, the second...
// To unpack one, the function runs again and this time the tensors are collected. Backward only ever walks the first
// graph, so grad(), higher derivatives and captured parameters need nothing special.
#include "tally/nn/checkpoint.h"

#include "tally/engine/autograd/backward.h"
#include "tally/engine/autograd/saved.h"
#include "tally/engine/ops/random.h"

namespace tally::detail {
namespace {

constinit thread_local const KeptForCheckpoints* innermost_kept = nullptr;

struct Checkpoint final : Callback {
  void set_function(const std::function<Tensors(const Tensors&)>& original);
  Tensors arguments(Pass& pass) const;
  Vector<Saved> run_again(Pass& pass);
  void list_edges(EdgeVisitor& visit) const override {
    for (const Saved& input : inputs) {
      visit(input.memory(), "saved");
      visit(input.edge.node, "input");
    }
  }
  std::string describe() const override { return "Checkpoint"; }

  std::function<Tensors(const Tensors&)> function;
  std::shared_ptr<void> kept_alive = innermost_kept ? innermost_kept->owner : nullptr;
  Vector<Saved> inputs;  // the defined ones, whose slot is their position
  Vector<bool> requires_grad;
  Vector<Draw> draws;
  std::size_t saves = 0;
  // The function may itself call grad(), and so be run again before it has returned. That gradient may reach past the
  // inputs, so then, and only then, they keep their history.
  bool finished = false, takes_gradients = false;
};

void check_unchanged(const Saved& kept, const char* which) {
  if (kept.storage->version == kept.version) return;
  fail("checkpoint", "expected {} to stay as it was, got one ({}{}) modified in place. Work on a clone()", which,
       kept.dtype, kept.layout.sizes);
}

// As for a hook, the copy shows an observer which handles the function holds.
void Checkpoint::set_function(const std::function<Tensors(const Tensors&)>& original) {
  const auto end = [this](Observer* watcher) { watcher->hook_ends(this); };
  const std::unique_ptr<Observer, decltype(end)> watcher(observer(), end);
  if (watcher) watcher->hook_begins();
  function = original;
}

// Each has a node of its own, so that a hook which the function registers again stays off the first graph.
Tensors Checkpoint::arguments(Pass& pass) const {
  Tensors all(requires_grad.size());
  for (const Saved& input : inputs) {
    const Saved kept = unpacked(input, pass);
    check_unchanged(kept, "each input");
    Tensor& argument = all[kept.slot] = tensor_from(kept, kept.storage);
    impl(argument).edge = kept.edge;
    argument = kept.edge.node ? argument.view_as(argument) : argument.requires_grad_(requires_grad[kept.slot]);
    impl(argument).is_parameter = false;
  }
  return all;
}

Vector<Saved> Checkpoint::run_again(Pass& pass) {
  if (!finished) takes_gradients = true;
  const EnableGrad recording;
  const Tensors given = arguments(pass);
  Vector<Saved> values;
  const Packer collect([&](const Tensor& value) {
    values.emplace_back(0, impl(value));
    return nullptr;
  });
  const DrawLog replay(draws);
  const auto fresh = function;  // a function with a state must start from the same one each time
  fresh(given);
  if (finished ? values.size() != saves : values.size() < saves) {
    fail("checkpoint", "expected the function to save {} tensors again, got {}. It must compute the same both times",
         saves, values.size());
  }
  return values;
}

struct Dropped final : Packed {
  explicit Dropped(const Ref<Checkpoint>& owner) : checkpoint(owner), index(owner->saves++) {}
  Tensor unpack(Pass& pass) const override {
    const std::uint64_t key = checkpoint->serial();
    if (!pass.recomputed.contains(key)) pass.recomputed.emplace(key, checkpoint->run_again(pass));
    const Saved kept = std::move(pass.recomputed[key][index]);
    check_unchanged(kept, "each tensor that is saved for backward");
    return tensor_from(kept, kept.storage);
  }
  void list_edges(EdgeVisitor& visit) const override { visit(checkpoint, "checkpoint"); }
  std::string describe() const override { return "Tensor to recompute"; }

  Ref<Checkpoint> checkpoint;
  std::size_t index;
};

Tensors run_first(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs) {
  if (!function) fail("checkpoint", "expected a function, got an empty one");
  if (!is_grad_enabled()) return function(inputs);
  const Ref<Checkpoint> self = make<Checkpoint>();
  self->set_function(function);
  for (const Tensor& input : inputs) {
    if (input.defined()) {
      Saved& kept = self->inputs.emplace_back(std::ssize(self->requires_grad), impl(input));
      kept.edge = impl(input).edge;
      pack(kept, input);  // by any outer checkpoint or hook, which is how they nest
    }
    self->requires_grad.push_back(input.defined() && input.requires_grad());
  }
  const Packer drop([&](const Tensor& /*value*/) { return make<Dropped>(self); });
  const DrawLog record(&self->draws);
  Tensors outputs = function(inputs);
  self->finished = true;
  if (!self->takes_gradients) {
    for (Saved& kept : self->inputs) kept.edge = {};
  }
  return outputs;
}

}  // namespace

KeptForCheckpoints::KeptForCheckpoints(std::shared_ptr<void> kept)
    : owner(std::move(kept)), outer_(std::exchange(innermost_kept, this)) {}
KeptForCheckpoints::~KeptForCheckpoints() { innermost_kept = outer_; }

}  // namespace tally::detail

namespace tally {

Tensors checkpoint(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs) {
  return detail::run_first(function, inputs);
}

}  // namespace tally
