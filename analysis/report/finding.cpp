// A finding in words.
#include "tally/analysis/holder/finding.h"

#include <algorithm>
#include <array>
#include <ostream>
#include <utility>

#include "tally/analysis/holder/source.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally {
namespace {

struct Wording {
  const char* name;
  const char* meaning;
  const char* place;
};

const Wording& wording_of(Cause cause) {
  static constexpr std::array<Wording, 11> all = {{
      {"history", "one tensor keeps the graph of every earlier step", "held at"},
      {"kept-graphs", "more and more tensors are kept, each with its graph", "held at"},
      {"kept-tensors", "more and more tensors or objects are kept", "held at"},
      {"pinned-view", "small views keep large storages alive", "held at"},
      {"cycle", "objects that only hold each other", "closed at"},
      {"lost-reference", "references that nothing owns", "lost at"},
      {"foreign", "the heap grows outside the ledger", "called at"},
      {"kept-objects", "more and more objects are kept", "held at"},
      {"fragmentation", "small blocks that are kept pin the holes that large ones leave", "held at"},
      {"shared-memory", "tensors from another process are kept, each with its page and descriptor", "held at"},
      {"copy-on-access", "each worker copies the pages of the Python objects that it reads", "held at"},
  }};
  return all[static_cast<std::size_t>(cause)];
}

}  // namespace

const char* to_string(Cause cause) { return wording_of(cause).name; }

const char* detail::place_word(const Finding& finding) {
  if (finding.line_is_a_guess) return "perhaps at";
  if (finding.cause == Cause::foreign) return finding.operation.empty() ? "taken at" : "called at";
  if (finding.cause == Cause::lost_reference && !finding.holder.empty()) return "made at";
  return !finding.holder.empty() && finding.cause != Cause::cycle ? "stored at" : wording_of(finding.cause).place;
}

std::string detail::meaning_of(const Finding& finding) {
  if (finding.cause == Cause::history && finding.ramp.graph_nodes > 0)
    return "one tensor keeps the graph of many earlier steps";  // not of all, since it is reset now and then
  std::string meaning = wording_of(finding.cause).meaning;
  if (finding.cause != Cause::foreign) return meaning;
  if (!finding.holder.empty()) return "the process keeps more and more that no Python object owns";
  return finding.operation.empty() ? meaning : meaning + ", under " + finding.operation;
}

std::string detail::to_string(const NativeFrame& frame) {
  if (frame.function.empty()) return text("{}+{:#x}", frame.library, frame.offset);
  return text("{} in {}{}", frame.function, frame.library, frame.source.empty() ? "" : " (" + frame.source + ")");
}

std::string detail::height_of(const GraphRamp& ramp) {
  if (ramp.graph_nodes == 0) return "tensors pile up in cycles until the garbage collector runs";
  return fmt::format("as many as {} graph nodes that no backward uses pile up over {} steps, and are then let go",
                     ramp.graph_nodes, ramp.steps);
}

// The largest figure comes first, since a large leak of graph nodes may hold no tensor data at all.
std::string detail::what_it_frees(const Finding& finding) {
  if (finding.cause == Cause::foreign && finding.device_bytes > 0)
    return fmt::format("about {} on the device, at step {}", format_bytes(finding.device_bytes), finding.step);
  if (finding.cause == Cause::foreign || finding.cause == Cause::fragmentation ||
      (finding.cause == Cause::lost_reference && finding.objects == 0 && finding.host_bytes > 0))
    return fmt::format("about {} of heap, at step {}", format_bytes(finding.host_bytes), finding.step);
  if (finding.cause == Cause::copy_on_access)
    return fmt::format("about {} in each worker, at step {}", format_bytes(finding.host_bytes), finding.step);
  const std::string tensors = format_bytes(finding.tensor_bytes) + " of tensors";
  const std::string objects = fmt::format("{} in {} object{}", format_bytes(finding.host_bytes), finding.objects,
                                          finding.objects == 1 ? "" : "s");
  std::string freed = finding.objects == 0                        ? "nothing"
                      : finding.tensor_bytes == 0                 ? objects
                      : finding.host_bytes == 0                   ? tensors
                      : finding.tensor_bytes < finding.host_bytes ? objects + " and " + tensors
                                                                  : tensors + " and " + objects;
  if (const std::int64_t shared = finding.shared_bytes + finding.shared_host_bytes; shared > 0) {
    freed = fmt::format("{} together with the other findings' fixes; alone, {}",
                        format_bytes(finding.tensor_bytes + finding.host_bytes + shared), freed);
  } else if (finding.objects == 0) {
    freed += " alone, since another holder has the same memory";
  }
  return fmt::format("{}, at step {}", freed, finding.step);
}

