# The CUDA backend is plain C. Its kernels are embedded as text, for NVRTC to compile when a network is built.
set(cuda_folder ${CMAKE_CURRENT_LIST_DIR})
set(cuda_embedded ${PROJECT_BINARY_DIR}/cuda_embedded.c)
if(NOT CMAKE_VERSION VERSION_LESS 3.12)
  set(cuda_watch CONFIGURE_DEPENDS)
endif()
file(GLOB_RECURSE cuda_headers ${cuda_watch} ${cuda_folder}/*.h ${cuda_folder}/*.cuh)
kiln_sources(cuda_sources src/backends/cuda)
file(GLOB lower_files ${cuda_watch} ${PROJECT_SOURCE_DIR}/src/lower/*.[ch])

add_custom_command(
  OUTPUT ${cuda_embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${cuda_folder} -DOUTPUT=${cuda_embedded} -P ${cuda_folder}/Embed.cmake
  DEPENDS ${cuda_sources} ${cuda_headers} ${lower_files} ${cuda_folder}/Embed.cmake
  COMMENT "Embedding the CUDA kernels")

kiln_objects(kiln_cuda ${cuda_sources} ${cuda_embedded})
list(APPEND runtime_objects $<TARGET_OBJECTS:kiln_cuda>)
