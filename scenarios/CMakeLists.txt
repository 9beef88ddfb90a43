# Each name is a source file (with underscores), an entry in catalogue.cpp and a binary, which cli/ builds.
set(scenario_names conv-backward data-parallel hidden-state transposed-conv batchnorm-double-backward
                   accumulated-loss epoch-total logged-losses eval-with-grad kv-cache running-statistic create-graph
                   context-cycle hook-pile-up pinned-view fragmentation warm-up checkpointing validation-peak)
set(scenario_names ${scenario_names} PARENT_SCOPE)

list(TRANSFORM scenario_names REPLACE "-" "_" OUTPUT_VARIABLE scenario_sources)
list(TRANSFORM scenario_sources APPEND .cpp)
add_library(tally_scenarios STATIC ${scenario_sources} catalogue.cpp run.cpp)
target_include_directories(tally_scenarios PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tally_scenarios PUBLIC tallygrad tallygrad_internal fmt::fmt)
