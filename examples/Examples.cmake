# build/examples/NAME. Only a program that builds its engine from a model needs libkiln-build.
function(kiln_example name library)
  add_executable(example-${name} examples/${name}.c)
  target_link_libraries(example-${name} PRIVATE ${library})
  set_target_properties(example-${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples BUILD_RPATH "$ORIGIN/..")
endfunction()

kiln_example(dronet kiln-build)
kiln_example(emotion kiln)

# What the frame call of examples/emotion.c costs.
add_executable(bench-faces bench/faces.c)
target_include_directories(bench-faces PRIVATE src)
target_link_libraries(bench-faces PRIVATE kiln)
