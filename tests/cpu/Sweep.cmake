# The CPU backend's sweep as a program that needs no other library, so that it can be cross-built.
add_executable(cpu_sweep EXCLUDE_FROM_ALL tests/cpu/sweep.c tests/support/cpu_sweep.c tests/support/cpu_op_sweep.c
               tests/support/random_graph.c $<TARGET_OBJECTS:kiln_core> ${runtime_objects})
target_include_directories(cpu_sweep PRIVATE include src tests)
target_link_libraries(cpu_sweep PRIVATE ${runtime_libraries})
