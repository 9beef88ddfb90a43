# A user's project, built against the installed package by ./check. PROGRAM lists more programs to build.
cmake_minimum_required(VERSION 3.22)
project(uses_tallygrad CXX)

find_package(tallygrad REQUIRED)
add_compile_options(-Wall -Wextra -Werror)
enable_testing()

foreach(source example.cpp ${PROGRAM})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tallygrad::tallygrad)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_compile_options(example PRIVATE -g)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "history.*total \\+= loss")

# A store in a file without debug information has no line, and the line that made the tensor does not stand in for it.
add_executable(half-debugged ../holder/two_files/main.cpp ../holder/two_files/loss.cpp)
set_source_files_properties(../holder/two_files/main.cpp PROPERTIES COMPILE_OPTIONS -g0)
set_source_files_properties(../holder/two_files/loss.cpp PROPERTIES COMPILE_OPTIONS -g)
target_link_libraries(half-debugged PRIVATE tallygrad::tallygrad)
add_test(NAME half-debugged COMMAND half-debugged)
set_tests_properties(half-debugged PROPERTIES PASS_REGULAR_EXPRESSION "held at +an unknown line")

# The holder is named at every level of optimisation, and its cause without debug information too.
find_package(Threads REQUIRED)
file(GLOB holder_sources ../holder/*.cpp)
foreach(flags "-O0;-g" "-O2;-g" "-O2;-g0")
  string(REPLACE ";" "" name "holder${flags}")
  add_executable(${name} ${holder_sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  target_compile_options(${name} PRIVATE ${flags})
  target_link_libraries(${name} PRIVATE tallygrad::tallygrad Threads::Threads)
  if("-g0" IN_LIST flags)
    target_compile_definitions(${name} PRIVATE WITHOUT_LINES)
  endif()
  add_test(NAME ${name} COMMAND ${name})
endforeach()
