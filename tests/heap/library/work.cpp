// A library with a leak of each kind, which the tests of both front ends load while their loops run.
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string>
#include <thread>
#include <vector>

namespace {

void* volatile last;

[[gnu::noinline]] void make_workspace(int kind, bool leaks) {
  void* block = nullptr;
  switch (kind) {
    case 0: block = std::malloc(1024); break;
    case 1: block = std::aligned_alloc(64, 3008); break;
    case 2: block = new char[5600]; break;
    case 3: block = mmap(nullptr, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); break;
    default: block = std::realloc(std::calloc(10, 10), 2000);
  }
  last = std::memset(block, 1, 1024);
  if (leaks) return;
  kind == 2 ? delete[] static_cast<char*>(block) : kind == 3 ? void(munmap(block, 1 << 20)) : std::free(block);
}

}  // namespace

namespace dnnl {
[[gnu::noinline]] void remember_kernel(std::size_t bytes) { last = std::malloc(bytes); }
}  // namespace dnnl

extern "C" {

void work(int kind, int leaks) { make_workspace(kind, leaks != 0); }
void work_in_a_thread(int kind, int leaks) { std::thread(make_workspace, kind, leaks != 0).join(); }
void work_like_a_known_cache(std::size_t bytes) { dnnl::remember_kernel(bytes); }

void append(std::size_t numbers) {
  static auto& all = *new std::vector<std::size_t>;
  for (std::size_t i = 0; i < numbers; ++i) all.push_back(all.size() * 2654435761);
}

// Keeps the last `most` blocks.
void keep_recent(std::size_t bytes, std::size_t most) {
  static auto& recent = *new std::deque<std::vector<char>>;
  recent.emplace_back(bytes, 'x');
  while (recent.size() > most) recent.pop_front();
}

// A pool that is joined before each fork, as some BLAS libraries have.
void start_pool() {
  static std::thread* worker = nullptr;
  static std::atomic<bool> stops = false;
  worker = new std::thread([] {
    while (!stops) std::this_thread::yield();
    make_workspace(0, false);
  });
  pthread_atfork(
      [] {
        stops = true;
        if (worker->joinable()) worker->join();
      },
      nullptr, nullptr);
}

void churn(int blocks) {
  for (int i = 0; i < blocks; ++i) {
    last = std::malloc(16 + i % 200);
    std::free(last);
  }
}
}
