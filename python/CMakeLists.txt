# The module tallygrad._native: the analysis without the engine, and what reads a Python process.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
tally_require(python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}-dev Python_Development.Module_FOUND)
tally_stop_if_missing()

if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  message(FATAL_ERROR "tallygrad needs a Python with the GIL, to read objects while they hold still. "
                      "${Python_EXECUTABLE} is a free-threaded build.")
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "tallygrad needs nanobind:\n  ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# The process also holds PyTorch's copies of fmt and nlohmann/json, which must not meet ours.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(tally_fmt fmt::fmt-header-only)
add_subdirectory(${PROJECT_SOURCE_DIR}/analysis ${PROJECT_BINARY_DIR}/analysis)

set(CMAKE_UNITY_BUILD OFF)
file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${native_sources} ${PROJECT_SOURCE_DIR}/cli/snapshot.cpp)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(_native PRIVATE tallygrad_analysis CLI11::CLI11)
target_compile_definitions(_native PRIVATE TALLY_VERSION="${PROJECT_VERSION}")
# Parsing takes no time to run, and optimising CLI11 takes long.
set_source_files_properties(native/snapshot.cpp ${PROJECT_SOURCE_DIR}/cli/snapshot.cpp PROPERTIES COMPILE_OPTIONS -O0)

# A conda Python loads its own libstdc++, which is often older than the compiler's, so the module carries a private one.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ TALLY_HAS_STATIC_LIBSTDCXX)
if(TALLY_HAS_STATIC_LIBSTDCXX AND NOT TALLY_SANITIZE)
  target_link_options(_native PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
set_target_properties(_native PROPERTIES INSTALL_RPATH "")

option(TALLY_PYTHON_IN_PLACE "Put the module in python/tallygrad, where PYTHONPATH=python finds it" ON)
if(TALLY_PYTHON_IN_PLACE)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tallygrad)
endif()

install(TARGETS _native LIBRARY DESTINATION tallygrad)
