// The heap, by stack: in the program's own containers, and in a library that is loaded while the loop runs.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <tally/catch.h>
#include <tally/tally.h>
#include <unistd.h>

#include <atomic>
#include <list>
#include <random>
#include <thread>

#include "../../examples/resnet18.h"

using namespace tally;

namespace {

struct Library {
  Library() = default;
  ~Library() {
    if (handle) dlclose(handle);
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    if (!handle) handle = dlopen(TALLY_WORK_LIBRARY, RTLD_NOW);
    reinterpret_cast<void (*)(Arguments...)>(dlsym(handle, name))(arguments...);
  }
  void* handle = nullptr;
};

Finding only_finding(const GrowthReport& report, const std::string& mark) {
  CAPTURE(report);
  REQUIRE(report.findings().size() == 1);
  const Finding& finding = report.findings()[0];
  CHECK(finding.cause == Cause::foreign);
  CHECK(std::ranges::any_of(finding.lines, [&](const SourceLine& line) { return line.text.ends_with("// " + mark); }));
  return finding;
}

double rate_of(const GrowthReport& report) { return report.per_step().foreign_bytes.value_or(-1); }

}  // namespace

TEST_CASE("each way to allocate is named, with its exact bytes", "[kinds]") {
  const std::array<double, 5> bytes = {1024, 3008, 5600, static_cast<double>(sysconf(_SC_PAGESIZE)), 2000};
  for (int kind = 0; kind < 5; ++kind) {
    CAPTURE(kind);
    Library library;
    const GrowthReport report = check_growth([&] {
      library.call("work", kind, 1);  // calls
    });
    const Finding finding = only_finding(report, "calls");
    CHECK(rate_of(report) == bytes[kind]);
    CHECK(finding.native_stack.at(0).function == "make_workspace");
    CHECK(finding.native_stack.at(0).library == "libwork.so");
    CHECK(report.to_json().find(R"("native_stack":[{"function":"make_workspace")") != std::string::npos);
    CHECK_NO_GROWTH([&] { library.call("work", kind, 0); });
  }
}

TEST_CASE("a leak in another thread has its function", "[kinds]") {
  Library library;
  const GrowthReport report = check_growth([&] { library.call("work_in_a_thread", 0, 1); });
  CHECK(report.findings().at(0).native_stack.at(0).function == "make_workspace");
}

TEST_CASE("a large buffer's noise hides no small leak", "[kinds]") {
  std::mt19937 random(1);
  std::vector<char> buffer;
  std::list<std::string> log;
  const GrowthReport report = check_growth([&] {
    buffer = std::vector<char>(random() % 10'000'000);
    log.emplace_back(200, 'x');  // keeps
  });
  only_finding(report, "keeps");
}

TEST_CASE("a container that two lines add to is one leak", "[kinds]") {
  std::string text;
  const GrowthReport report = check_growth(
      [&] {
        text.append(700, 'a');  // adds
        text.append(300, 'b');  // adds
      },
      {.steps = 100});
  only_finding(report, "adds");
}

