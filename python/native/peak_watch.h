// One watch's ledger of tensors: it tells the ledger what the loop does, and puts names to what comes back.
#pragma once

#include "clock.h"
#include "hearing.h"

namespace tally::python {

class PeakWatch {
 public:
  explicit PeakWatch(Host& host) : host_(host) {}
  ~PeakWatch() { stop(); }
  PeakWatch(const PeakWatch&) = delete;
  PeakWatch& operator=(const PeakWatch&) = delete;

  void start();
  void hook_new_libraries();
  bool knows(nb::handle model) const;
  void get_to_know(nb::handle model);  // its modules' names, and its parameters
  bool is_an_evaluation(nb::handle module, nb::handle arguments);
  // Round an outermost call of a module, or a backward. These run no Python code.
  void enter(Event kind, nb::handle module, nb::handle arguments);
  void leave(Event kind);
  void step_ends();
  void count_steps_anew();
  void note_other_shortage();  // of memory that is no tensor's

  // From a walk. `storage` is as Reader.storages_of() gives it.
  void found(nb::handle storage, std::optional<detail::Role> role, ModuleId owner = 0);
  void walk_ends() { has_been_walked_ = true; }

  void stop();
  detail::Peaks read(bool has_finished);
  bool has_refusal();
  std::int64_t own_bytes();

 private:
  void note_inputs(PyObject* object, int depth);
  detail::Origin origin_of(SiteId site);
  void with_ledger(const auto& work);

  Host& host_;
  Hearing& hearing_ = Hearing::instance();
  detail::TensorLedger ledger_;
  std::unordered_map<PyObject*, nb::object> models_;  // weakly
  std::size_t models_alive_ = 0;                      // when the dead were last dropped
  std::unordered_map<SiteId, bool> evaluations_;
  std::int64_t missed_before_ = 0;
  std::set<std::string> devices_;  // on which a walk has found tensors
  // In words: where a Python tensor points to its TensorImpl, and where that has its number of elements.
  struct Layout {
    std::size_t tensor, elements;
  };
  std::optional<Layout> layout_;
  std::string unmeasured_;
  bool has_been_walked_ = false, is_stopped_ = false;
};

}  // namespace tally::python
