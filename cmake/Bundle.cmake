# Run by the target gpu-check: fills FOLDER with PROGRAMS, LIBRARY, MODULE and the shared libraries that they need.
cmake_minimum_required(VERSION 3.22)

# NVIDIA's libraries are too large to carry, and the C and C++ runtimes must match the other machine's loader.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAMS} RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^libcu" "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
list(FILTER needed EXCLUDE REGEX "/libtallygrad[^/]*$")

file(REMOVE_RECURSE ${FOLDER})
function(carry place)
  file(MAKE_DIRECTORY ${FOLDER}/${place})
  foreach(file IN LISTS ARGN)
    get_filename_component(name ${file} NAME)
    execute_process(COMMAND ${STRIP} --strip-debug -o ${FOLDER}/${place}/${name} ${file} COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
endfunction()
carry(bin ${PROGRAMS})
carry(lib ${LIBRARY} ${MODULE} ${needed})
file(COPY ${SOURCE}/tests/cuda/check.sh DESTINATION ${FOLDER})
file(COPY ${SOURCE}/bench/compare.py ${SOURCE}/bench/peer.py ${SOURCE}/bench/peer_models.py DESTINATION ${FOLDER}/bench)
file(COPY ${SOURCE}/python/tests/test_cuda.py ${SOURCE}/python/tests/harness.py DESTINATION ${FOLDER}/python/tests)
execute_process(COMMAND git -C ${SOURCE} describe --always --dirty OUTPUT_FILE ${FOLDER}/commit ERROR_QUIET)

file(GLOB_RECURSE carried ${FOLDER}/*)
set(total 0)
foreach(file IN LISTS carried)
  file(SIZE ${file} size)
  math(EXPR total "${total} + ${size}")
endforeach()
math(EXPR mebibytes "${total} >> 20")
if(mebibytes GREATER_EQUAL 50)
  message(FATAL_ERROR "${FOLDER} should be under 50 MiB, and is ${mebibytes}")
endif()
message(STATUS "Copy ${FOLDER} (${mebibytes} MiB) to a machine with a GPU, and run check.sh in it")
