add_custom_target(examples)
foreach(name resnet18 gpt2)
  add_executable(example-${name} ${name}.cpp)
  target_link_libraries(example-${name} PRIVATE tallygrad tallygrad_internal)
  # Their time goes in the library, so they are built for compile speed.
  target_compile_options(example-${name} PRIVATE -O0)
  add_dependencies(examples example-${name})
endforeach()
