// Finds and loads NVRTC.
#include "backends/cuda/driver/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "backends/cuda/driver/library.h"

static const Symbol symbols[] = {
#define NVRTC_SYMBOL(member, symbol, need, parameters) {#symbol, offsetof(Nvrtc, member), need},
    NVRTC_FUNCTIONS(NVRTC_SYMBOL)
#undef NVRTC_SYMBOL
};

// Newest first. A driver runs the machine code of any NVRTC up to its own major version.
static const struct {
  const char *name;
  int32_t driver_version;
} sonames[] = {{"libnvrtc.so.13", 13000},   {"libnvrtc.so.12", 12000},   {"libnvrtc.so.11.2", 11000},
               {"libnvrtc.so.11.1", 11000}, {"libnvrtc.so.11.0", 11000}, {"libnvrtc.so.10.2", 10020},
               {"libnvrtc.so", 0}};

// Where toolkits lie that the dynamic loader may not have been told of: a setting or NULL, and what follows it.
static const struct {
  const char *setting, *pattern;
} folders[] = {{"CUDA_HOME", "/lib*"},
               {"CUDA_PATH", "/lib*"},
               {"CONDA_PREFIX", "/lib"},
               {NULL, "/usr/local/cuda*/lib*"},
               {NULL, "/opt/cuda/lib*"}};

static void *open_first_match(const char *pattern) {
  glob_t found = {0};
  void *library = glob(pattern, 0, NULL, &found) == 0 ? dlopen(found.gl_pathv[0], RTLD_NOW | RTLD_LOCAL) : NULL;
  globfree(&found);
  return library;
}

// NVRTC later asks the loader for its second half by name alone, which is found only if it is loaded already.
static void load_builtins_beside(void *library) {
  char folder[PATH_MAX], pattern[PATH_MAX + 32];
  if (dlinfo(library, RTLD_DI_ORIGIN, folder) != 0) return;
  snprintf(pattern, sizeof pattern, "%s/libnvrtc-builtins.so.*", folder);
  open_first_match(pattern);
}

static void *open_soname(const char *name) {
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  for (size_t i = 0; i < COUNT_OF(folders) && !library; i++) {
    const char *root = folders[i].setting ? cuda_setting(folders[i].setting) : "";
    char pattern[PATH_MAX];
    if (root && snprintf(pattern, sizeof pattern, "%s%s/%s", root, folders[i].pattern, name) < PATH_MAX)
      library = open_first_match(pattern);
  }
  return library;
}

static void *find_library(int32_t driver_version) {
  const char *named = cuda_setting("KILN_CUDA_NVRTC");
  void *library = named ? dlopen(named, RTLD_NOW | RTLD_LOCAL) : NULL;
  if (named && !library)
    return fail_null(KILN_ERROR_DEVICE,
                     "GPU kernels must be compiled, but the NVRTC that KILN_CUDA_NVRTC names cannot be loaded: %s",
                     dlerror());
  for (size_t i = 0; i < COUNT_OF(sonames) && !library; i++)
    if (!driver_version || sonames[i].driver_version <= driver_version) library = open_soname(sonames[i].name);
  if (library) return library;
  return fail_null(KILN_ERROR_DEVICE,
                   "GPU kernels must be compiled, but no NVRTC (libnvrtc.so) that suits this driver was found. Install "
                   "the CUDA toolkit's NVRTC, or set KILN_CUDA_NVRTC to its path, or use a plan that was built on this "
                   "kind of GPU, or use --device cpu");
}

static bool load(int32_t driver_version, Nvrtc *nvrtc) {
  void *library = find_library(driver_version);
  if (!library) return false;
  const char *missing = library_bind(library, symbols, COUNT_OF(symbols), nvrtc);
  if (missing) {
    error_record(KILN_ERROR_DEVICE, "the NVRTC library lacks %s; set KILN_CUDA_NVRTC to the path of libnvrtc.so",
                 missing);
    dlclose(library);
    return false;
  }
  load_builtins_beside(library);
  return true;
}

const Nvrtc *nvrtc_open(int32_t driver_version) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static Nvrtc nvrtc;
  static bool loaded;
  pthread_mutex_lock(&lock);
  const bool ready = loaded = loaded || load(driver_version, &nvrtc);
  pthread_mutex_unlock(&lock);
  return ready ? &nvrtc : NULL;
}
