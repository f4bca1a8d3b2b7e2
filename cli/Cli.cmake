# The `kiln` program. It sees only the public headers.
kiln_sources(cli_sources cli)
add_executable(kiln-cli ${cli_sources})
target_include_directories(kiln-cli PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(kiln-cli PRIVATE kiln-build m Threads::Threads)
set_target_properties(kiln-cli PROPERTIES OUTPUT_NAME kiln)
