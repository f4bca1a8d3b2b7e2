# The libraries that libkiln-build reads its containers with. Sets builder_includes and builder_libraries.
find_package(PkgConfig)
if(NOT PKG_CONFIG_FOUND)
  message(FATAL_ERROR "Kiln needs pkg-config. On Debian or Ubuntu: sudo apt install pkg-config")
endif()

macro(kiln_require module package)
  pkg_check_modules(found_${package} QUIET ${module})
  if(NOT found_${package}_FOUND)
    message(FATAL_ERROR "Kiln needs ${module}. On Debian or Ubuntu: sudo apt install ${package}")
  endif()
  list(APPEND builder_includes ${found_${package}_INCLUDE_DIRS})
  list(APPEND builder_libraries ${found_${package}_LDFLAGS})
endmacro()

kiln_require(json-c libjson-c-dev)
kiln_require(yaml-0.1 libyaml-dev)
kiln_require(libzip libzip-dev)
kiln_require(zlib zlib1g-dev)
kiln_require(libjpeg libjpeg-dev)
kiln_require(libpng libpng-dev)

# Snappy has no pkg-config file on older systems.
find_library(SNAPPY_LIBRARY snappy)
if(NOT SNAPPY_LIBRARY)
  message(FATAL_ERROR "Kiln needs Snappy. On Debian or Ubuntu: sudo apt install libsnappy-dev")
endif()
list(APPEND builder_libraries ${SNAPPY_LIBRARY})
