add_executable(tally-bench main.cpp workloads.cpp)
target_include_directories(tally-bench PRIVATE ${PROJECT_SOURCE_DIR}/scenarios ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(tally-bench PRIVATE tallygrad tallygrad_internal CLI11::CLI11 fmt::fmt)
# Parsing and printing take no time to run, and optimising CLI11 takes long.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(tally-bench-kernels kernels.cpp operations.cpp)
  target_link_libraries(tally-bench-kernels PRIVATE tallygrad tallygrad_internal benchmark::benchmark fmt::fmt)
endif()

add_executable(tally-bench-holder holder.cpp workloads.cpp)
target_include_directories(tally-bench-holder PRIVATE ${PROJECT_SOURCE_DIR}/scenarios ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(tally-bench-holder PRIVATE tallygrad tallygrad_internal fmt::fmt)
