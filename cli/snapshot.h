#pragma once

#include <CLI/CLI.hpp>

namespace cli {

// Adds the command `snapshot`, which runs as soon as it has been parsed.
CLI::App* add_snapshot_command(CLI::App& app);

}  // namespace cli
