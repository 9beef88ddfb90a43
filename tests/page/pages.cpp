// Writes the pages of a user's program that browse.py opens: pages FOLDER.
#include <tally/tally.h>

#include <fstream>
#include <string>
#include <vector>

using namespace tally;

namespace {

struct Hostile : Object {
  std::string describe() const override { return "</script><img src=x onerror=alert(1)> \xff /*data*/"; }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::string folder = argv[1];

  std::vector<Ref<Hostile>> objects;
  check_growth([&] {
    objects.push_back(make<Hostile>());  // <!-- <script>alert("source")</script> &amp;
  }).write_html(folder + "/hostile.html");

  Tensors kept;
  std::int64_t step = 0;
  const auto leak = [&] {
    ++step;
    kept.push_back(empty({step * step % 9973 + 1}, {.device = "meta"}));
  };
  check_growth(leak, {.steps = 100'000}).write_html(folder + "/long.html");

  check_growth([] { zeros({1 << 20}).exp(); }).write_html(folder + "/flat.html");

  GrowthMonitor().partial_report().write_html(folder + "/empty.html");

  // Sizes with format_bytes's text for each, on both sides of every change of unit or digits, and at ties.
  std::ofstream sizes(folder + "/sizes.txt");
  for (int shift = 0; shift <= 40; shift += 10) {
    for (const std::int64_t eighths : {0, 8, 9, 11, 98, 804, 812, 7995, 7996, 8004, 8188, 8192, 81'916, 81'920}) {
      for (const std::int64_t offset : {-1, 0, 1}) {
        const std::int64_t bytes = (eighths << shift) / 8 + offset;
        sizes << bytes << ' ' << format_bytes(bytes) << '\n';
      }
    }
  }
}
