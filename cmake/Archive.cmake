# `cpack` archives all that is installed. On x86-64 it builds the library once more for each level of the instruction
# set, and glibc's loader takes the best that the CPU can run. Only the kernels differ.
set(CPACK_GENERATOR TGZ)
set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(CPACK_TALLY_LEVELS x86-64 x86-64-v3 x86-64-v4)
  foreach(level IN LISTS CPACK_TALLY_LEVELS)
    tally_library_again(${level} -march=${level})
  endforeach()
  set(CPACK_TALLY_BUILD ${PROJECT_BINARY_DIR})
  set(CPACK_TALLY_LIBDIR ${CMAKE_INSTALL_LIBDIR})
  set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/StageLevels.cmake)
elseif(TALLY_NATIVE)
  string(APPEND CPACK_SYSTEM_NAME -native) # only CPUs like this one can run it
endif()

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/[.]git(/|$)" "^${PROJECT_SOURCE_DIR}/build")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
