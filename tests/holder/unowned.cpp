// Leaks that no variable holds: cycles, lost references and the plain heap.
#include <functional>
#include <list>

#include "loops.h"

LOOP(hook_captures_its_tensor, {Cause::cycle, "capture"}) {
  Model model;
  return check_growth([&] {
    const Tensor y = model.activation(), held = unless_fixed(leaky, y);
    y.register_hook([held](const Tensor& g) { return g * held; });  // @capture
    y.sum().backward();
  });
}

LOOP(hook_behind_std_function, {Cause::cycle, "erased"}) {
  Model model;
  return check_growth([&] {
    const Tensor y = model.activation();
    std::function<Tensor(const Tensor&)> hook = [held = unless_fixed(leaky, y)](const Tensor& g) { return g * held; };
    y.register_hook(std::move(hook));  // @erased
  });
}

struct Remembering : Function {
  Remembering(bool keeps_output, bool in_a_list) : leaky(keeps_output), listed(in_a_list) {}
  Tensors forward(const Tensors& in) override {
    const Tensor out = in[0].exp(), kept = unless_fixed(leaky, out);
    if (listed) {
      all.push_back(kept);  // @listed
    } else {
      result = kept;  // @member
    }
    return {out};
  }
  Tensors backward(const Tensors& grads) override { return {grads[0] * (listed ? all[0] : result)}; }

  bool leaky, listed;
  Tensor result;
  Tensors all;
};

LOOP(function_keeps_its_output, {Cause::cycle, "member"}) {
  Model model;
  return check_growth([&] { apply<Remembering>({model.activation()}, leaky, false)[0].sum().backward(); });
}

LOOP(function_lists_its_output, {Cause::cycle, "listed"}) {
  Model model;
  return check_growth([&] { apply<Remembering>({model.activation()}, leaky, true); });
}

struct Episode : Object {
  Tensor scale = ones(64), result;
};

LOOP(checkpoint_captures_its_outputs_owner, {Cause::cycle, "result"}) {
  Model model;
  return check_growth([&] {
    const Ref<Episode> episode = make<Episode>();
    const Tensor y = checkpoint([episode](const Tensor& x) { return x * episode->scale; }, model.activation());
    episode->result = unless_fixed(leaky, y);  // @result
  });
}

LOOP(pack_keeps_an_output, {Cause::cycle, "pack"}) {
  Model model;
  const auto pack = [&](const Tensor& tensor) {
    if (!leaky) return tensor.detach();
    return tensor;  // @pack
  };
  return check_growth([&] {
    const SavedTensorsHooks hooks(pack, [](const Tensor& packed) { return packed; });
    model.train();
    model.activation();  // which no backward frees
  });
}

struct Family : Object {
  Ref<Family> parent, child;
  Tensor payload = zeros(100);
};

LOOP(parent_and_child, {Cause::cycle, "closing"}) {
  return check_growth([&] {
    const Ref<Family> parent = make<Family>();
    parent->child = make<Family>();
    if (leaky) parent->child->parent = parent;  // @closing
  });
}

LOOP(a_held_cycle_is_its_holders_fault, {Cause::kept_tensors, "held"}) {
  std::vector<Ref<Family>> kept;
  GrowthReport report = check_growth([&] {
    const Ref<Family> loner = make<Family>();
    if (leaky) loner->parent = loner;
    if (leaky) kept.push_back(loner);  // @held
  });
  for (const Ref<Family>& each : kept) each->parent.reset();
  return report;
}

LOOP(released_and_forgotten, {Cause::lost_reference, "release"}) {
  return check_growth([&] {
    Ref<Family> context = make<Family>();
    Family* raw = context.release();  // @release
    if (!leaky) Ref<Family>::adopt(raw);
  });
}

LOOP(one_reference_too_many, {Cause::lost_reference, "extra"}) {
  return check_growth([&] {
    const Ref<Family> context = make<Family>();
    if (leaky) (void)Ref<Family>(context).release();  // @extra
  });
}

// Stands for a library that keeps what it allocates.
struct Hoarding : Function {
  using Hoard = std::list<std::vector<char>>;
  Hoarding(Hoard* there, Hoard* back) : in_forward(there), in_backward(back) {}
  Tensors forward(const Tensors& in) override { return hoard(in_forward, in); }
  Tensors backward(const Tensors& grads) override { return hoard(in_backward, grads); }
  static Tensors hoard(Hoard* into, const Tensors& tensors) {
    if (into) into->emplace_back(4000);
    return {tensors[0] * 1};
  }
  Hoard *in_forward, *in_backward;
};

LOOP(heap_under_a_backward, {Cause::foreign, "backward"}) {
  Model model;
  Hoarding::Hoard hoard;
  return check_growth([&] {
    const Tensor y = apply<Hoarding>({model.activation()}, nullptr, leaky ? &hoard : nullptr)[0];  // @backward
    y.sum().backward();
  });
}

LOOP(heap_under_a_forward_beside_history, {Cause::foreign, "forward"}, {Cause::history, "total"}) {
  Model model;
  Hoarding::Hoard hoard;
  const Tensor total = zeros({});
  return check_growth([&] {
    const Tensor y = apply<Hoarding>({model.activation()}, leaky ? &hoard : nullptr, nullptr)[0];  // @forward
    total += unless_fixed(leaky, y.sum());                                                         // @total
  });
}

LOOP(heap_outside_any_operation, {Cause::foreign, "copy"}) {
  Model model;
  std::list<std::vector<float>> copies;
  return check_growth([&] {
    copies.push_back(model.activation().to_vector<float>());  // @copy
    bound(leaky, copies);
  });
}
