# Run by cpack: builds the libraries of Archive.cmake, and puts them in place of the one for this machine.
set(lib ${CPACK_TEMPORARY_DIRECTORY}/${CPACK_TALLY_LIBDIR})
if(NOT CPACK_INSTALL_CMAKE_PROJECTS) # an archive of the source
  return()
elseif(NOT EXISTS ${lib}/libtallygrad.so)
  message(FATAL_ERROR "expected the library in ${lib}. The archive takes no install prefix or absolute folder")
endif()

list(TRANSFORM CPACK_TALLY_LEVELS PREPEND tallygrad- OUTPUT_VARIABLE targets)
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
execute_process(COMMAND ${CMAKE_COMMAND} --build ${CPACK_TALLY_BUILD} --parallel ${cores} --target ${targets}
                COMMAND_ERROR_IS_FATAL ANY)

file(GLOB replaced ${lib}/libtallygrad.so.*)
file(REMOVE ${replaced})
file(GLOB modules RELATIVE ${lib} ${lib}/libtallygrad-cuda*)
foreach(level IN LISTS CPACK_TALLY_LEVELS)
  file(GLOB library ${CPACK_TALLY_BUILD}/levels/${level}/libtallygrad.so.*)
  if(level STREQUAL x86-64)
    file(COPY ${library} DESTINATION ${lib})
    continue()
  endif()
  file(COPY ${library} DESTINATION ${lib}/glibc-hwcaps/${level})
  foreach(module IN LISTS modules) # which is looked for beside the library
    file(CREATE_LINK ../../${module} ${lib}/glibc-hwcaps/${level}/${module} SYMBOLIC)
  endforeach()
endforeach()
