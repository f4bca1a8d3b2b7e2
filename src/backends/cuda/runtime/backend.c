// The CUDA backend's entry points.
#include "backends/cuda/runtime/executor.h"

static kiln_status probe(int32_t device_index) {
  Device device;
  return device_describe(device_index, &device);
}

static kiln_status save(const Program *program, Writer *saved) {
  const Writer *section = &((const CudaProgram *)program)->saved;
  write_bytes(saved, section->data, section->size);
  return writer_status(saved);
}

const Backend cuda_backend = {
    .name = "cuda",
    .probe = probe,
    .compile = cuda_program_compile,
    .save = save,
    .release = cuda_program_release,
    .open = cuda_executor_open,
    .close = cuda_executor_close,
    .run = cuda_executor_run,
    .collect = cuda_executor_collect,
    .take_frame = cuda_executor_take_frame,
    .time = cuda_executor_time,
    .profile = cuda_executor_profile,
};
