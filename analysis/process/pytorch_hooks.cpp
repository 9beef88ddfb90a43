#include "tally/analysis/process/pytorch_hooks.h"

#include <algorithm>
#include <array>
#include <atomic>

#include <fmt/format.h>

#include "tally/analysis/process/slots.h"

namespace tally::detail {
namespace {

constinit std::atomic<PyTorchListener*> listener = nullptr;
constinit std::atomic<std::size_t> word_of_contents = 0;  // until it is known
constinit std::atomic<bool> knows_saved_variables = false;

// PyTorch's types, as far as calls and reads need them.
struct Handle {  // at::Tensor, and the start of a SavedVariable
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {}  // NOLINT(modernize-use-equals-default): it must be returned in memory, as a Tensor is
  std::uintptr_t tensor;
};
using DeviceWord = std::uintptr_t;  // c10::Device: a byte for its type, and then one for its index

// A TensorImpl's StorageImpl, or a StorageImpl's memory. It follows a virtual table and the counts of references.
std::uintptr_t contents_of(std::uintptr_t object, std::size_t word) {
  if (object == 0 || word == 0) return 0;
  return reinterpret_cast<const std::uintptr_t*>(object)[word];  // NOLINT(performance-no-int-to-ptr)
}

template <auto Hook>
constinit decltype(Hook) original = nullptr;

std::uintptr_t address_of(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

void* alloc_cpu(std::size_t bytes) {
  // It throws when it fails. A destructor hears of that without catching what another C++ runtime has thrown.
  struct Outcome {
    ~Outcome() {
      if (request.bytes <= 0) return;
      data ? listener.load()->allocated(address_of(data), request) : listener.load()->refused(request);
    }
    PyTorchListener::Request request;
    void* data = nullptr;
  } outcome = {{"cpu", static_cast<std::int64_t>(bytes)}};
  return outcome.data = original<alloc_cpu>(bytes);
}

void free_cpu(void* data) {
  if (data) listener.load()->freed(address_of(data));
  original<free_cpu>(data);
}

using DeviceName = std::array<char, 24>;

std::string_view name_of(DeviceWord device, DeviceName& room) {
  constexpr std::uint8_t cpu = 0, cuda = 1, xpu = 12;  // of c10::DeviceType
  const auto type = static_cast<std::uint8_t>(device), index = static_cast<std::uint8_t>(device >> 8);
  if (type == cpu) return "cpu";
  return {room.data(), fmt::format_to(room.data(), "{}:{}",
                                      type == cuda  ? "cuda"
                                      : type == xpu ? "xpu"
                                                    : "device",
                                      index)};
}

// The allocators of devices call these two whether or not a profiler runs, and so does that of shared memory.
void report_memory(void* data, std::int64_t change, std::size_t allocated, std::size_t reserved, DeviceWord device) {
  DeviceName room;
  const std::string_view name = name_of(device, room);
  if (change < 0) listener.load()->freed(address_of(data));
  if (change > 0)
    listener.load()->allocated(address_of(data), {name, change, name == "cpu" ? 0 : std::int64_t(reserved)});
  original<report_memory>(data, change, allocated, reserved, device);
}

void report_refusal(std::int64_t bytes, std::size_t allocated, std::size_t reserved, DeviceWord device) {
  DeviceName room;
  if (const std::string_view name = name_of(device, room); name != "cpu")
    listener.load()->refused({name, bytes, static_cast<std::int64_t>(reserved)});
  original<report_refusal>(bytes, allocated, reserved, device);
}

// A pack hook, as a checkpoint has, leaves no tensor in it.
std::uintptr_t data_in(const Handle* saved) { return knows_saved_variables ? data_of_tensor(saved->tensor) : 0; }

void save(Handle* self, const Handle* tensor, bool is_output, bool is_in_place_on_view) {
  original<save>(self, tensor, is_output, is_in_place_on_view);
  if (self->tensor == tensor->tensor) knows_saved_variables = true;
  if (const auto data = data_of_tensor((knows_saved_variables ? self : tensor)->tensor)) listener.load()->saved(data);
}

// The variants of a function differ between releases, in types that are passed in the same way.
template <int Variant>
Handle unpack(const Handle* self, void* node) {
  if (const std::uintptr_t data = data_in(self)) listener.load()->used(data);
  return original<unpack<Variant>>(self, node);
}

// After its backward, or when its graph is dropped.
void release(Handle* self) {
  const std::uintptr_t data = data_in(self);
  original<release>(self);
  if (data) listener.load()->released(data);
}

template <auto Hook>
Redirection redirection(const char* symbol) {
  return {symbol, reinterpret_cast<void*>(Hook), reinterpret_cast<void**>(&original<Hook>)};
}

std::span<Redirection> redirections() {
  static std::array all = {
      redirection<alloc_cpu>("_ZN3c109alloc_cpuEm"),
      redirection<free_cpu>("_ZN3c108free_cpuEPv"),
      redirection<report_memory>("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"),
      redirection<report_refusal>("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"),
      redirection<save>("_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb"),
      redirection<release>("_ZN5torch8autograd13SavedVariable10reset_dataEv"),
      redirection<unpack<0>>("_ZNK5torch8autograd13SavedVariable6unpackESt10shared_ptrINS0_4NodeEE"),
      redirection<unpack<1>>("_ZNK5torch8autograd13SavedVariable6unpackEN3c1013intrusive_ptrINS0_4NodeENS2_6detail34"
                             "intrusive_target_default_null_typeIS4_EEEE")};
  return all;
}

}  // namespace

void hook_pytorch(PyTorchListener& to) {
  static auto& slots = *new Slots(redirections());
  listener = &to;
  slots.redirect();
}

std::string ledger_name_of(std::string_view device) {
  if (device == "cpu" || device.starts_with("cuda:") || device.starts_with("xpu:")) return std::string(device);
  return fmt::format("device{}", device.substr(std::min(device.find(':'), device.size())));
}

bool hear_autograd(const KnownTensor& known) {
  const bool is_hooked = original<save> && original<release> && (original<unpack<0>> || original<unpack<1>>);
  for (const std::size_t word : {2, 3}) {  // older releases have a word for each count
    if (is_hooked && contents_of(known.tensor, word) == known.storage && contents_of(known.storage, word) == known.data)
      word_of_contents = word;
  }
  return word_of_contents != 0;
}

std::uintptr_t data_of_storage(std::uintptr_t storage) { return contents_of(storage, word_of_contents); }
std::uintptr_t data_of_tensor(std::uintptr_t tensor) { return data_of_storage(contents_of(tensor, word_of_contents)); }

}  // namespace tally::detail
