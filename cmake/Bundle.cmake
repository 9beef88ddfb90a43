# Run by the target gpu-check, to which scripts/gpu_bundle adds the watcher: fills FOLDER with PROGRAMS, LIBRARY, MODULE and the shared libraries that they need.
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
    # CMake pads a RUNPATH with empty entries, as room for the installed one, and each means the current folder.
    set(entries "")
    file(READ_ELF ${file} RUNPATH entries RPATH entries)
    if(NOT entries STREQUAL "")
      list(REMOVE_ITEM entries "")
      list(JOIN entries ":" runpath)
      file(RPATH_SET FILE ${FOLDER}/${place}/${name} NEW_RPATH "${runpath}")
    endif()
  endforeach()
endfunction()
carry(bin ${PROGRAMS})
carry(lib ${LIBRARY} ${MODULE} ${needed})
file(COPY ${SOURCE}/tests/cuda/check.sh DESTINATION ${FOLDER})
file(COPY ${SOURCE}/bench/compare.py ${SOURCE}/bench/peer.py ${SOURCE}/bench/peer_models.py DESTINATION ${FOLDER}/bench)
file(COPY ${SOURCE}/python/tests/test_cuda.py ${SOURCE}/python/tests/harness.py DESTINATION ${FOLDER}/python/tests)
execute_process(COMMAND git -C ${SOURCE} describe --always --dirty OUTPUT_FILE ${FOLDER}/commit ERROR_QUIET)
