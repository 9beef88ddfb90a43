// Things that people really do in a loop, and that do not leak. Each cycle or filling is over well within the run.
#include <deque>
#include <list>
#include <map>

#include "mixed.h"

namespace {

Tensor sample(Training& t) { return randn({t.batch_size(), Training::inputs}); }

template <class Container>
Container filled_ring(Training& t) {
  Container ring;
  for (int slots = t.between(0, 1) ? t.share(0.05, 0.5) : t.share(1.1, 1.6); slots > 0; --slots)
    ring.push_back(sample(t));
  return ring;
}

Part replay_ring(Training& t) {
  return [&t, ring = filled_ring<Tensors>(t)](const Batch& b) mutable { ring[t.step % ring.size()] = b.x.clone(); };
}

Part reservoir(Training& t) {
  return [&t, ring = filled_ring<Tensors>(t)](const Batch& b) mutable { ring[t.random() % ring.size()] = b.x.clone(); };
}

Part replay_deque(Training& t) {
  return [ring = filled_ring<std::deque<Tensor>>(t), pops_first = t.between(0, 1) == 1](const Batch& b) mutable {
    if (pops_first) ring.pop_front();
    ring.push_back(b.x.detach());
    if (!pops_first) ring.pop_front();
  };
}

Part last_few(Training& t) {
  return [recent = std::deque<Tensor>(), most = t.share(0.02, 0.5), what = t.between(0, 2)](const Batch& b) mutable {
    recent.push_back(what == 0 ? b.seen : what == 1 ? b.loss : b.hidden.detach());
    if (std::ssize(recent) > most) recent.pop_front();
  };
}

Part queue_of_varying_length(Training& t) {
  return [&t, queue = std::deque<Tensor>()](const Batch& b) mutable {
    queue.push_back(b.hidden.detach());
    for (const int most = t.between(2, 9); std::ssize(queue) > most;) queue.pop_front();
  };
}

Part truncated_backpropagation(Training& t) {
  return
      [&t, state = zeros({1, Training::width}), sum = zeros({}), window = t.share(0.01, 0.4)](const Batch& b) mutable {
        state = (t.cell(state) + b.hidden.detach()[0]).tanh();
        sum = sum + state.sum();
        if (t.step % window != 0 && !t.epoch_ends()) return;
        sum.backward();
        state = state.detach();
        sum = zeros({});
      };
}

Part policy_gradient(Training& t) {
  const int longest = t.share(0.1, 0.35);
  return [&t, longest, log_probs = Tensors(), length = t.between(longest / 2, longest)](const Batch& /*b*/) mutable {
    log_probs.push_back(t.cell(randn({Training::width})).log_softmax(0)[0]);
    if (std::ssize(log_probs) < length) return;
    stack(log_probs).sum().backward();
    log_probs.clear();
    length = t.between(1, longest);
  };
}

Part epoch_list(Training& t) {
  return [&t, all = Tensors(), what = t.between(0, 1)](const Batch& b) mutable {
    all.push_back(what == 0 ? b.seen : b.hidden.detach());
    if (t.epoch_ends()) all.clear();
  };
}

Part epoch_cat(Training& t) {
  return [&t, all = zeros({0, Training::width})](const Batch& b) mutable {
    all = t.epoch_ends() ? zeros({0, Training::width}) : cat({all, b.hidden.detach()});
  };
}

Part sliding_window(Training& t) {
  return [window = zeros(0), most = t.share(0.05, 0.4)](const Batch& b) mutable {
    window = cat({window, b.seen.view({1})});
    if (window.size(0) > most) window = window.narrow(0, 1, most);
  };
}

Part epoch_of_host_values(Training& t) {
  return [&t, all = std::vector<std::vector<float>>()](const Batch& /*b*/) mutable {
    all.emplace_back(100);
    if (t.epoch_ends()) all.clear();
  };
}

Part host_batch(Training& t) {
  return [&t, values = std::vector<float>()](const Batch& /*b*/) mutable {
    values = std::vector<float>(t.between(100, 2000));
  };
}

Part validation(Training& t) {
  return [&t, outputs = Tensors()](const Batch& b) mutable {
    if (!t.epoch_ends()) return;
    const NoGrad no_grad;
    outputs.clear();
    for (int i = 0; i < 5; ++i) outputs.push_back(t.head(t.first(b.x)).mean());
  };
}

Part log_of_numbers(Training& t) {
  return [packed = std::vector<double>(), linked = std::list<double>(), how = t.between(0, 1)](const Batch& b) mutable {
    how == 0 ? packed.push_back(b.loss.item()) : linked.push_back(b.loss.item());
  };
}

Part best_copy(Training& t) {
  return [&t, best = Tensors()](const Batch& /*b*/) mutable {
    if (t.between(0, t.step / 2) > 1) return;  // ever more rarely
    best.clear();
    for (const Tensor& parameter : t.first.parameters()) best.push_back(parameter.detach().clone());
  };
}

Part buffer_appears(Training& t) {
  return [&t, buffer = Tensors(), host = std::vector<char>(), at = t.share(0.2, 0.9)](const Batch& /*b*/) mutable {
    if (t.step != at) return;
    for (int i = 0; i < 10; ++i) buffer.push_back(zeros(500));
    host.resize(100'000);
  };
}

Part buffer_fills_midway(Training& t) {
  return [&t, buffer = Tensors(), from = t.share(0.1, 0.4), count = t.share(0.05, 0.3)](const Batch& b) mutable {
    if (t.step >= from && std::ssize(buffer) < count) buffer.push_back(b.hidden.detach());
  };
}

Part cache_by_key(Training& t) {
  return [&t, cache = std::map<int, Tensor>(), keys = t.share(0.01, 0.05)](const Batch& /*b*/) mutable {
    Tensor& entry = cache[t.between(1, keys)];
    if (!entry.defined()) entry = zeros(20);
  };
}

Part moving_average(Training& /*t*/) {
  return [average = zeros(Training::width)](const Batch& b) mutable {
    const NoGrad no_grad;
    average = 0.9 * average + 0.1 * b.hidden.mean(0);
  };
}

Part last_outputs(Training& /*t*/) {
  return [loss = Tensor(), centred = Tensor(), mean = zeros(Training::width)](const Batch& b) mutable {
    loss = b.loss;
    centred = b.hidden.detach() - mean;
    mean = centred.mean(0);
  };
}

Part passing_hook(Training& t) {
  return [&t, handle = HookHandle()](const Batch& b) mutable {
    handle.remove();
    if (t.step < t.steps) handle = t.head.weight.register_hook([seen = b.seen](const Tensor& /*gradient*/) {});
  };
}

Part gradient_penalty(Training& t) {
  return [&t, period = t.between(1, 8)](const Batch& b) {
    if (t.step % period != 0) return;
    const Tensor x = b.x.detach().requires_grad_();
    grad({t.first(x).tanh().sum()}, {x}, {.create_graph = true})[0].square().sum().backward();
  };
}

}  // namespace

#define PRACTICE(name) \
  Recipe { #name, name }

const std::vector<Recipe>& practices() {
  static const std::vector all = {PRACTICE(replay_ring),
                                  PRACTICE(reservoir),
                                  PRACTICE(replay_deque),
                                  PRACTICE(last_few),
                                  PRACTICE(queue_of_varying_length),
                                  PRACTICE(truncated_backpropagation),
                                  PRACTICE(policy_gradient),
                                  PRACTICE(epoch_list),
                                  PRACTICE(epoch_cat),
                                  PRACTICE(sliding_window),
                                  PRACTICE(epoch_of_host_values),
                                  PRACTICE(host_batch),
                                  PRACTICE(validation),
                                  PRACTICE(log_of_numbers),
                                  PRACTICE(best_copy),
                                  PRACTICE(buffer_appears),
                                  PRACTICE(buffer_fills_midway),
                                  PRACTICE(cache_by_key),
                                  PRACTICE(moving_average),
                                  PRACTICE(last_outputs),
                                  PRACTICE(passing_hook),
                                  PRACTICE(gradient_penalty)};
  return all;
}
