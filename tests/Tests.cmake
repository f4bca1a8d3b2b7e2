# Each tests/unit/test_NAME.c is one cmocka program, which sees the libraries' internals.
pkg_check_modules(CMOCKA REQUIRED cmocka)

kiln_sources(support_sources tests/support)
add_library(kiln_internals STATIC $<TARGET_OBJECTS:kiln_core> ${runtime_objects} $<TARGET_OBJECTS:kiln_builder>
            ${support_sources})
target_include_directories(kiln_internals PUBLIC include src tests)
target_include_directories(kiln_internals SYSTEM PUBLIC ${builder_includes})
target_compile_definitions(kiln_internals PUBLIC SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
                           BUILD_FOLDER="${PROJECT_BINARY_DIR}")
target_link_libraries(kiln_internals PUBLIC ${CMOCKA_LDFLAGS} ${builder_libraries} ${runtime_libraries})

kiln_sources(test_sources tests/unit)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kiln_internals)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_link_libraries(test_new_file PRIVATE -Wl,--wrap=open,--wrap=fsync)
foreach(function malloc calloc realloc posix_memalign strdup mmap arena_array arena_copy arena_string)
  target_link_libraries(test_allocation PRIVATE -Wl,--wrap=${function})
  target_link_libraries(test_dynamic_shapes PRIVATE -Wl,--wrap=${function})
  target_link_libraries(test_partitions PRIVATE -Wl,--wrap=${function})
  target_link_libraries(test_out_of_memory PRIVATE -Wl,--wrap=${function})
endforeach()

include(tests/standin/Standin.cmake)
include(tests/cuda/Gallery.cmake)
include(tests/fuzz/Fuzz.cmake)
include(tools/trace/Trace.cmake)
add_dependencies(test_cuda_executable trace-driver)
