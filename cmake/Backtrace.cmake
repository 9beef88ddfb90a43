# libbacktrace ships inside GCC, in a folder that other compilers do not search.
file(GLOB gcc_folders /usr/lib/gcc/*/* /usr/lib64/gcc/*/*)
list(SORT gcc_folders COMPARE NATURAL ORDER DESCENDING)
set(hints ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} ${gcc_folders})
find_library(TALLY_BACKTRACE_LIBRARY backtrace HINTS ${hints})
find_file(TALLY_BACKTRACE_HEADER backtrace.h HINTS ${hints} PATH_SUFFIXES include)
tally_require(g++ TALLY_BACKTRACE_LIBRARY TALLY_BACKTRACE_HEADER)
if(NOT TALLY_BACKTRACE_HEADER)
  return()
endif()

# That folder also has GCC's own intrinsics, which would break Clang, so only this header is made visible.
configure_file(${TALLY_BACKTRACE_HEADER} ${PROJECT_BINARY_DIR}/backtrace/backtrace.h COPYONLY)
add_library(libbacktrace INTERFACE IMPORTED)
target_include_directories(libbacktrace INTERFACE ${PROJECT_BINARY_DIR}/backtrace)
target_link_libraries(libbacktrace INTERFACE ${TALLY_BACKTRACE_LIBRARY})
