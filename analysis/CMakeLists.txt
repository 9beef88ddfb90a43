# The analysis outside collect/, with the little of the engine that it uses. It needs no tensor, kernel or Eigen.
file(GLOB analysis_sources CONFIGURE_DEPENDS balance/*.cpp growth/*.cpp holder/*.cpp job/*.cpp peak/*.cpp process/*.cpp
     report/*.cpp snapshot/*.cpp ${PROJECT_SOURCE_DIR}/engine/core/*.cpp)
foreach(name allocator breakdown device drivers segments)
  list(APPEND analysis_sources ${PROJECT_SOURCE_DIR}/engine/memory/${name}.cpp)
endforeach()

add_library(tallygrad_analysis OBJECT ${analysis_sources})
set_target_properties(tallygrad_analysis PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(tallygrad_analysis PUBLIC tallygrad_internal ${tally_fmt} nlohmann_json::nlohmann_json ZLIB::ZLIB
                                                tallygrad_dwarf ${CMAKE_DL_LIBS})
target_compile_options(tallygrad_analysis PRIVATE ${tally_library_options})

file(GLOB page_files RELATIVE ${PROJECT_SOURCE_DIR} report/*.html report/*.css report/*.js)
tally_embed(tallygrad_analysis page_files ${page_files})
tally_embed(tallygrad_analysis lesson_files docs/lessons.md)
