// The HTML report: one file that loads nothing. C++ gathers the data as JSON, and page.js draws it.
#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "tally/analysis/collect/growth.h"
#include "tally/analysis/report/film.h"

namespace tally::detail {

// A run is an object of:
//   label, verdict, growth   words for the table, and `tone` their colour: "bad", "good" or neither
//   unit                     what the x axis counts, such as "step"
//   kinds                    the names of the stacked parts
//   frames                   [{at, parts: [bytes of each kind], reserved, peak, map: index in maps}], in order
//   side                     "nodes", "objects" or "heap" if that key of the frames rises; it gets the second chart
//   maps                     results of page_map
//   findings                 [{cause, meaning, place, lines: [words], excerpt, path: [words], fix, frees}]
//   notes                    sentences
// All but label, verdict, kinds and frames may be left out.
nlohmann::json page_run(const GrowthReport& report);
nlohmann::json page_map(const MemoryMap& map);

// The runs of one section share their axes. `lesson` is a name in docs/lessons.md, or empty.
nlohmann::json page_section(std::string_view name, nlohmann::json runs, std::string_view lesson);
std::string page_html(const nlohmann::json& sections);

}  // namespace tally::detail
