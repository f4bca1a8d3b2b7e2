# What tools/compare-builds runs in each build: `ninja trace` makes the program and the driver that it loads.
add_library(trace-driver MODULE tools/trace/driver.c tools/trace/ignored.c src/base/hash.c src/base/arena.c
            src/base/error.c)
target_include_directories(trace-driver PRIVATE include src)
target_link_libraries(trace-driver PRIVATE -Wl,-Bsymbolic)

add_executable(trace tools/trace/main.c)
target_link_libraries(trace PRIVATE kiln_internals)
add_dependencies(trace trace-driver)
