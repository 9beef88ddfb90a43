#include "tally/analysis/collect/peak_recorder.h"

#include <algorithm>
#include <mutex>

#include "tally/analysis/collect/stacks.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/report/peak_text.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

// Each meta device has the same addresses.
TensorLedger::Address key_of(Device device, std::uintptr_t address) {
  return address ^ std::uintptr_t(static_cast<int>(device.type()) * Device::max_count + device.index()) << 56;
}

TensorLedger::Address key_of(const Storage& storage) {
  return key_of(storage.device(), reinterpret_cast<std::uintptr_t>(storage.data()));
}

constinit thread_local int backwards_here = 0;

Peaks with_sources(const Moments& moments, bool with_lines) {
  std::vector<StackId> stacks = {moments.refused_site};
  for (const auto* moment : {&moments.highest, &moments.refusal}) {
    if (!*moment) continue;
    for (const Span& span : (*moment)->spans) stacks.insert(stacks.end(), {span.site, span.saved_by});
    stacks.insert(stacks.end(), (*moment)->used_sites.begin(), (*moment)->used_sites.end());
  }
  const SourceTable sources = with_lines ? sources_of(stacks) : SourceTable();
  const auto origin = [&](SiteId site) {
    Origin found = {.instead = "no line: older than the check, or compiled without -g1"};
    for (const SourceLine& line : sources.lines(site)) found.frames.push_back({line});
    return found;
  };
  return explain(moments, {origin});
}

}  // namespace

class Recorders final : public MemoryObserver {
 public:
  static Recorders& instance() {
    static auto& recorders = *new Recorders;  // another thread may still be inside an event
    return recorders;
  }

  // A recorder that runs out of memory gives up, and the program goes on.
  static void apply(PeakRecorder& recorder, const auto& work) noexcept {
    try {
      if (!recorder.has_failed_) work(recorder.ledger_);
    } catch (const std::bad_alloc&) {
      recorder.has_failed_ = true;
    }
  }

  void for_each(const auto& work, std::optional<Device> device = {}) noexcept {
    const std::lock_guard guard(lock);
    for (PeakRecorder* recorder : all) {
      if (!device || recorder->only_.value_or(*device) == *device) apply(*recorder, work);
    }
  }

  void memory_event(Device device, Action action, std::uintptr_t address, std::size_t size) noexcept override {
    if (action == Action::free_completed)
      return for_each([&](TensorLedger& ledger) { ledger.freed(key_of(device, address)); }, device);
    if (action != Action::alloc && action != Action::oom) return;
    const std::string name = to_string(device);
    const TensorLedger::Request request = {.device = name,
                                           .bytes = static_cast<std::int64_t>(size),
                                           .site = current_site(),
                                           .is_in_backward = backwards_here > 0};
    for_each(
        [&](TensorLedger& ledger) {
          action == Action::oom ? ledger.refused(request) : ledger.allocated(key_of(device, address), request);
        },
        device);
  }

  SpinLock lock;
  Vector<PeakRecorder*> all;
  OwnMemory memory;
  std::pmr::vector<TensorLedger::Address> used{&memory.pool};  // by the backwards that are running
};

PeakRecorder::PeakRecorder(std::optional<Device> only) : only_(only) {
  Recorders& recorders = Recorders::instance();
  {
    const std::lock_guard guard(recorders.lock);
    recorders.all.push_back(this);
    peak_observer = &recorders;
  }
  find_roles();
}

PeakRecorder::~PeakRecorder() {
  Recorders& recorders = Recorders::instance();
  const std::lock_guard guard(recorders.lock);
  std::erase(recorders.all, this);
  if (!recorders.all.empty()) return;
  peak_observer = nullptr;
  recorders.all = Vector<PeakRecorder*>();
}

void PeakRecorder::step_ends() {
  const std::lock_guard guard(Recorders::instance().lock);
  Recorders::apply(*this, [](TensorLedger& ledger) { ledger.step_ends(); });
}

void PeakRecorder::find_roles() {
  const auto note = [&](const Storage& view, Role role) {
    const Storage& storage = view.owner();
    const auto bytes = static_cast<std::int64_t>(storage.owned_bytes());
    if (bytes == 0) return;
    Recorders::instance().for_each(
        [&](TensorLedger& ledger) {
          if (!ledger.has(key_of(storage))) ledger.adopt(key_of(storage), to_string(storage.device()), bytes);
          ledger.found(key_of(storage), role);
        },
        storage.device());
  };
  const std::lock_guard guard(elements_lock);
  Registry::for_each([&](const Object& object) {
    if (object.kind() == ObjectKind::storage) {
      const auto& storage = static_cast<const Storage&>(object);
      note(storage, storage.is_optimizer_state ? Role::optimizer_state : Role::saved_for_backward);
    } else if (object.kind() == ObjectKind::tensor) {
      const auto& tensor = static_cast<const TensorImpl&>(object);
      note(*tensor.storage, tensor.is_parameter  ? Role::parameters
                            : tensor.is_gradient ? Role::gradients
                                                 : Role::other);
    }
    return true;
  });
}

std::shared_future<Peaks> PeakRecorder::read(std::int64_t most_reserved, bool with_lines) const {
  const std::lock_guard guard(Recorders::instance().lock);
  if (has_failed_)
    return std::async(std::launch::deferred,
                      [] { return Peaks{.unmeasured = "the check had no memory left for its own tables"}; });
  Moments moments = ledger_.moments(false);
  moments.most_reserved = most_reserved;
  return std::async(std::launch::deferred, with_sources, std::move(moments), with_lines);
}

void PeakRecorder::note_saved(const Node& node) noexcept {
  if (node.saved.empty()) return;
  const TensorLedger::Saver saver = {.site = current_site(), .has_its_result = true};
  for (const Saved& kept : node.saved) {
    if (kept.storage)
      Recorders::instance().for_each([&](TensorLedger& ledger) { ledger.saved(key_of(*kept.storage), saver); });
  }
}

void PeakRecorder::note_used(const Node& node) noexcept {
  Recorders& recorders = Recorders::instance();
  for (const Saved& kept : node.saved) {
    if (!kept.storage) continue;
    recorders.for_each([&](TensorLedger& ledger) {
      ledger.used(key_of(*kept.storage));
      if (&ledger == &recorders.all[0]->ledger_) recorders.used.push_back(key_of(*kept.storage));
    });
  }
}

void PeakRecorder::backward_begins() noexcept {
  if (backwards_here++ == 0) Recorders::instance().for_each([](TensorLedger& ledger) { ledger.backward_begins(); });
}

// What a backward has let go of, and is still alive, has another holder.
void PeakRecorder::backward_ends(bool retains_graph) noexcept {
  if (--backwards_here > 0) return;
  Recorders& recorders = Recorders::instance();
  recorders.for_each([&](TensorLedger& ledger) {
    for (const TensorLedger::Address address : recorders.used) {
      if (!retains_graph) ledger.released(address);
    }
    ledger.backward_ends();
  });
  const std::lock_guard guard(recorders.lock);
  recorders.used.clear();
}

// By the recorder that has heard the most.
std::string PeakRecorder::lines_at_refusal() {
  find_roles();
  std::optional<Moments> moments;
  Recorders::instance().for_each([&](TensorLedger& ledger) {
    if (!moments && ledger.has_refusal()) moments = ledger.moments(false);
  });
  if (!moments) return {};
  moments->highest.reset();
  const Peaks peaks = with_sources(*moments, true);
  const std::string rows = to_string(rows_of_shortage(peaks));
  return rows.substr(0, rows.size() - 1);
}

}  // namespace tally::detail
