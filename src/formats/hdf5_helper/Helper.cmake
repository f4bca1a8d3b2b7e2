# kiln-hdf5, the only program that links libhdf5. libkiln-build looks for it beside itself, and in kiln/ below that.
pkg_search_module(HDF5 QUIET hdf5>=1.10.0 hdf5-serial>=1.10.0)
if(NOT HDF5_FOUND)
  message(FATAL_ERROR "Kiln needs HDF5 1.10 or later. On Debian or Ubuntu: sudo apt install libhdf5-dev")
endif()

kiln_sources(hdf5_helper_sources src/formats/hdf5_helper)
add_executable(kiln-hdf5 ${hdf5_helper_sources} src/base/arena.c src/base/bytes.c src/base/error.c
               src/base/exports.c src/base/half.c src/base/types.c)
target_include_directories(kiln-hdf5 PRIVATE include src)
target_include_directories(kiln-hdf5 SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS})
target_link_libraries(kiln-hdf5 PRIVATE ${HDF5_LDFLAGS} m)
if(KILN_SANITIZE)
  target_compile_definitions(kiln-hdf5 PRIVATE KILN_SANITIZED)
endif()
add_dependencies(kiln_builder kiln-hdf5)

include(GNUInstallDirs)
install(TARGETS kiln-hdf5 RUNTIME DESTINATION ${CMAKE_INSTALL_LIBDIR}/kiln)
