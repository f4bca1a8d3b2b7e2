# Programs that use the runtime hard. They need no other library, so that a build without the builder has them too.
foreach(name threads repeats)
  add_executable(endurance_${name} EXCLUDE_FROM_ALL tests/endurance/${name}.c tests/endurance/exercise.c
                 tests/support/plans.c tests/support/random_graph.c $<TARGET_OBJECTS:kiln_core> ${runtime_objects})
  target_include_directories(endurance_${name} PRIVATE include src tests)
  target_link_libraries(endurance_${name} PRIVATE ${runtime_libraries})
endforeach()
