// Chooses an NVRTC for a target. One suits if it knows the GPU or an older one, and the driver loads its code.
//
// Libraries are never closed, since NVRTC registers work for the end of the process.
#include "backends/cuda/compile/nvrtc.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "backends/cuda/compile/named_targets.h"
#include "backends/cuda/compile/nvrtc_search.h"
#include "base/bytes.h"
#include "base/library.h"
#include "base/numbers.h"

enum { FIRST_ASYNC_STORE_NVRTC = 12010, MAX_ARCHITECTURES = 128 };

static const Symbol symbols[] = {
#define NVRTC_SYMBOL(member, symbol, need, parameters) {#symbol, offsetof(Nvrtc, member), need},
    NVRTC_FUNCTIONS(NVRTC_SYMBOL)
#undef NVRTC_SYMBOL
};

// ---- One library

// The newest architecture up to the target's that this NVRTC knows, or 0. Before 11.2 it cannot be asked.
static int32_t nearest_architecture(const Nvrtc *nvrtc, const Target *target) {
  int count = 0, known[MAX_ARCHITECTURES];
  if (nvrtc->arch_count && nvrtc->archs && nvrtc->arch_count(&count) == COMPILER_SUCCESS &&
      count <= MAX_ARCHITECTURES && nvrtc->archs(known) == COMPILER_SUCCESS) {
    int32_t nearest = 0;
    for (int i = 0; i < count; i++)
      if (known[i] <= target->architecture && known[i] > nearest) nearest = known[i];
    return nearest;
  }
  for (int32_t architecture = target->architecture; architecture >= OLDEST_ARCHITECTURE; architecture--) {
    const int32_t first = architecture_first_cuda(architecture);
    if (first && first <= target->nvrtc_version) return architecture;
  }
  return 0;
}

static kiln_status narrow_target(Nvrtc *nvrtc, Target *target) {
  const int32_t version = target->nvrtc_version, nearest = nearest_architecture(nvrtc, target);
  if (version < OLDEST_CUDA) return fail(KILN_ERROR_DEVICE, "is too old for Kiln");
  if (!nearest) return fail(KILN_ERROR_DEVICE, "cannot compile for sm_%d", target->architecture);
  nvrtc->architecture = nearest;
  target->needs_ptx |= nearest != target->architecture || !nvrtc->cubin;
  target->dependent_launch &= nearest >= 90;
  if (version < FIRST_WGMMA_CUDA) target->tier = (Tier)min64(target->tier, TIER_MMA);
  target_settle(target);
  target->async_stores &= version >= FIRST_ASYNC_STORE_NVRTC;
  if (target->cuda_version && target->cuda_version < target_oldest_driver(target))
    return fail(KILN_ERROR_DEVICE, "makes code that a driver for CUDA %d.%d cannot load",
                cuda_major(target->cuda_version), cuda_minor(target->cuda_version));
  return KILN_OK;
}

// NVRTC later asks the loader for its second half by name alone, which is found if it is loaded already. NVRTC 10.2
// leaves the version out of that name, so for it nothing but the loader's path will do.
static kiln_status load_builtins(void *library, int32_t version) {
  char folder[PATH_MAX], path[PATH_MAX + 64];
  if (dlinfo(library, RTLD_DI_ORIGIN, folder) != 0) return KILN_OK;
  snprintf(path, sizeof path, "%s/libnvrtc-builtins.so.%d.%d", folder, cuda_major(version), cuda_minor(version));
  const void *builtins = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!builtins || cuda_major(version) > 10 || dlopen("libnvrtc-builtins.so", RTLD_NOW | RTLD_LOCAL) == builtins)
    return KILN_OK;
  return fail(KILN_ERROR_DEVICE, "works only with %s first in LD_LIBRARY_PATH", folder);
}

static int64_t file_bytes(void *library) {
  const struct link_map *map;
  struct stat about;
  return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 && stat(map->l_name, &about) == 0 ? about.st_size : 0;
}

