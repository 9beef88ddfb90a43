// A finding in words.
#include "tally/analysis/holder/finding.h"

#include <array>
#include <ostream>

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
  static constexpr std::array<Wording, 7> all = {{
      {"history", "one tensor keeps the graph of every earlier step", "held at"},
      {"kept-graphs", "more and more tensors are kept, each with its graph", "held at"},
      {"kept-tensors", "more and more tensors or objects are kept", "held at"},
      {"pinned-view", "small views keep large storages alive", "held at"},
      {"cycle", "objects that only hold each other", "closed at"},
      {"lost-reference", "references that no Ref owns", "lost at"},
      {"foreign", "the heap grows outside the ledger", "called at"},
  }};
  return all[static_cast<std::size_t>(cause)];
}

}  // namespace

const char* to_string(Cause cause) { return wording_of(cause).name; }

const char* detail::place_word(Cause cause) { return wording_of(cause).place; }

std::string detail::meaning_of(const Finding& finding) {
  std::string meaning = wording_of(finding.cause).meaning;
  if (finding.cause != Cause::foreign) return meaning;
  return meaning + (finding.operation.empty() ? ", and outside any operation" : ", under " + finding.operation);
}

std::string detail::what_it_frees(const Finding& finding) {
  std::string freed =
      fmt::format("{} of tensors, and {} objects that take {} in all", format_bytes(finding.tensor_bytes),
                  finding.objects, format_bytes(finding.host_bytes));
  if (finding.objects == 0) freed = "nothing alone, since another holder has the same memory";
  if (finding.shared_bytes > 0)
    freed += ", and " + format_bytes(finding.shared_bytes) + " more together with another finding's fix";
  if (finding.cause == Cause::foreign) freed = "about " + format_bytes(finding.host_bytes) + " of heap";
  return fmt::format("{}, at step {}", freed, finding.step);
}

std::string to_string(const Finding& finding) {
  const Wording& words = wording_of(finding.cause);
  const bool outside = finding.cause == Cause::foreign && finding.operation.empty();
  std::string text;
  const auto row = [&](const char* label, const std::string& value) {
    text += fmt::format("  {:<11}{}\n", label, value);
  };

  row("cause", fmt::format("{}: {}", words.name, detail::meaning_of(finding)));
  for (const SourceLine& line : finding.lines) {
    row(&line == finding.lines.data() ? words.place : "from", detail::short_name(line) + "    " + line.text);
  }
  if (finding.lines.empty() && !outside)
    row(words.place, "an unknown line: compile with -g1 or more, unsplit and unstripped, to get it");
  for (std::size_t i = 0; i < finding.path.size(); ++i) {
    row(i == 0 ? "path" : "", i == 0 ? finding.path[i] : std::string(2 * (i - 1), ' ') + "└ " + finding.path[i]);
  }
  if (finding.cause == Cause::cycle)
    row("", std::string(2 * finding.path.size() - 2, ' ') + "└ back to the first, by that store");
  row("fix", finding.fix);
  row("frees", detail::what_it_frees(finding));
  return text;
}

std::ostream& operator<<(std::ostream& out, Cause cause) { return out << to_string(cause); }
std::ostream& operator<<(std::ostream& out, const Finding& finding) { return out << to_string(finding); }

}  // namespace tally
