#include "snapshot.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "cli/snapshot.h"
#include "tally/engine/core/error.h"

namespace tally::python {
namespace {

void parse_and_run(const std::vector<std::string>& arguments) {
  CLI::App app("", "tallygrad");
  cli::add_snapshot_command(app);
  app.require_subcommand(0, 1);
  std::vector<std::string> last_first(arguments.rbegin(), arguments.rend());
  last_first.emplace_back("snapshot");
  try {
    app.parse(last_first);
  } catch (const CLI::Success& help) {
    app.exit(help);
  } catch (const CLI::ParseError& error) {
    throw Error(fmt::format("[usage] {}. --help lists what is expected", error.what()));
  }
}

}  // namespace

int snapshot_main(const std::vector<std::string>& arguments) {
  try {
    parse_and_run(arguments);
    if (std::fflush(stdout) != 0) throw Error(fmt::format("[output] could not write: {}", std::strerror(errno)));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "tallygrad: {}\n", error.what());
    return dynamic_cast<const Error*>(&error) ? 2 : 1;
  }
}

}  // namespace tally::python
