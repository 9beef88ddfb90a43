// Holders that multiply.
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <thread>

#include "loops.h"

LOOP(logged_losses, {Cause::kept_graphs, "log"}) {
  Model model;
  Tensors losses;
  return check_growth([&] {
    const Tensor loss = model.train();
    losses.push_back(loss);  // @log
    bound(leaky, losses);
  });
}

LOOP(forward_only, {Cause::kept_graphs, "eval"}) {
  Model model;
  std::map<int, Tensor> outputs;
  int step = 0;
  return check_growth([&] {
    outputs[++step] = model.activation();  // @eval
    bound(leaky, outputs);
  });
}

struct Entry {
  std::string name;
  Tensor value;
};

LOOP(copied_structs, {Cause::kept_graphs, "entry"}) {
  Model model;
  std::vector<Entry> entries;
  return check_growth([&] {
    const Entry entry = {"loss", model.train()};
    entries.push_back(entry);  // @entry
    bound(leaky, entries);
  });
}

LOOP(deferred_lambdas, {Cause::kept_graphs, "defer"}) {
  Model model;
  std::list<std::function<double()>> later;
  return check_growth([&] {
    const Tensor loss = model.train();
    later.emplace_back([loss] { return loss.item(); });  // @defer
    bound(leaky, later);
  });
}

LOOP(erased_too_slowly, {Cause::kept_tensors, "push"}) {
  Tensors queue;
  return check_growth([&] {
    for (int i = 0; i < (leaky ? 3 : 1); ++i) queue.push_back(randn(8));  // @push
    queue.erase(queue.begin());
  });
}

LOOP(resized_and_sorted, {Cause::kept_tensors, "slot"}) {
  Tensors slots;
  return check_growth([&] {
    slots.resize(slots.size() + 1);
    slots.back() = randn({});  // @slot
    slots.shrink_to_fit();
    std::sort(slots.begin(), slots.end(), [](const Tensor& a, const Tensor& b) { return a.item() < b.item(); });
    bound(leaky, slots);
  });
}

LOOP(beside_a_full_ring, {Cause::kept_tensors, "beside"}) {
  std::deque<Tensor> ring(16, zeros(1));
  std::deque<Tensor> kept;
  return check_growth(
      [&] {
        ring.push_back(randn(1000));
        ring.pop_front();
        kept.push_back(randn(4));  // @beside
        bound(leaky, kept);
      },
      {.steps = 40, .warmup = 20});
}

LOOP(kept_on_some_steps, {Cause::kept_graphs, "fifth"}) {
  Model model;
  Tensors losses;
  int step = 0;
  return check_growth([&] {
    const Tensor loss = model.train();
    if (++step % 5 == 0) losses.push_back(loss);  // @fifth
    bound(leaky, losses);
  });
}

LOOP(kept_rarely_in_a_long_run, {Cause::kept_tensors, "rare"}) {
  Tensors kept;
  int step = 0;
  return check_growth(
      [&] {
        if (++step % 50 == 0) kept.push_back(zeros(1));  // @rare
        bound(leaky, kept);
      },
      {.steps = 400});
}

LOOP(kept_by_another_thread, {Cause::kept_graphs, "thread"}) {
  Model model;
  Tensors results;
  return check_growth([&] {
    std::thread([&] {
      results.push_back(model.activation());  // @thread
    }).join();
    bound(leaky, results);
  });
}

LOOP(kept_by_a_forward_hook, {Cause::kept_graphs, "spy"}) {
  Model model;
  Tensors seen;
  model.layer.register_forward_hook([&](const Tensor& /*input*/, const Tensor& output) {
    seen.push_back(output);  // @spy
  });
  return check_growth([&] {
    model.train();
    bound(leaky, seen);
  });
}

LOOP(kept_by_a_gradient_hook, {Cause::kept_tensors, "gradients"}) {
  Model model;
  Tensors seen;
  model.layer.weight.register_hook([&](const Tensor& gradient) {
    seen.push_back(gradient);  // @gradients
  });
  return check_growth([&] {
    model.train();
    bound(leaky, seen);
  });
}

LOOP(hooks_pile_up, {Cause::kept_tensors, "pile"}) {
  Model model;
  return check_growth([&] {
    const auto hook = [mask = ones({64, 64})](const Tensor& gradient) { return gradient * mask; };
    const HookHandle handle = model.layer.weight.register_hook(hook);  // @pile
    model.train();
    if (!leaky) handle.remove();
  });
}

