#include "tally/analysis/collect/advice.h"

#include "tally/analysis/report/lessons.h"
#include "tally/engine/autograd/saved_hooks.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

std::string advice_for(Fix fix, const Finding& finding) {
  const char* if_meant = "If it is meant to grow, set allowed_bytes_per_step.";
  const char* same_gradients =
      "No backward has used that history so far, so the gradients stay the same. "
      "If a later backward is meant to use it, this would stop learning: check more steps first.";
  switch (fix) {
    case Fix::detach_total: return text("detach() what is stored or added there, or use item(). {}", same_gradients);
    case Fix::detach_state: return text("detach() what is stored there, or update it under NoGrad. {}", same_gradients);
    case Fix::truncate_history:
      return "once the backward has run, reset what is stored there, or replace it by its detach(). "
             "That changes the gradients, which then stop at the step. "
             "Do not detach before the backward, or learning stops.";
    case Fix::zero_gradients:
      return "call zero_grad() every step, or take the gradient with grad(). "
             "That changes the gradients, which then no longer add up over the steps.";
    case Fix::store_number: return "store its item() there, or clear that container. Its backward has already run.";
    case Fix::record_no_graph:
      return "compute it under NoGrad, and store its item() or clear that container. "
             "No backward has used these graphs so far. If one will, keep them, and clear the container after it.";
    case Fix::clear_after_backward:
      return "clear that container after each backward. "
             "A backward uses what is stored there, so it must keep its graph until then. "
             "If it is only a log, store its item().";
    case Fix::bound_container: return text("clear or bound that container, or store plain numbers. {}", if_meant);
    case Fix::bound_tensor:
      return text("clear or bound the tensor stored there, which is larger every time. {}", if_meant);
    case Fix::remove_hook: return "register the hook once, outside the loop, or remove() it through its handle.";
    case Fix::clone_view:
    case Fix::detach_and_clone_view:
      return text(
          "clear or bound that container. If it is meant to grow, store its {}clone() there, which is only as "
          "large as the view, and set allowed_bytes_per_step.",
          fix == Fix::clone_view ? "" : "detach().");
    case Fix::detach_hook_capture:
      return "remove() the hook when it has run, or capture a detach() of the tensor there. The latter changes higher "
             "derivatives that go through the hook.";
    case Fix::detach_member:
      return "in a Function, use save_for_backward. Elsewhere, reset that member when you are done, or store a "
             "detach() "
             "there if no backward needs it.";
    case Fix::weaken_link: return "make that link a raw pointer, or reset it when you are done.";
    case Fix::own_reference: return "keep it in a Ref, or hand the raw pointer back to Ref::adopt.";
    case Fix::free_in_operation:
      return text("free what {} takes from the heap, or replace the library that it calls.", finding.operation);
    case Fix::search_own_heap:
      return "no stack was recorded for it. Look for a pointer to malloc, or check a step that allocates fewer blocks.";
    case Fix::free_in_function:
    case Fix::search_device:
    case Fix::unpin_holes:
    case Fix::trim_heap:
    case Fix::copy_shared:
    case Fix::pack_items:
    case Fix::close_files: break;
  }
  return "free what is allocated there, or clear or bound the container that grows. "
         "If it is meant to grow, raise foreign_floor.";
}

}  // namespace

Finding with_advice(Diagnosis diagnosis) {
  Finding& finding = diagnosis.finding;
  finding.fix = advice_for(diagnosis.fix, finding);
  if (diagnosis.closed_by == Packed::label) {
    finding.fix = "return a detach() of the tensor from that pack hook. Gradients of every order stay the same.";
  }
  finding.lesson = lesson_for(diagnosis.fix);
  if (finding.possible_cycle) {
    const std::string hook = finding.possible_cycle->line > 0 ? " at " + short_name(*finding.possible_cycle) : "";
    finding.fix = text(
        "if the hook{} captures what owns this tensor, as a shared_ptr may, this is a cycle: capture a "
        "weak_ptr, or remove() the hook. If not, {}",
        hook, finding.fix);
  }
  if (!diagnosis.possible_owner.empty()) {
    finding.fix += text(" If that place belongs to the {} that it holds, this is a cycle: see list_edges.",
                        diagnosis.possible_owner);
  }
  return std::move(finding);
}

}  // namespace tally::detail
