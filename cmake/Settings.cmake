# What the project's own targets share, as the interface target tallygrad_internal. None of it reaches users.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON) # dependencies may come from outside the system's folders
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  # The kernels ask for -O3 themselves. Elsewhere it only costs compile time.
  string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
# Most of a file's compile time goes on standard headers, so files are compiled in batches unless the user says not.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)
endif()
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
# CMake pads the RUNPATH of what it will install with empty entries, and each has the loader search the current folder.
# So where the build folder is laid out as an installation is, the library and the commands get the final one at once.
set(built_as_installed OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CONFIGURATION_TYPES AND bin_to_lib STREQUAL "../lib")
  set(built_as_installed ON)
endif()

# Headers sit beside their sources, and links give them the tally/ prefix that they have once installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/tally)
foreach(folder kernels engine nn analysis)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/include/tally/${folder} SYMBOLIC)
endforeach()
set(tally_include_dirs ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include)

add_library(tallygrad_internal INTERFACE)
target_compile_features(tallygrad_internal INTERFACE cxx_std_20)
target_include_directories(tallygrad_internal INTERFACE ${tally_include_dirs})
# Line tables are enough to name a holder, but -g1 would take a debug build's variables away.
set(cxx_options $<$<NOT:$<CONFIG:Debug,RelWithDebInfo>>:-g1> -Wall -Wextra -Wshadow -Wpedantic $<$<BOOL:${TALLY_WERROR}>:-Werror>)
if(TALLY_SANITIZE)
  list(APPEND cxx_options -fsanitize=${TALLY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(tallygrad_internal INTERFACE -fsanitize=${TALLY_SANITIZE})
endif()
target_compile_options(tallygrad_internal INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")
