# A user's project that pulls tallygrad from URL at COMMIT, and checks that it comes alone and changes nothing.
cmake_minimum_required(VERSION 3.22)
project(fetches_tallygrad CXX)
enable_testing()

function(expect what expected got)
  if(NOT got STREQUAL expected)
    message(SEND_ERROR "${what}: expected \"${expected}\", got \"${got}\"")
  endif()
endfunction()

set(settings CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_FLAGS_RELEASE CMAKE_CXX_STANDARD CMAKE_CXX_EXTENSIONS
             CMAKE_UNITY_BUILD CMAKE_INSTALL_RPATH CMAKE_RUNTIME_OUTPUT_DIRECTORY BUILD_SHARED_LIBS CPACK_SOURCE_TGZ)
foreach(setting IN LISTS settings)
  set(before_${setting} "${${setting}}")
endforeach()

# The library needs neither.
set(CMAKE_DISABLE_FIND_PACKAGE_Catch2 ON)
set(CMAKE_DISABLE_FIND_PACKAGE_CLI11 ON)
include(FetchContent)
FetchContent_Declare(tallygrad GIT_REPOSITORY ${URL} GIT_TAG ${COMMIT})
FetchContent_MakeAvailable(tallygrad)

foreach(setting IN LISTS settings)
  expect(${setting} "${before_${setting}}" "${${setting}}")
endforeach()
get_directory_property(folders DIRECTORY ${tallygrad_SOURCE_DIR} SUBDIRECTORIES)
expect("the folders built" "${tallygrad_SOURCE_DIR}/kernels;${tallygrad_SOURCE_DIR}/analysis" "${folders}")
get_directory_property(targets DIRECTORY ${tallygrad_SOURCE_DIR} BUILDSYSTEM_TARGETS)
list(FILTER targets EXCLUDE REGEX "^tallygrad")
expect("targets that could clash with the user's" "" "${targets}")

add_executable(example ../example.cpp)
target_link_libraries(example PRIVATE tallygrad::tallygrad)
target_compile_options(example PRIVATE -g)
set_target_properties(example PROPERTIES EXPORT_COMPILE_COMMANDS ON)
add_test(NAME example COMMAND example)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "history.*total \\+= loss")