struct Cons : Object {
  Tensor value;
  Ref<Cons> rest;
};

LOOP(list_of_counted_objects, {Cause::kept_tensors, "cons"}) {
  Ref<Cons> head;
  return check_growth([&] {
    Ref<Cons> cell = make<Cons>();
    cell->value = randn(10);
    if (leaky) cell->rest = head;  // @cons
    head = cell;
  });
}

LOOP(counted_objects_in_a_vector, {Cause::kept_tensors, "objects"}) {
  std::vector<Ref<Cons>> cells;
  return check_growth([&] {
    const Ref<Cons> cell = make<Cons>();
    cell->value = randn(10);
    cells.push_back(cell);  // @objects
    bound(leaky, cells);
  });
}

LOOP(one_row_kept, {Cause::pinned_view, "row"}) {
  Model model;
  Tensors rows;
  return check_growth([&] {
    rows.push_back(model.activation().detach()[0]);  // @row
    bound(leaky, rows);
  });
}

LOOP(one_element_of_data_kept, {Cause::pinned_view, "element"}) {
  std::list<Tensor> corners;
  return check_growth([&] {
    corners.push_front(randn({32, 32})[0][0].data());  // @element
    bound(leaky, corners);
  });
}

LOOP(concatenated_log, {Cause::kept_tensors, "swell"}) {
  Model model;
  Tensor log = zeros(0), last;
  return check_growth([&] {
    last = model.activation().detach();
    log = cat({leaky ? log : zeros(0), last[0]});  // @swell
  });
}

LOOP(archived_from_a_ring, {Cause::kept_tensors, "archive"}) {
  std::deque<Tensor> ring, archive;
  return check_growth([&] {
    ring.push_back(randn(10));
    if (ring.size() < 3) return;
    archive.push_back(std::move(ring.front()));  // @archive
    ring.pop_front();
    bound(leaky, archive);
  });
}

LOOP(unequal_logs_and_one_short_batch, {Cause::kept_tensors, "logs"}) {
  Model model;
  Tensors logs = {zeros(500), zeros(0)};
  Tensor last;
  int step = 0;
  return check_growth([&] {
    last = ++step == 17 ? model.activation() : model.activation() * 1;
    for (Tensor& log : logs) log = cat({log, zeros(leaky ? 10 : 0)});  // @logs
  });
}

LOOP(flushed_in_batches_beside_a_last_loss, {Cause::kept_tensors, "flush"}) {
  Model model;
  Tensors pending, all;
  Tensor last;
  return check_growth([&] {
    last = model.train();
    pending.push_back(last.detach());
    if (pending.size() < 4) return;
    all.insert(all.end(), pending.begin(), pending.end());  // @flush
    pending.clear();
    bound(leaky, all);
  });
}

LOOP(beside_a_busy_loader, {Cause::kept_tensors, "busy"}) {
  Tensors kept;
  const std::jthread loader([](const std::stop_token& stop) {
    while (!stop.stop_requested()) zeros(1);
  });
  return check_growth([&] {
    for (int i = 0; i < 10; ++i) kept.push_back(zeros(100));  // @busy
    bound(leaky, kept);
  });
}

struct Scored {
  int rank;
  Tensor value;
};

LOOP(sorted_structs, {Cause::kept_tensors, "scored"}) {
  std::vector<Scored> best;
  int step = 0;
  return check_growth([&] {
    best.push_back({++step * 37 % 101, randn(8)});  // @scored
    std::sort(best.begin(), best.end(), [](const Scored& a, const Scored& b) { return a.rank < b.rank; });
    bound(leaky, best);
  });
}

LOOP(unread_futures, {Cause::kept_tensors, "future"}) {
  std::vector<std::future<Tensor>> results;
  return check_growth([&] {
    results.push_back(std::async(std::launch::async, [] { return randn(8); }));  // @future
    results.back().wait();
    bound(leaky, results);
  });
}

struct Scaled : nn::Module {
  void visit(nn::Visitor& visitor) override { visitor.parameter("scale", scale); }
  Tensor scale = ones(64).requires_grad_();
};

LOOP(copies_of_the_best_model, {Cause::kept_tensors, "best-clone"}) {
  const Scaled model;
  std::vector<Scaled> best;
  return check_growth([&] {
    best.push_back(nn::clone(model));  // @best-clone
    bound(leaky, best);
  });
}
