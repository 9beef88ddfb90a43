#include "tally/analysis/report/lessons.h"

#include <lesson_files.h>

#include <array>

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

const char* lesson_for(Cause cause) {
  constexpr std::array names = {"accumulated-loss", "logged-losses", "hook-pile-up",
                                "pinned-view",      "context-cycle", "batchnorm-double-backward",
                                "conv-backward"};
  return names[static_cast<std::size_t>(cause)];
}

}  // namespace tally::detail
