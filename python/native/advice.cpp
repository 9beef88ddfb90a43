#include "advice.h"

#include "tally/analysis/report/lessons.h"

namespace tally::python {
namespace {

using detail::Fix;

std::string advice_for(Fix fix, Cause cause) {
  const std::string if_meant =
      cause == Cause::kept_graphs ? "" : " If it is meant to grow, allow for that with --allowed-bytes-per-step.";
  const std::string same_gradients =
      " No backward has used that history so far, so the gradients stay the same. If a later backward is meant to use "
      "it, watch more steps first.";
  switch (fix) {
    case Fix::detach_total: return "store or add its .item() or .detach() there." + same_gradients;
    case Fix::detach_state:
      return "store its .detach() there, or update it under torch.no_grad(). "
             "For a weight that you train by hand, store .detach().requires_grad_()." +
             same_gradients;
    case Fix::truncate_history:
      return "once the backward has run, reset what is stored there, or replace it by its .detach(). "
             "That changes the gradients, which then stop at the step.";
    case Fix::zero_gradients:
      return "call zero_grad(set_to_none=True) every step, or take the gradient with torch.autograd.grad(). "
             "That changes the gradients, which then no longer add up over the steps.";
    case Fix::store_number:
    case Fix::clear_after_backward:
      return "if it is only a log, store the .item() of a number there. Of a larger tensor, store its .detach(), and "
             "keep only the last few. If a backward uses what is stored, keep it as it is, and clear the container "
             "after each backward.";
    case Fix::record_no_graph:
      return "compute it under torch.no_grad(), and store its .item() or clear that container. "
             "No backward has used these graphs so far. If one will, keep them, and clear the container after it.";
    case Fix::bound_container: return "clear or bound that container, or store less in it." + if_meant;
    case Fix::bound_tensor: return "clear or bound what is stored there, which is larger every time." + if_meant;
    case Fix::remove_hook: return "register the hook once, outside the loop, or call .remove() on its handle.";
    case Fix::clone_view:
    case Fix::detach_and_clone_view:
      return "store its .detach().clone() there, or an array's .copy(), which is only as large as the view. "
             "Then clear or bound that container." +
             if_meant;
    case Fix::detach_hook_capture:
      return "call .remove() on the hook's handle once it has run, or let it capture a .detach() of the tensor. "
             "The garbage collector cannot free this cycle.";
    case Fix::detach_member: return "use ctx.save_for_backward() there, and read ctx.saved_tensors in backward().";
    case Fix::weaken_link:
      return "set that link to None when you are done, or make it a weakref. "
             "Until then only the garbage collector frees these, and it does not know how large a tensor is.";
    case Fix::own_reference:
      return "find the extension or ctypes call that takes a reference to these objects, and give it back. If it is a "
             "library's, try another release.";
    case Fix::unpin_holes:
      return "store its .item() or .tolist() there, or copy it into one tensor that is made before the loop. "
             "Or start the job with MALLOC_MMAP_THRESHOLD_=131072, which gives large blocks back at once.";
    case Fix::trim_heap:
      return "start the job with MALLOC_MMAP_THRESHOLD_=131072, which gives large blocks back at once.";
    case Fix::copy_shared:
      return "store its .clone() there, which is ordinary memory. Until then the job ends in \"Too many open files\". "
             "Then clear or bound that container." +
             if_meant;
    case Fix::close_files: return "close each file or socket once it has been used, as a `with` block does.";
    case Fix::pack_items:
      return "pack it into one block that has no Python objects: a NumPy array of numbers or of fixed-width strings, a "
             "tensor, or an Arrow table. The workers then share one copy.";
    case Fix::free_in_operation:
    case Fix::free_in_function:
      return "free what that call allocates, or try another release of its library. If it is a cache, lower its bound, "
             "or watch more steps to see it level off." +
             if_meant;
    case Fix::search_device:
      return "an extension or a library keeps memory of the device's allocator that no Python object owns. To get its "
             "line, call torch.cuda.memory._record_memory_history(), and give the snapshot to `tallygrad snapshot`.";
    case Fix::search_own_heap: break;
  }
  return "a library or an extension keeps memory that no Python object owns, and no stack was found for it. It may "
         "have "
         "an allocator of its own. Watch more steps.";
}

}  // namespace

detail::Account account_of(detail::Verdict verdict, std::int64_t steps) {
  detail::Account account = {.steps = steps, .judgement = std::move(verdict.judgement), .balance = verdict.balance};
  for (auto& [diagnosis, is_certain] : verdict.charges) {
    diagnosis.finding.fix = advice_for(diagnosis.fix, diagnosis.finding.cause);
    diagnosis.finding.lesson = detail::lesson_for(diagnosis.fix);
    account.charges.push_back({std::move(diagnosis.finding), is_certain});
  }
  return account;
}

}  // namespace tally::python
