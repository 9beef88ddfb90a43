// tallygrad._native. tallygrad/_native.pyi lists what it has.
#include <nanobind/stl/vector.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "advice.h"
#include "pause.h"
#include "quiet.h"
#include "snapshot.h"
#include "tally/analysis/job/job.h"
#include "tally/analysis/report/colour.h"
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

  using detail::Account, detail::ProcessTree, detail::Job;
  nb::class_<Account>(module, "Account")
      .def(nb::init())
      .def("report", detail::report_of)
      .def("to_json", [](const Account& account) { return to_json(account); })
      .def_prop_rw(
          "process", [](const Account& account) { return account.balance.process; },
          [](Account& account, const std::string& name) { account.balance.process = name; })
      .def_prop_ro("has_findings", [](const Account& account) { return !account.charges.empty(); })
      .def_rw("unwatched", &Account::unwatched)
      .def_rw("has_failed", &Account::has_failed)
      .def_rw("is_final", &Account::is_final);

  nb::class_<ProcessTree>(module, "ProcessTree").def(nb::init<int>()).def("adopt", &ProcessTree::adopt);

  nb::class_<Job>(module, "Job")
      .def(nb::init())
      .def("take",
           [](Job& job, int process, const std::string& json) { return job.take(process, detail::account_from(json)); })
      .def("meter",
           [](Job& job, double seconds, ProcessTree& tree) {
             const std::vector<detail::Relative> alive = tree.read();
             job.take(seconds, alive);
             nb::list ids;
             for (const detail::Relative& each : alive) ids.append(each.id);
             return ids;
           })
      .def("account", &Job::account);

  nb::class_<Watcher>(module, "Watcher")
      .def("__init__",
           [](Watcher* watcher, nb::object reader, nb::object sources, double allowed, std::vector<std::string> ignored,
              bool is_strict) {
             new (watcher) Watcher(std::move(reader), std::move(sources), {allowed, std::move(ignored), is_strict});
           })
      .def(
          "event",
          [](Watcher& watcher, int kind, nb::handle callee) { return watcher.event(static_cast<Event>(kind), callee); },
          nb::arg(), nb::arg().none())
      .def(
          "enter",
          [](Watcher& watcher, int kind, nb::handle callee, nb::handle arguments) {
            watcher.enter(static_cast<Event>(kind), callee, arguments);
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("leave", [](Watcher& watcher, int kind) { watcher.leave(static_cast<Event>(kind)); })
      .def("note_other_shortage", &Watcher::note_other_shortage)
      .def("watch_plain_loops", &Watcher::watch_plain_loops)
      .def("look", &Watcher::look)
      .def("close", &Watcher::close)
      .def("note_copy", &Watcher::note_copy, nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("account", &Watcher::account)
      .def("recording", &Watcher::recording)
      .def_prop_ro("steps", &Watcher::steps)
      .def_prop_ro("failure", &Watcher::failure)
      .def_rw("last_step", &Watcher::last_step)
      .def_rw("has_finished", &Watcher::has_finished)
      .def_rw("is_spared", &Watcher::is_spared)
      .def_ro("roots", &Watcher::roots);

  module.def("ways_to", [](nb::object reader, nb::object sources, nb::handle targets) {
    Host host(std::move(reader), std::move(sources));
    const Quiet quiet;
    return ways_to(host, targets);
  });
  module.def(
      "attributes_of",
      [](nb::handle object) {
        PyObject* own = dictionary_of(object.ptr());
        return own ? nb::steal(PyDict_Copy(own)) : nb::dict();
      },
      nb::arg().none());
  // Evenly spaced. To step through a dictionary in Python would write to every item, and so copy shared pages.
  module.def("some_entries", [](nb::handle dictionary, Py_ssize_t count) {
    nb::list found;
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t i = 0; i < count; ++i) {
      Py_ssize_t at = i * PyDict_Size(dictionary.ptr()) / count;
      if (PyDict_Next(dictionary.ptr(), &at, &key, &value))
        found.append(nb::make_tuple(nb::handle(key), nb::handle(value)));
    }
    return found;
  });
  module.def("end_others_quiet", Quiet::end_others);
  module.def("see_others_out", Pause::see_others_out);
  module.def("signal_main_thread", [](int process, int number) { syscall(SYS_tgkill, process, process, number); });
  module.def("die_with_parent", [] { prctl(PR_SET_PDEATHSIG, SIGKILL); });
  module.def("replay", [](const std::string& json, bool is_strict) {
    const detail::Recording recording = detail::recording_from(json);
    return report_of(account_of(judge(recording, {.is_strict = is_strict}), recording.steps));
  });
  module.def("set_compiler_switch", [](nb::object function) { Quiet::set_compiler = function.release(); });
  module.def("call_quietly", [](nb::handle function, const nb::args& arguments) -> nb::object {
    if (Pause::is_shut_out()) return nb::none();
    const Quiet quiet;
    return function(*arguments);
  });
  module.def("coloured", detail::coloured);
  module.def("parse_bytes", [](const std::string& text) { return parse_bytes(text); });
  module.def("check_writable",
             [](const std::string& path, const std::string& flag) { detail::check_writable(path, flag.c_str()); });
  module.def("write_file", [](const std::string& path, const std::string& text) { detail::write_file(path, text); });
  module.def("snapshot_main", snapshot_main);
}
