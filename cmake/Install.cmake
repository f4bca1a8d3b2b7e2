# What `cmake --install` installs. A wheel takes only the shared libraries and the programs, into its package.
include(GNUInstallDirs)

set(libraries kiln)
if(KILN_BUILDER)
  list(APPEND libraries kiln-build)
  file(RELATIVE_PATH programs_to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(kiln-cli PROPERTIES INSTALL_RPATH "$ORIGIN/${programs_to_libraries}")
  set_target_properties(kiln-build PROPERTIES INSTALL_RPATH "$ORIGIN" EXPORT_NAME build)
  install(TARGETS kiln-cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
endif()

if(SKBUILD)
  # A wheel cannot hold links, so each library's one file is named by its soname.
  set_target_properties(${libraries} PROPERTIES VERSION 0)
  install(TARGETS ${libraries} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} NAMELINK_SKIP)
  install(FILES python/kiln_command.py DESTINATION .)
  return()
endif()

install(TARGETS ${libraries} EXPORT kiln-targets LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(KILN_BUILDER)
  install(DIRECTORY include/kiln DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
else()
  install(FILES include/kiln/kiln.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kiln)
endif()

# ---- Static libraries. Visibility means nothing in an archive, so the objects are first linked into one, whose hidden
# symbols are then made local. That leaves only kiln_*, and keeps the two libraries' copies of the core apart.

function(kiln_static_library name)
  set(archive ${PROJECT_BINARY_DIR}/lib${name}.a)
  add_custom_command(OUTPUT ${archive}
                     COMMAND ${CMAKE_LINKER} -r -d -o lib${name}.o "${ARGN}"
                     COMMAND ${CMAKE_OBJCOPY} --localize-hidden lib${name}.o
                     COMMAND ${CMAKE_AR} rcs ${archive} lib${name}.o
                     DEPENDS ${name} COMMENT "Linking C static library lib${name}.a" COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(${name}-static ALL DEPENDS ${archive})
  install(FILES ${archive} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

kiln_static_library(kiln $<TARGET_OBJECTS:kiln_core> ${runtime_objects})
if(KILN_BUILDER)
  kiln_static_library(kiln-build $<TARGET_OBJECTS:kiln_core> $<TARGET_OBJECTS:kiln_builder>)
endif()

# ---- find_package(kiln) and pkg-config. Both find the prefix from their own place, so an installation can be moved.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
configure_package_config_file(cmake/kiln-config.cmake.in kiln-config.cmake INSTALL_DESTINATION ${package_folder}
                              PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/kiln-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config.cmake ${PROJECT_BINARY_DIR}/kiln-config-version.cmake
        DESTINATION ${package_folder})
install(EXPORT kiln-targets NAMESPACE kiln:: DESTINATION ${package_folder})

function(kiln_pkg_config name description requires private_libraries)
  file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  string(REPLACE ";" " " private_libraries "${private_libraries}")
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

kiln_pkg_config(kiln "Opens and runs Kiln's plans" "" "-lm -ldl -pthread")
if(KILN_BUILDER)
  kiln_pkg_config(kiln-build "Builds trained models into engines" "kiln = ${PROJECT_VERSION}"
                  "${builder_libraries}")
endif()

# ---- The Python package, with a link to the libraries. By default it goes where python3 looks below the prefix.

set(KILN_PYTHON_FOLDER "" CACHE STRING "Where to install the Python package, relative to the prefix")
set(python_folder "${KILN_PYTHON_FOLDER}")
if(NOT python_folder)
  execute_process(COMMAND python3 ${PROJECT_SOURCE_DIR}/cmake/python_folder.py ${CMAKE_INSTALL_PREFIX}
                  OUTPUT_VARIABLE python_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT python_folder)
  set(python_folder lib/python3/dist-packages)
endif()
get_filename_component(python_package ${python_folder}/kilnrt ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH package_to_libraries ${python_package} ${CMAKE_INSTALL_FULL_LIBDIR})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kilnrt-link)
execute_process(COMMAND ${CMAKE_COMMAND} -E create_symlink ${package_to_libraries} ${PROJECT_BINARY_DIR}/kilnrt-link/lib)
install(DIRECTORY python/kilnrt/ ${PROJECT_BINARY_DIR}/kilnrt-link/ DESTINATION ${python_folder}/kilnrt
        PATTERN __pycache__ EXCLUDE)
