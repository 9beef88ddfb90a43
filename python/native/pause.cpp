#include "pause.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <algorithm>
#include <thread>

#include "frames.h"
#include "line_tracer.h"
#include "quiet.h"
#include "tally/analysis/process/kernel_table.h"

namespace tally::python {
namespace {

using namespace std::chrono_literals;
using Time = std::chrono::steady_clock;

// The GIL guards it.
struct World {
  PyThreadState *pauser = nullptr, *exiting = nullptr;
  std::set<PyThreadState*> stopped;
  std::unordered_map<long, std::pair<std::int64_t, Time::time_point>> still;  // a thread's CPU time, and since when
};

World& world() {
  static World* own = [] {
    pthread_atfork(nullptr, nullptr, [] { own = new World; });
    return new World;
  }();
  return *own;
}

// A daemon thread may be ended as it takes the GIL back, which no destructor would survive.
void without_the_gil(const auto& work) {
  PyThreadState* thread = PyEval_SaveThread();
  work();
  PyEval_RestoreThread(thread);
}

void sleep_a_little(Time::time_point began) {
  without_the_gil(
      [&] { std::this_thread::sleep_for(std::min<Time::duration>(100us + (Time::now() - began) / 8, 2ms)); });
}

nb::object top_frame(PyThreadState* thread) {
  return nb::steal(reinterpret_cast<PyObject*>(PyThreadState_GetFrame(thread)));
}

std::string file_of(nb::handle frame) { return text_of(code_of(frame).attr("co_filename")); }

// A backward goes on in PyTorch's own threads while its caller waits, or runs a hook.
bool is_in_a_backward(PyThreadState* thread) {
  return std::ranges::any_of(stack_of(top_frame(thread)), [](const nb::object& frame) {
    return file_of(frame).ends_with("/torch/autograd/__init__.py");
  });
}

std::filesystem::path folder_of(long thread) { return "/proc/self/task/" + std::to_string(thread); }

bool is_running(long thread) {
  return detail::KernelTable(folder_of(thread) / "status").words("State:").starts_with('R');
}

// An operation sleeps only on a lock, while its helpers finish, and not for long.
bool is_waiting_outside(long thread, std::int64_t cpu_time) {
  auto& [seen, since] = world().still[thread];
  if (std::exchange(seen, cpu_time) != cpu_time) since = Time::now();
  return Time::now() - since > 100ms ||
         detail::KernelTable(folder_of(thread) / "syscall")[""].value_or(SYS_futex) != SYS_futex;
}

std::int64_t cpu_time_of(PyThreadState* thread) {
  clockid_t clock = 0;
  timespec time = {};
  if (pthread_getcpuclockid(thread->thread_id, &clock) == 0) clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// The threads that are running Python code, or a call that it has made.
template <class Visit>
void for_each_other(const Visit& visit) {
  for (PyThreadState* each = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); each;
       each = PyThreadState_Next(each)) {
    if (each != PyThreadState_Get() && top_frame(each).is_valid()) visit(each);
  }
}

bool are_all_still(const std::string& standard) {
  std::vector<long> others;
  for_each_other([&](PyThreadState* each) {
    if (!world().stopped.contains(each)) others.push_back(native_id_of(each));
  });
  // A thread that waits for the GIL sleeps too, until the GIL is free. It may wake another as it stops, so look twice.
  bool are_still = true;
  without_the_gil([&] {
    for (int look = 0; look < 2; ++look) are_still = are_still && std::ranges::none_of(others, is_running);
  });
  for_each_other([&](PyThreadState* each) {
    if (!are_still || world().stopped.contains(each)) return;
    const std::string file = file_of(top_frame(each));
    const bool is_pythons_own = file.starts_with(standard) && file.find("-packages/") == std::string::npos;
    are_still = std::ranges::count(others, native_id_of(each)) > 0 && !is_in_a_backward(each) &&
                (is_pythons_own || is_waiting_outside(native_id_of(each), cpu_time_of(each)));
  });
  return are_still;
}

int stop_at_a_call(PyObject* /*unused*/, PyFrameObject* /*frame*/, int /*what*/, PyObject* /*argument*/) {
  Pause::wait_here();
  return 0;
}

}  // namespace

bool Pause::is_on() { return world().pauser != nullptr; }

void Pause::wait_here() {
  if (world().pauser) wait_while([] { return world().pauser && world().pauser != PyThreadState_Get(); });
}

// Not for ever: a finalizer that the watcher has set off may need a lock that this thread has.
void Pause::wait_while(const std::function<bool()>& must_wait) {
  PyThreadState* thread = PyThreadState_Get();
  if (!must_wait() || is_in_a_backward(thread)) return;
  world().stopped.insert(thread);
  for (const auto began = Time::now(); must_wait() && Time::now() - began < 1min;) sleep_a_little(began);
  world().stopped.erase(thread);
}

void Pause::let_others_go() {
  for (const auto began = Time::now(); !is_on() && !world().stopped.empty() && Time::now() - began < 5ms;)
    sleep_a_little(began);
}

void Pause::see_others_out() {
  world().exiting = PyThreadState_Get();
  for (const auto began = Time::now();
       (Quiet::is_active_in_another_thread() || !world().stopped.empty()) && Time::now() - began < 5s;)
    sleep_a_little(began);
}

bool Pause::is_shut_out() { return world().exiting && world().exiting != PyThreadState_Get(); }

Pause::Pause(Host& host, std::chrono::milliseconds patience) {
  wait_here();
  if (world().pauser) {
    holds_ = world().pauser == PyThreadState_Get();
    return;
  }
  bool is_alone = true;
  for_each_other([&](PyThreadState*) { is_alone = false; });
  if (is_alone) return;
  world().pauser = PyThreadState_Get();
  is_outermost_ = true;
  // A debugger or a coverage tool keeps its trace function, and the threads then stop at their next call.
  const bool may_trace = !is_traced_by_another(LineTracer::trace);
  uses_profiler_ = !may_trace && !is_profiled();
  for (const auto began = Time::now();;) {
    if (may_trace) trace_new_threads(LineTracer::trace);
    if (uses_profiler_) profile_all_threads(stop_at_a_call);
    holds_ = are_all_still(host.standard_library);
    if (holds_ || Time::now() - began > patience) return;
    sleep_a_little(began);
  }
}

Pause::~Pause() {
  if (!is_outermost_) return;
  const nb::error_scope keep_any_error;
  world().pauser = nullptr;
  if (uses_profiler_) profile_all_threads(nullptr);
  LineTracer::stop_if_idle();
  std::erase_if(world().still, [](const auto& each) { return Time::now() - each.second.second > 1h; });
}

}  // namespace tally::python