bool detail::is_the_same_leak(const Finding& a, const Finding& b) {
  if (a.lines.empty() || b.lines.empty()) return a.holder == b.holder;
  return a.lines[0].file == b.lines[0].file && a.lines[0].line == b.lines[0].line;
}

std::vector<Finding> detail::folded(std::span<const Finding> findings) {
  std::vector<Finding> kept;
  std::vector<int> others;
  for (const Finding& finding : findings) {
    const auto first = std::ranges::find_if(
        kept, [&](const Finding& each) { return each.process != finding.process && is_the_same_leak(each, finding); });
    if (first != kept.end()) {
      ++others[first - kept.begin()];
    } else {
      kept.push_back(finding);
      others.push_back(0);
    }
  }
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (others[i] > 0)
      kept[i].process =
          text("{}, and {} more", kept[i].process.empty() ? "the script's own" : kept[i].process, others[i]);
  }
  return kept;
}

std::string to_string(const Finding& finding) {
  const Wording& words = wording_of(finding.cause);
  std::string text;
  const auto row = [&](const char* label, const std::string& value) {
    text += fmt::format("  {:<11}{}\n", label, value);
  };

  row("cause", fmt::format("{}: {}", words.name, detail::meaning_of(finding)));
  const bool is_named = !finding.holder.empty();
  const char* place = detail::place_word(finding);
  if (!finding.process.empty()) row("process", finding.process);
  if (is_named) row("held by", finding.holder);
  if (const auto& inner = finding.library_line)
    row(std::exchange(place, "from"), detail::short_name(*inner) + "    " + inner->text);
  for (const SourceLine& line : finding.lines) {
    row(&line == finding.lines.data() ? place : "from", detail::short_name(line) + "    " + line.text);
  }
  if (finding.lines.empty() && !is_named && (finding.cause != Cause::foreign || !finding.native_stack.empty()))
    row(place, "an unknown line: compile with -g1 or more, unsplit and unstripped, to get it");
  for (const NativeFrame& frame : finding.native_stack)
    row(&frame == finding.native_stack.data() ? "by" : "under", detail::to_string(frame));
  if (const auto& hook = finding.possible_cycle; hook && hook->line > 0)
    row("or cycle", detail::short_name(*hook) + "    " + hook->text);
  for (std::size_t i = 0; i < finding.path.size(); ++i) {
    row(i == 0 ? "path" : "", i == 0 ? finding.path[i] : std::string(2 * (i - 1), ' ') + "└ " + finding.path[i]);
  }
  if (finding.cause == Cause::cycle)
    row("", std::string(2 * finding.path.size() - 2, ' ') + "└ back to the first, by that store");
  if (finding.ramp.graph_nodes > 0) row("ramps", detail::height_of(finding.ramp));
  row("fix", finding.fix);
  row("frees", detail::what_it_frees(finding));
  return text;
}

std::ostream& operator<<(std::ostream& out, Cause cause) { return out << to_string(cause); }
std::ostream& operator<<(std::ostream& out, const Finding& finding) { return out << to_string(finding); }

}  // namespace tally
