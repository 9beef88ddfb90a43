// The leaks that are planted. The line to blame ends in a comment "@" and the leak's name.
#include <deque>
#include <list>
#include <map>
#include <memory>

#include "mixed.h"

namespace {

Part summed(Training& /*t*/) {
  return [total = zeros({})](const Batch& b) {
    total += b.loss;  // @summed
  };
}

Part averaged(Training& /*t*/) {
  return [average = zeros(Training::width)](const Batch& b) mutable {
    average = 0.9 * average + 0.1 * b.hidden.mean(0);  // @averaged
  };
}

Part carried_state(Training& t) {
  return [&t, state = zeros({1, Training::width})](const Batch& /*b*/) mutable {
    const Tensor next = t.cell(state).tanh();
    state = next;  // @carried_state
  };
}

Part gradient_graphs(Training& /*t*/) {
  return [weight = randn(Training::inputs, {.requires_grad = true})](const Batch& b) {
    (b.x * weight).tanh().sum().backward({.create_graph = true});  // @gradient_graphs
  };
}

Part losses(Training& /*t*/) {
  return [all = Tensors()](const Batch& b) mutable {
    all.push_back(b.loss);  // @losses
  };
}

Part detached_losses(Training& /*t*/) {
  return [all = Tensors()](const Batch& b) mutable {
    all.push_back(b.seen);  // @detached_losses
  };
}

Part inputs_by_step(Training& t) {
  return [&t, all = std::map<int, Tensor>()](const Batch& b) mutable {
    all[t.step] = b.x.clone();  // @inputs_by_step
  };
}

Part evaluations(Training& t) {
  return [&t, all = std::list<Tensor>()](const Batch& b) mutable {
    all.push_back(t.head(t.first(b.x).relu()));  // @evaluations
  };
}

Part uncleared_episode(Training& t) {
  return [&t, log_probs = Tensors()](const Batch& /*b*/) mutable {
    log_probs.push_back(t.cell(randn({Training::width})).log_softmax(0)[0]);  // @uncleared_episode
    log_probs.back().backward();
  };
}

Part rows(Training& /*t*/) {
  return [all = Tensors()](const Batch& b) mutable {
    all.push_back(b.hidden.detach()[0]);  // @rows
  };
}

Part slow_consumer(Training& /*t*/) {
  return [queue = std::deque<Tensor>()](const Batch& b) mutable {
    for (int i = 0; i < 3; ++i) queue.push_back(b.seen + i);  // @slow_consumer
    queue.pop_front();
  };
}

Part concatenated(Training& /*t*/) {
  return [all = zeros({0})](const Batch& b) mutable {
    all = cat({all, b.hidden.detach()[0]});  // @concatenated
  };
}

Part copied_into_larger(Training& /*t*/) {
  return [all = zeros({1})](const Batch& /*b*/) mutable {
    const Tensor larger = zeros({all.size(0) + 5});
    larger.narrow(0, 0, all.size(0)).copy_(all);
    all = larger;  // @copied_into_larger
  };
}

Part hooks(Training& /*t*/) {
  return [weight = zeros(1, {.requires_grad = true})](const Batch& b) {
    weight.register_hook([seen = b.seen](const Tensor& /*gradient*/) {});  // @hooks
  };
}

Part hook_cycle(Training& t) {
  return [&t](const Batch& b) {
    const Tensor y = t.first(b.x);
    y.register_hook([y](const Tensor& gradient) { return gradient * y; });  // @hook_cycle
  };
}

struct Context : Object {
  Tensor payload;
};

Part lost_context(Training& /*t*/) {
  // The raw pointers are taken back after the check, so that thousands of loops can share a process.
  struct Lost : std::vector<Context*> {
    ~Lost() {
      for (Context* each : *this) Ref<Context>::adopt(each);
    }
  };
  return [lost = std::make_shared<Lost>()](const Batch& b) {
    Ref<Context> context = make<Context>();
    context->payload = b.x;
    lost->push_back(context.release());  // @lost_context
  };
}

// However rarely they strike, these lose 1,000 bytes a step, which is well above the check's foreign_floor.
std::size_t bytes_since(int& last, const Training& t) {
  return std::size_t{1000} * std::min(t.step - std::exchange(last, t.step), t.epoch);
}

Part host_vector(Training& t) {
  return [&t, last = 0, all = std::vector<char>()](const Batch& /*b*/) mutable {
    all.insert(all.end(), bytes_since(last, t), 'x');  // @host_vector
  };
}

Part host_list(Training& t) {
  return [&t, last = 0, all = std::list<std::vector<char>>()](const Batch& /*b*/) mutable {
    all.emplace_back(bytes_since(last, t));  // @host_list
  };
}

Part epoch_total(Training& t) {
  return [&t, total = zeros({})](const Batch& b) mutable {
    total += b.loss;  // @epoch_total
    if (t.epoch_ends()) total = zeros({});
  };
}

Part epoch_of_graphs(Training& t) {
  return [&t, all = Tensors()](const Batch& b) mutable {
    all.push_back(t.head(b.hidden));  // @epoch_of_graphs
    if (t.epoch_ends()) all.clear();
  };
}

}  // namespace

#define GROWS(name) \
  Recipe { #name, name, GrowthVerdict::grows }
#define RAMPS(name) \
  Recipe { #name, name, GrowthVerdict::ramps }

const std::vector<Recipe>& leaks() {
  static const std::vector all = {GROWS(summed),
                                  GROWS(averaged),
                                  GROWS(carried_state),
                                  GROWS(gradient_graphs),
                                  GROWS(losses),
                                  GROWS(detached_losses),
                                  GROWS(inputs_by_step),
                                  GROWS(evaluations),
                                  GROWS(uncleared_episode),
                                  GROWS(rows),
                                  GROWS(slow_consumer),
                                  GROWS(concatenated),
                                  GROWS(copied_into_larger),
                                  GROWS(hooks),
                                  GROWS(hook_cycle),
                                  GROWS(lost_context),
                                  GROWS(host_vector),
                                  GROWS(host_list),
                                  RAMPS(epoch_total),
                                  RAMPS(epoch_of_graphs)};
  return all;
}
