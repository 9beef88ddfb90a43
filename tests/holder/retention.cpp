// Leaks through checkpoints, saved-tensor hooks and forward pre-hooks. The fixed twins use them innocently.
#include <map>

#include "loops.h"

namespace {

Tensor same_tensor(const Tensor& tensor) { return tensor; }
Tensor detached(const Tensor& tensor) { return tensor.detach(); }

}  // namespace

LOOP(history_through_checkpoints, {Cause::history, "state"}) {
  Model model;
  Tensor hidden = zeros({1, 64});
  const auto cell = [&](const Tensor& state) { return model.next_state(state); };
  const auto two_cells = [&](const Tensor& state) { return checkpoint(cell, checkpoint(cell, state)); };
  return check_growth([&] {
    const Tensor next = checkpoint(two_cells, hidden);
    next.sum().backward({.retain_graph = true});
    hidden = unless_fixed(leaky, next);  // @state
  });
}

LOOP(checkpointed_graphs_kept, {Cause::kept_graphs, "outputs"}) {
  Model model;
  Tensors outputs;
  return check_growth([&] {
    const Tensor mask = rand({16, 64});
    const auto block = [&model, mask](const Tensor& x) { return (model.layer(x) * mask).tanh(); };
    outputs.push_back(checkpoint(block, model.activation()).sum());  // @outputs
    bound(leaky, outputs);
  });
}

// The list is emptied after the forward, and the second run fills it again.
LOOP(stored_by_the_second_run, {Cause::kept_graphs, "again"}) {
  Model model;
  Tensors features;
  const auto block = [&](const Tensor& x) {
    features.push_back(model.layer(x).tanh());  // @again
    return features.back();
  };
  return check_growth([&] {
    const Tensor loss = checkpoint(block, randn({16, 64})).sum();
    features.pop_back();
    loss.backward();
    bound(leaky, features);
  });
}

LOOP(offloaded_and_never_erased, {Cause::kept_tensors, "table"}) {
  Model model;
  std::map<int, Tensor> table;
  int next_key = 0;
  const auto pack = [&](const Tensor& tensor) {
    table[next_key] = tensor.to("cpu:1");  // @table
    return next_key++;
  };
  const SavedTensorsHooks hooks(pack, [&](int key) { return table.at(key).to("cpu"); });
  return check_growth([&] {
    model.train();
    bound(leaky, table);
  });
}

LOOP(packed_during_a_backward, {Cause::kept_tensors, "inside"}) {
  Model model;
  Tensors log;
  const auto pack = [&](const Tensor& tensor) {
    log.push_back(tensor.clone());  // @inside
    return tensor.detach();
  };
  return check_growth([&] {
    const Tensor loss = model.activation().square().sum();
    const SavedTensorsHooks hooks(pack, same_tensor);
    grad({loss}, {model.layer.weight}, {.create_graph = true});
    bound(leaky, log);
  });
}

LOOP(unpack_keeps_a_copy, {Cause::kept_tensors, "unpack"}) {
  Model model;
  Tensors fetched;
  const SavedTensorsHooks hooks(detached, [&](const Tensor& tensor) {
    fetched.push_back(tensor.clone());  // @unpack
    return fetched.back();
  });
  return check_growth([&] {
    model.train();
    bound(leaky, fetched);
  });
}

LOOP(history_of_packed_graphs, {Cause::history, "sum"}) {
  Model model;
  const Tensor total = zeros({});
  const SavedTensorsHooks hooks(detached, same_tensor);
  return check_growth([&] {
    total += unless_fixed(leaky, model.activation().square().mean());  // @sum
  });
}

LOOP(pre_hook_keeps_inputs, {Cause::kept_graphs, "inputs"}) {
  Model model;
  nn::Linear head(64, 1);
  Tensors inputs;
  head.register_forward_pre_hook([&](const Tensor& input) {
    inputs.push_back(input);  // @inputs
  });
  return check_growth([&] {
    head(model.activation());
    bound(leaky, inputs);
  });
}

LOOP(pre_hooks_pile_up, {Cause::kept_tensors, "register"}) {
  Model model;
  return check_growth([&] {
    const auto masked = [mask = ones(64)](const Tensor& input) { return input * mask; };
    const HookHandle handle = model.layer.register_forward_pre_hook(masked);  // @register
    model.train();
    if (!leaky) handle.remove();
  });
}
