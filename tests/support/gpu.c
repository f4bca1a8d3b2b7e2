// Points the backend's settings at the stand-in.
#include "support/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/driver/device.h"
#include "support/testing.h"

bool test_gpu_is_real(void) {
  const char *setting = getenv("KILN_TEST_GPU");
  return setting && strcmp(setting, "1") == 0;
}

StandinControls *use_standin(const char *pose) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/libstandin-%s.so", BUILD_FOLDER, pose);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    fprintf(stderr, "%s\n", dlerror());
    abort();
  }
  setenv("KILN_CUDA_DRIVER", path, true);
  setenv("KILN_CUDA_NVRTC", path, true);
  setenv("KILN_CACHE", "off", false);
  return dlsym(library, "standin_controls");
}

StandinControls *use_test_gpu(void) {
  if (getenv("KILN_TEST_FILTER")) cmocka_set_test_filter(getenv("KILN_TEST_FILTER"));
  setenv("KILN_CACHE", "off", false);
  if (!test_gpu_is_real()) return use_standin("ampere");
  // Without this, every program would create the GPU's context anew, which takes longer than most tests.
  static Device device;
  if (!device.context) (void)device_open(0, &device);
  return NULL;
}