static kiln_status try_library(void *library, const char *path, Target *target, Nvrtc *nvrtc) {
  const char *missing = library_bind(library, symbols, COUNT_OF(symbols), nvrtc);
  if (missing) return fail(KILN_ERROR_DEVICE, "%s lacks %s", path, missing);
  int major = 0, minor = 0;
  nvrtc->version(&major, &minor);
  nvrtc->file_bytes = file_bytes(library);
  target->nvrtc_version = major * 1000 + minor * 10;
  if (narrow_target(nvrtc, target) == KILN_OK && load_builtins(library, target->nvrtc_version) == KILN_OK)
    return KILN_OK;
  const ErrorState reason = *kiln_internal_error();
  return fail(KILN_ERROR_DEVICE, "NVRTC %d.%d %.4200s", major, minor, reason.message);
}

// ---- The choice

typedef struct NvrtcSelection {
  const Target *wanted;
  Target target;  // these two are the best so far
  Nvrtc nvrtc;
  Writer refusals;
} NvrtcSelection;

// What matters most to speed comes first.
static int capability(const Target *target) {
  return (int)target->tier << 3 | target->dependent_launch << 2 | target->async_stores << 1 | !target->needs_ptx;
}

// Stops the search at the first NVRTC that can do all that the target can.
static bool consider(void *user, const char *path) {
  NvrtcSelection *selection = user;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return false;
  Target target = *selection->wanted;
  Nvrtc nvrtc;
  if (try_library(library, path, &target, &nvrtc) != KILN_OK) {
    if (!strstr(writer_text(&selection->refusals), kiln_internal_error()->message))
      write_format(&selection->refusals, "%s. ", kiln_internal_error()->message);
    return false;
  }
  if (!selection->target.nvrtc_version || capability(&target) > capability(&selection->target)) {
    selection->target = target;
    selection->nvrtc = nvrtc;
  }
  return capability(&target) == capability(selection->wanted);
}

static kiln_status fail_with_advice(const Target *target, const char *refusals) {
  enum { LAST_NVRTC_BEFORE_TURING = 12090, NEWEST_NVRTC = 13000 };
  const int32_t newest = target->architecture < 75 ? LAST_NVRTC_BEFORE_TURING : NEWEST_NVRTC;
  const int32_t version = (int32_t)min64(target->cuda_version ? target->cuda_version : newest, newest);
  const char *const sources[] = {"from the CUDA Toolkit 10.2, or conda-forge's cudatoolkit=10.2",
                                 "pip install nvidia-cuda-nvrtc-cu11", "pip install nvidia-cuda-nvrtc-cu12",
                                 "pip install 'nvidia-cuda-nvrtc==13.*'"};
  return fail(KILN_ERROR_DEVICE,
              "GPU kernels must be compiled, but no NVRTC that suits the %s was found. %sInstall NVRTC %d.%d%s (%s), "
              "and if Kiln does not take it, set KILN_CUDA_NVRTC to the path of its libnvrtc.so",
              target->name, refusals, cuda_major(version), cuda_minor(version),
              cuda_major(version) > 10 ? " or a later one of that major version" : "",
              sources[cuda_major(version) - cuda_major(OLDEST_CUDA)]);
}

kiln_status nvrtc_open(Target *target, Nvrtc *nvrtc) {
  const char *named = environment_setting("KILN_CUDA_NVRTC");
  if (named && !dlopen(named, RTLD_NOW | RTLD_LOCAL))
    return fail(KILN_ERROR_DEVICE,
                "GPU kernels must be compiled, but the NVRTC that KILN_CUDA_NVRTC names cannot be loaded: %s",
                dlerror());
  NvrtcSelection selection = {target};
  if (named) consider(&selection, named);
  // With no driver to suit, the oldest NVRTC gives the plan that the most drivers load.
  if (!named) nvrtc_search(!target->cuda_version, consider, &selection);
  const kiln_status status =
      selection.target.nvrtc_version ? KILN_OK : fail_with_advice(target, writer_text(&selection.refusals));
  writer_free(&selection.refusals);
  TRY(status);
  *target = selection.target;
  *nvrtc = selection.nvrtc;
  return KILN_OK;
}
