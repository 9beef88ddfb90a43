add_library(tally_command STATIC command.cpp job.cpp process.cpp snapshot.cpp table.cpp)
target_link_libraries(tally_command PUBLIC tally_scenarios PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tally_command PRIVATE TALLY_VERSION="${PROJECT_VERSION}")
# Parsing and printing take no time to run, and optimising CLI11 takes long.
target_compile_options(tally_command PRIVATE -O0)

function(tally_command target scenario)
  add_executable(${target} main.cpp)
  target_compile_definitions(${target} PRIVATE TALLY_SCENARIO=${scenario})
  target_link_libraries(${target} PRIVATE tally_command)
  install(TARGETS ${target})
  add_dependencies(commands ${target})
endfunction()

add_custom_target(commands)
tally_command(tally nullptr)
foreach(name IN LISTS scenario_names)
  tally_command(tally-${name} "\"${name}\"")
endforeach()
