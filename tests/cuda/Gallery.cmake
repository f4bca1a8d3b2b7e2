add_executable(cuda_gallery tests/cuda/gallery.c)
target_link_libraries(cuda_gallery PRIVATE kiln_internals)