TEST_CASE("a container that doubled long ago is seen to fill, and a buffer that is written over is not", "[kinds]") {
  for (const bool appends : {true, false}) {
    std::vector<int> values;
    int step = 0;
    const GrowthReport report = check_growth(
        [&] {
          if (++step == 100) values.assign(100'000, 7);
          if (step <= 100) return;
          values.insert(values.end(), 250, step);  // adds
          if (!appends) std::ranges::fill(values, step);
        },
        {.steps = 300});
    CHECK(report.grows() == appends);
  }
}

TEST_CASE("a ring that was full before the check is flat, and hides no leak", "[kinds]") {
  std::mt19937 random(1);
  Library library;
  const auto turn = [&] { library.call("keep_recent", std::size_t{20'000 + random() % 40'000}, std::size_t{100}); };
  for (int i = 0; i < 100; ++i) turn();
  CHECK_NO_GROWTH(turn);
  const GrowthReport report = check_growth([&] {
    turn();
    library.call("work", 0, 1);  // calls
  });
  only_finding(report, "calls");
}

TEST_CASE("a mapping that is trimmed keeps its weight", "[kinds]") {
  constexpr std::size_t part = 1 << 16;
  const GrowthReport report = check_growth([&] {
    void* pages = mmap(nullptr, 3 * part, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);  // maps
    char* kept = static_cast<char*>(pages) + part;
    munmap(pages, part);
    munmap(kept + part, part);
    std::fill_n(kept, part, 1);
  });
  only_finding(report, "maps");
}

TEST_CASE("malloc's total speaks for calls that no hook hears", "[windows]") {
  auto* const take = reinterpret_cast<void* (*)(std::size_t)>(dlsym(RTLD_DEFAULT, "malloc"));
  auto* const give_back = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "free"));
  std::vector<void*> blocks(30);
  std::size_t step = 0;
  CHECK(check_growth([&] { blocks[step++] = take(100'000); }).grows());
  std::ranges::for_each(blocks, give_back);

  std::mt19937 random(1);
  std::array<void*, 8> ring = {};
  CHECK_NO_GROWTH([&] { give_back(std::exchange(ring[++step % ring.size()], std::malloc(random() % 100'000))); },
                  {.steps = 300});
  std::ranges::for_each(ring, give_back);
}

TEST_CASE("a block with a guard page is not read", "[harm]") {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* smaller = nullptr;
  CHECK_NO_GROWTH([&] {
    void* guarded = std::aligned_alloc(page, 2 * page);
    mprotect(guarded, page, PROT_NONE);
    std::free(smaller);
    mprotect(guarded, page, PROT_READ | PROT_WRITE);
    std::free(guarded);
    smaller = std::malloc(page);
  });
  std::free(smaller);
}

TEST_CASE("a known cache is a note, until it is far beyond its bound", "[windows]") {
  Library library;
  const GrowthReport report = check_growth([&] { library.call("work_like_a_known_cache", std::size_t{5000}); });
  CHECK(report.verdict() == GrowthVerdict::flat);
  CHECK(report.notes().at(0).starts_with("oneDNN's cache of kernels"));
  CHECK(report.notes().at(0).find("4.88 KiB a step") != std::string::npos);
  CHECK(check_growth([&] { library.call("work_like_a_known_cache", std::size_t{80} << 20); }).grows());
}

TEST_CASE("a loop of many blocks is recorded in windows, which a late leak opens", "[windows]") {
  for (const int from : {1, 210, 1000}) {
    CAPTURE(from);
    Library library;
    int step = 0;
    const GrowthReport report = check_growth(
        [&] {
          library.call("churn", 37'000);
          library.call("work", 2, int{++step >= from});  // calls
        },
        {.steps = 260});
    if (from == 1000) CHECK_FALSE(report.grows());
    if (from < 1000) only_finding(report, "calls");
    if (from < 1000) CHECK(rate_of(report) == 5600);
  }
}

TEST_CASE("1 KiB a step is named beside ResNet-18", "[resnet]") {
  Library library;
  examples::ResNet18 model;
  optim::SGD optimizer(model.parameters(), {.lr = 1e-3});
  const GrowthReport report = check_growth([&] {
    optimizer.zero_grad();
    model(randn({2, 3, 32, 32})).square().mean().backward();
    optimizer.step();
    library.call("work", 0, 1);  // calls
  });
  only_finding(report, "calls");
  CHECK(rate_of(report) == 1024);
}

TEST_CASE("the hooks are gone after a check, and keep no library loaded", "[harm]") {
  const auto slot_of_free = [] { return reinterpret_cast<void*>(&std::free); };
  void* const before = slot_of_free();
  {
    Library library;
    void* during = nullptr;
    check_growth([&] {
      library.call("churn", 1);
      during = slot_of_free();
    });
    CHECK(during != before);
  }
  CHECK(slot_of_free() == before);
  CHECK(dlopen(TALLY_WORK_LIBRARY, RTLD_NOW | RTLD_NOLOAD) == nullptr);
}

TEST_CASE("checks come and go beside threads that allocate, load libraries and fork", "[harm]") {
  std::atomic<bool> stops = false;
  std::thread loader([&] {
    while (!stops) Library().call("churn", 100);
  });
  for (int check = 0; check < 40; ++check) {
    GrowthMonitor monitor;
    for (int step = 0; step < 5; ++step) monitor.step();
    const pid_t child = fork();
    if (child == 0) _exit(std::string(100, 'x').size() == 100 ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
  }
  stops = true;
  loader.join();
}
