kiln_sources(cuda_sources src/backends/cuda)
kiln_objects(kiln_cuda ${cuda_sources})
list(APPEND runtime_objects $<TARGET_OBJECTS:kiln_cuda>)
