#pragma once

namespace cli {

// `only` names the scenario of a tally-SCENARIO binary, and is null for `tally`.
int command_main(int argc, char** argv, const char* only);

}  // namespace cli
