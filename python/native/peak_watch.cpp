#include "peak_watch.h"

#include <algorithm>

#include "quiet.h"
#include "rounds.h"
#include "tally/engine/core/fail.h"
#include "types.h"

namespace tally::python {
namespace {

using detail::Origin, detail::Role, detail::TensorLedger;

std::uintptr_t number_at(nb::handle tuple, int index) { return nb::cast<std::uintptr_t>(tuple[index]); }

std::uintptr_t word_at(const void* object, std::size_t index) {
  return static_cast<const std::uintptr_t*>(object)[index];
}
std::uintptr_t word_at(std::uintptr_t object, std::size_t index) {
  return word_at(reinterpret_cast<const void*>(object), index);  // NOLINT(performance-no-int-to-ptr)
}

std::optional<std::size_t> index_of(std::uintptr_t word, auto object, std::size_t words) {
  for (std::size_t index = 0; index < words; ++index) {
    if (word_at(object, index) == word) return index;
  }
  return {};
}

}  // namespace

void PeakWatch::with_ledger(const auto& work) {
  hearing_.locked([&] {
    if (std::ranges::count(hearing_.ledgers, &ledger_) > 0) work();
  });
}

// A tensor must be heard both to come and to go.
void PeakWatch::start() {
  detail::hook_pytorch(hearing_);
  const nb::object module_call = host_.reader.attr("module_call");
  hearing_.locked([&] {
    hearing_.sites.module_call = module_call.ptr();
    hearing_.ledgers.push_back(&ledger_);
    missed_before_ = hearing_.missed;
  });
  nb::object probe = host_.reader.attr("probe")();
  const detail::KnownTensor known = {number_at(probe, 1), number_at(probe, 2), number_at(probe, 3)};
  const bool hears_autograd = detail::hear_autograd(known);
  // To ask each input for these two would cost a small step more than all the rest.
  constexpr std::size_t words_of_object = 4, words_of_tensor = 22;  // that every release has, at least
  const auto tensor = index_of(known.tensor, nb::object(probe[0]).ptr(), words_of_object),
             elements = index_of(number_at(probe, 4), known.tensor, words_of_tensor);
  if (tensor && elements) layout_ = {*tensor, *elements};
  bool is_heard = false;
  with_ledger([&] { is_heard = ledger_.has(known.data); });
  probe.reset();
  with_ledger([&] {
    is_heard = is_heard && !ledger_.has(known.data);
    ledger_.forget_peaks();
    ledger_.has_roles = hears_autograd;
  });
  if (is_heard) return;
  unmeasured_ = "this build of PyTorch does not let its allocator be hooked";
  stop();
}

void PeakWatch::stop() {
  hearing_.locked([&] { is_stopped_ |= std::erase(hearing_.ledgers, &ledger_) > 0; });
  models_.clear();
}

bool PeakWatch::knows(nb::handle model) const {
  const auto known = models_.find(model.ptr());
  return is_stopped_ || (known != models_.end() && !known->second().is_none());
}

void PeakWatch::get_to_know(nb::handle model) {
  if (models_.size() >= 2 * models_alive_) {
    std::erase_if(models_, [](const auto& each) { return each.second().is_none(); });
    models_alive_ = models_.size();
  }
  ModuleId whole = 0;
  models_[model.ptr()] = nb::weakref(model);
  for (const nb::handle each : host_.reader.attr("modules_in")(model)) {
    const nb::object module = each[0], name = each[1];
    const std::u32string characters = characters_of(name.ptr());
    const bool keeps_statistics = nb::cast<bool>(each[3]);
    ModuleId id = 0;
    hearing_.locked([&] { id = hearing_.sites.name_module(module.ptr(), whole, characters, keeps_statistics); });
    if (whole == 0) whole = id;
    for (const nb::handle storage : nb::object(each[2])) found(storage, Role::parameters, id);
  }
}

void PeakWatch::enter(Event kind, nb::handle module, nb::handle arguments) {
  if (kind == Event::backward) {
    Hearing::activity.is_in_backward = true;
    return with_ledger([&] {
      ++hearing_.backwards;
      hearing_.backward_site = hearing_.sites.here(false).site;
      ledger_.backward_begins();
    });
  }
  if (kind != Event::module || is_stopped_) return;
  with_ledger([&] {
    const SiteId site = hearing_.sites.here(Hearing::activity.is_in_evaluation).site;
    ledger_.call_begins(reinterpret_cast<std::uintptr_t>(first_layer_of(module).ptr()) ^ std::uint64_t{site} << 48,
                        site);
    note_inputs(arguments.ptr(), 2);
  });
}

// A frozen network that passes gradients on to its input, as a perceptual loss does, is in eval() too. That is asked
// once for each call stack.
bool PeakWatch::is_an_evaluation(nb::handle module, nb::handle arguments) {
  static const nb::handle training = PyUnicode_InternFromString("training");
  PyObject* attributes = dictionary_of(module.ptr());
  if (!attributes || PyDict_GetItem(attributes, training.ptr()) != Py_False) return false;
  SiteId site = 0;
  with_ledger([&] { site = hearing_.sites.here(true).site; });
  if (const auto known = evaluations_.find(site); known != evaluations_.end()) return known->second;
  const Quiet quiet;
  return evaluations_[site] = host_.reader.attr("needs_gradient")(arguments).is(Py_False);
}

// The tensors among the arguments, alone or in a short list or dictionary. It runs no Python code.
void PeakWatch::note_inputs(PyObject* object, int depth) {
  constexpr Py_ssize_t most_items = 64;
  if (host_.is_tensor(object)) {
    if (!layout_) return;
    const std::uintptr_t tensor = word_at(object, layout_->tensor);
    if (const std::uintptr_t data = detail::data_of_tensor(tensor))
      ledger_.takes_input(data, static_cast<std::int64_t>(word_at(tensor, layout_->elements)));
  } else if (depth > 0 && (PyList_Check(object) || PyTuple_Check(object))) {
    for (Py_ssize_t i = 0; i < std::min(PySequence_Fast_GET_SIZE(object), most_items); ++i)
      note_inputs(PySequence_Fast_GET_ITEM(object, i), depth - 1);
  } else if (depth > 0 && PyDict_Check(object)) {
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; at < most_items && PyDict_Next(object, &at, nullptr, &value);)
      note_inputs(value, depth - 1);
  }
}

