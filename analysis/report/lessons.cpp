#include "tally/analysis/report/lessons.h"

#include <lesson_files.h>

#include "tally/engine/core/fail.h"

namespace tally::detail {

std::string_view lesson_text(std::string_view name) {
  const std::string heading = text("\n## {}\n\n", name);
  const std::size_t start = embedded::lessons_md.find(heading);
  if (start == std::string_view::npos)
    fail("lesson", "expected the heading \"## {}\" in docs/lessons.md, got none", name);
  const std::string_view rest = embedded::lessons_md.substr(start + heading.size());
  return rest.substr(0, rest.find("\n## "));
}

std::string lesson_summary(std::string_view name) {
  const std::string_view lesson = lesson_text(name);
  return std::string(lesson.substr(0, lesson.find('\n')));
}

const char* lesson_for(Fix fix) {
  switch (fix) {
    case Fix::detach_total: return "accumulated-loss";
    case Fix::detach_state: return "running-statistic";
    case Fix::truncate_history: return "hidden-state";
    case Fix::zero_gradients: return "create-graph";
    case Fix::store_number: return "logged-losses";
    case Fix::record_no_graph: return "eval-with-grad";
    case Fix::remove_hook: return "hook-pile-up";
    case Fix::clone_view:
    case Fix::detach_and_clone_view: return "pinned-view";
    case Fix::detach_hook_capture:
    case Fix::detach_member: return "context-cycle";
    case Fix::weaken_link: return "data-parallel";
    case Fix::own_reference: return "batchnorm-double-backward";
    case Fix::free_in_function:
    case Fix::free_in_operation: return "conv-backward";
    case Fix::clear_after_backward:
    case Fix::bound_container:
    case Fix::bound_tensor:
    case Fix::search_own_heap:
    case Fix::search_device:
    case Fix::unpin_holes:
    case Fix::trim_heap:
    case Fix::copy_shared:
    case Fix::pack_items:
    case Fix::close_files: break;
  }
  return "";
}

}  // namespace tally::detail
