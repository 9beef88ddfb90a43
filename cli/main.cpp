// The entry of every command. The build sets TALLY_SCENARIO to a scenario's name, or to nullptr for `tally`.
#include "command.h"

int main(int argc, char** argv) { return cli::command_main(argc, argv, TALLY_SCENARIO); }
