// tallygrad._native. tallygrad/_native.pyi lists what it has.
#include <nanobind/stl/vector.h>

#include "advice.h"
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
      .def("to_text", [](const GrowthReport& report) { return to_string(report); });

  nb::class_<Watcher>(module, "Watcher")
      .def("__init__",
           [](Watcher* watcher, nb::object reader, nb::object sources, double allowed, std::vector<std::string> ignored,
              bool is_strict) {
             new (watcher) Watcher(std::move(reader), std::move(sources), {allowed, std::move(ignored), is_strict});
           })
      .def("event", [](Watcher& watcher, int kind) { return watcher.event(static_cast<Event>(kind)); })
      .def("note_input", &Watcher::note_input)
      .def("watch_plain_loops", &Watcher::watch_plain_loops)
      .def("look", &Watcher::look)
      .def("close", &Watcher::close)
      .def("take_news", &Watcher::take_news)
      .def("report", &Watcher::report)
      .def("recording", &Watcher::recording)
      .def("names_past_the_cap", &Watcher::names_past_the_cap)
      .def_prop_ro("steps", &Watcher::steps)
      .def_prop_ro("has_news", &Watcher::has_news)
      .def_prop_ro("is_cut_short", &Watcher::is_cut_short)
      .def_prop_ro("failure", &Watcher::failure)
      .def_rw("last_step", &Watcher::last_step)
      .def_rw("step_function", &Watcher::step_function);

  module.def("ways_to", [](nb::object reader, nb::object sources, nb::handle targets) {
    Host host(std::move(reader), std::move(sources));
    const Quiet quiet;
    return ways_to(host, targets);
  });
  module.def("attributes_of", [](nb::handle object) {
    PyObject* own = dictionary_of(object.ptr());
    return own ? nb::steal(PyDict_Copy(own)) : nb::dict();
  });
  module.def("replay", [](const std::string& json, bool is_strict) {
    const detail::Recording recording = detail::recording_from(json);
    detail::SampleLog steps;
    while (steps.steps() < recording.steps) steps.add({});
    return report_of(judge(recording, {.is_strict = is_strict}), {.samples = std::make_shared<detail::Samples>(steps)});
  });
  module.def("set_compiler_switch", [](nb::object function) { Quiet::set_compiler = function.release(); });
  module.def("call_quietly", [](nb::handle function) {
    const Quiet quiet;
    return function();
  });
  module.def("empty_report", [] { return report_of({}, {}); });
  module.def("parse_bytes", [](const std::string& text) { return parse_bytes(text); });
  module.def("check_writable",
             [](const std::string& path, const std::string& flag) { detail::check_writable(path, flag.c_str()); });
  module.def("write_file", [](const std::string& path, const std::string& text) { detail::write_file(path, text); });
  module.def("snapshot_main", snapshot_main);
}