void PeakWatch::leave(Event kind) {
  if (kind != Event::module && kind != Event::backward) return;
  Hearing::activity = {};
  with_ledger([&] {
    if (kind == Event::module) return ledger_.call_ends();
    hearing_.backwards = std::max(hearing_.backwards - 1, 0);
    ledger_.backward_ends();
  });
}

void PeakWatch::hook_new_libraries() {
  if (!is_stopped_) detail::hook_pytorch(hearing_);
}

void PeakWatch::step_ends() {
  with_ledger([&] { ledger_.step_ends(); });
}

void PeakWatch::count_steps_anew() {
  with_ledger([&] { ledger_.count_steps_anew(); });
}

void PeakWatch::note_other_shortage() {
  if (!has_refusal()) with_ledger([&] { ledger_.refused({"cpu"}); });
}

bool PeakWatch::has_refusal() {
  bool has = false;
  hearing_.locked([&] { has = ledger_.has_refusal(); });
  return has;
}

std::int64_t PeakWatch::own_bytes() {
  std::int64_t bytes = 0;
  hearing_.locked([&] { bytes = ledger_.own_bytes() + hearing_.sites.own_bytes(); });
  return bytes;
}

// Tensors may be older than the watch. Only one that an allocator has made, and so can resize, will be heard to go.
void PeakWatch::found(nb::handle storage, std::optional<Role> role, ModuleId owner) {
  const std::uintptr_t data = detail::data_of_storage(number_at(storage, storage_identity));
  const auto bytes = nb::cast<std::int64_t>(storage[int{storage_size}]);
  if (data == 0 || bytes == 0) return;
  const bool is_on_host = storage[int{storage_device}].is_none();
  const std::string device = is_on_host ? "cpu" : nb::cast<std::string>(storage[int{storage_device}]);
  const bool may_be_older = !has_been_walked_ && nb::cast<bool>(storage[int{storage_is_resizable}]);
  bool is_heard = false;
  with_ledger([&] {
    is_heard = ledger_.has(data);
    if (may_be_older) ledger_.adopt(data, detail::ledger_name_of(device), bytes);
    if (role) ledger_.found(data, *role, owner);
  });
  if (!is_on_host && !is_heard) devices_.insert(device);
}

Origin PeakWatch::origin_of(SiteId site) {
  std::vector<Sites::Frame> frames;
  hearing_.locked([&] { frames = hearing_.sites.frames_of(site); });
  return python::origin_of(frames, host_);
}

detail::Peaks PeakWatch::read(bool has_finished) {
  constexpr const char* no_room = "the watcher had no memory left for its own tables";
  std::optional<detail::Moments> moments;
  std::string unmeasured;
  hearing_.locked([&] {
    for (const std::string& device : devices_) {
      if (!ledger_.has_heard_from(detail::ledger_name_of(device)))
        unmeasured = detail::text("the allocator of {} does not report what it does", device);
    }
    if (hearing_.missed > missed_before_) unmeasured = no_room;
    moments = ledger_.moments(has_finished);
  });
  if (!unmeasured_.empty()) return {.unmeasured = unmeasured_};
  if (!moments)
    return {.shortage = has_refusal() ? std::optional(detail::Shortage{{"cpu"}}) : std::nullopt, .unmeasured = no_room};
  if (!unmeasured.empty()) moments->highest.reset();

  std::map<SiteId, Origin> origins;
  const auto origin = [&](SiteId site) {
    const auto known = origins.find(site);
    return known != origins.end() ? known->second : origins[site] = origin_of(site);
  };
  const auto module = [&](ModuleId id) {
    Sites::Module kept;
    hearing_.locked([&] { kept = hearing_.sites.module_of(id); });
    return detail::Names::Module{text_of(string_of(kept.name)), kept.model, kept.keeps_statistics};
  };
  detail::Peaks peaks = explain(*moments, {origin, module});
  peaks.unmeasured = unmeasured;
  peaks.is_pytorch = true;
  return peaks;
}

}  // namespace tally::python
