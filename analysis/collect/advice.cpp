#include "tally/analysis/collect/advice.h"

#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

std::string advice_for(Fix fix, const Finding& finding) {
  switch (fix) {
    case Fix::detach_history:
      return "detach() what is stored or added there, or use item() or NoGrad. Gradients then stop at the step.";
    case Fix::zero_gradients:
      return "call zero_grad() every step, or take the gradient with grad(), which accumulates nothing.";
    case Fix::store_without_graph: return "store its item() or detach() there, or compute it under NoGrad.";
    case Fix::bound_container: return "let go of the old ones that are stored there, or store plain numbers.";
    case Fix::bound_tensor: return "bound or clear the tensor stored there, which is larger every time.";
    case Fix::remove_hook: return "register the hook once, outside the loop, or remove() it through its handle.";
    case Fix::clone_view: return "store its clone() there, which is only as large as the view.";
    case Fix::detach_and_clone_view: return "store its detach().clone() there, which is only as large as the view.";
    case Fix::detach_hook_capture: return "capture a detach() of the tensor there, or remove the hook when it has run.";
    case Fix::detach_member: return "store a detach() of the tensor there or, in a Function, use save_for_backward.";
    case Fix::weaken_link: return "make that link a raw pointer, or reset it when you are done.";
    case Fix::own_reference: return "keep it in a Ref, or hand the raw pointer back to Ref::adopt.";
    case Fix::free_in_operation:
      return text("free what {} takes from the heap, or replace the library that it calls.", finding.operation);
    case Fix::search_own_heap: break;
  }
  return "look in your own code for a container that grows, or memory that is never freed.";
}

}  // namespace

Finding with_advice(Diagnosis diagnosis) {
  Finding& finding = diagnosis.finding;
  finding.fix = advice_for(diagnosis.fix, finding);
  if (!diagnosis.possible_owner.empty()) {
    finding.fix += text(" If that place belongs to the {} that it holds, this is a cycle: see list_edges.",
                        diagnosis.possible_owner);
  }
  return std::move(finding);
}

}  // namespace tally::detail
