// tallygrad._native. tallygrad/_native.pyi lists what it has.
#include <nanobind/stl/vector.h>

#include "quiet.h"
#include "snapshot.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/error.h"
#include "tally/engine/core/file.h"
#include "watcher.h"

namespace nb = nanobind;
using namespace tally;
using namespace tally::python;

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // the hooks that hold a watcher stay until the process ends
  const nb::exception<Error> error(module, "Error", PyExc_ValueError);

  module.attr("version") = TALLY_VERSION;

  nb::class_<GrowthReport>(module, "Report")
      .def("to_json", &GrowthReport::to_json)
      .def("to_html", &GrowthReport::to_html)
      .def("to_text", [](const GrowthReport& report) { return to_string(report); })
      .def("finding_texts", [](const GrowthReport& report) {
        std::vector<std::string> texts;
        for (const Finding& finding : report.findings()) texts.push_back(to_string(finding));
        return texts;
      });

  nb::class_<Watcher>(module, "Watcher")
      .def(nb::init<nb::object, nb::object, double>())
      .def("event", [](Watcher& watcher, int kind) { return watcher.event(static_cast<Event>(kind)); })
      .def("watch_plain_loops", &Watcher::watch_plain_loops)
      .def("close", &Watcher::close)
      .def("report", &Watcher::report)
      .def("slots_past_the_cap", &Watcher::slots_past_the_cap)
      .def_prop_ro("steps", &Watcher::steps)
      .def_prop_ro("has_news", &Watcher::has_news)
      .def_prop_ro("failure", &Watcher::failure)
      .def_rw("step_function", &Watcher::step_function);

  module.def("set_compiler_switch", [](nb::object function) { Quiet::set_compiler = function.release(); });
  module.def("call_quietly", [](nb::handle function) {
    const Quiet quiet;
    return function();
  });
  module.def("empty_report", [] { return GrowthReport(); });
  module.def("parse_bytes", [](const std::string& text) { return parse_bytes(text); });
  module.def("check_writable",
             [](const std::string& path, const std::string& flag) { detail::check_writable(path, flag.c_str()); });
  module.def("write_file", [](const std::string& path, const std::string& text) { detail::write_file(path, text); });
  module.def("snapshot_main", snapshot_main);
}
