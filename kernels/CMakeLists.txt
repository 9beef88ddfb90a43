# The CPU kernels as the object library `name`, for the instruction set that the other arguments choose.
function(tally_cpu_kernels name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cpu/*.cpp)
  add_library(${name} OBJECT ${sources})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(${name} PRIVATE tallygrad_internal Eigen3::Eigen Threads::Threads)

  # Giving up errno and floating-point traps lets loops with a branch or a square root vectorise, and changes no result.
  # OpenMP only marks loops to vectorise, which needs no library.
  target_compile_options(${name} PRIVATE ${ARGN} -fopenmp-simd -fno-math-errno -fno-trapping-math
    $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(${name} PRIVATE -mprefer-vector-width=512)
  endif()

  # Under a sanitizer -O3 multiplies the compile time and buys little.
  get_directory_property(inherited_options COMPILE_OPTIONS)
  get_target_property(internal_options tallygrad_internal INTERFACE_COMPILE_OPTIONS)
  if(NOT "${CMAKE_CXX_FLAGS};${inherited_options};${internal_options}" MATCHES "-fsanitize")
    target_compile_options(${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
  endif()
endfunction()

tally_cpu_kernels(tallygrad_cpu $<$<BOOL:${TALLY_NATIVE}>:-march=native>)

# The whole library as the target tallygrad-LEVEL, in levels/LEVEL, with such kernels. It is built only on demand.
function(tally_library_again level)
  get_target_property(libraries tallygrad LINK_LIBRARIES)
  list(REMOVE_ITEM libraries tallygrad_cpu)
  tally_cpu_kernels(kernels-${level} ${ARGN})
  add_library(tallygrad-${level} SHARED $<TARGET_OBJECTS:tallygrad>)
  target_link_libraries(tallygrad-${level} PRIVATE kernels-${level} ${libraries})
  target_link_options(tallygrad-${level} PRIVATE $<TARGET_PROPERTY:tallygrad,LINK_OPTIONS>)
  set_target_properties(kernels-${level} tallygrad-${level} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  set_target_properties(tallygrad-${level} PROPERTIES OUTPUT_NAME tallygrad VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/levels/${level}
    BUILD_WITH_INSTALL_RPATH ON)
endfunction()
