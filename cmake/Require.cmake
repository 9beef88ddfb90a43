# Collects what is missing, so that one message names every package to install.

# Notes the Debian package PACKAGE as missing unless every variable named after it is true.
function(tally_require package)
  foreach(variable IN LISTS ARGN)
    if(NOT ${variable})
      set_property(GLOBAL APPEND PROPERTY tally_missing_packages ${package})
      return()
    endif()
  endforeach()
endfunction()

# Finds the CMake package NAME, which the Debian package PACKAGE holds. Other arguments go to find_package.
macro(tally_find package name)
  find_package(${name} QUIET ${ARGN})
  tally_require(${package} ${name}_FOUND)
endmacro()

function(tally_stop_if_missing)
  get_property(missing GLOBAL PROPERTY tally_missing_packages)
  if(missing)
    list(JOIN missing " " missing)
    message(FATAL_ERROR "tallygrad needs headers or libraries that were not found. On Debian or Ubuntu:\n"
                        "  sudo apt-get install ${missing}\n"
                        "If they are installed elsewhere, add that folder to CMAKE_PREFIX_PATH.")
  endif()
endfunction()
