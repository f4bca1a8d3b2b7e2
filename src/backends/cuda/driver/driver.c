// Loads the CUDA driver, and words its errors.
#include "backends/cuda/driver/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/library.h"

Driver cuda_driver;
static atomic_bool is_absent;
static bool was_forked;

static const Symbol symbols[] = {
#define DRIVER_SYMBOL(member, symbol, need, parameters) {#symbol, offsetof(Driver, member), need},
    DRIVER_FUNCTIONS(DRIVER_SYMBOL)
#undef DRIVER_SYMBOL
};

void driver_fail(int result, const char *action) {
  const char *text = NULL;
  if (cuda_driver.error_text(result, &text) != DRIVER_SUCCESS || !text) text = "an unknown error";
  error_record(result == DRIVER_ERROR_OUT_OF_MEMORY ? KILN_ERROR_MEMORY : KILN_ERROR_DEVICE,
               "cannot %s: %s (CUDA error %d)", action, text, result);
}

// The version comes first, since it explains a missing function better than that function's name does.
static kiln_status bind_functions(void *library, const char *name) {
  const Symbol version_symbol = {"cuDriverGetVersion", offsetof(Driver, version), REQUIRED};
  int version = 0;
  if (library_bind(library, &version_symbol, 1, &cuda_driver))
    return fail(KILN_ERROR_DEVICE, "%s is not a CUDA driver", name);
  if (cuda_driver.version(&version) == DRIVER_SUCCESS && version < OLDEST_CUDA)
    return fail(KILN_ERROR_DEVICE,
                "the NVIDIA driver is for CUDA %d.%d, and Kiln needs 10.2 or later; update the driver",
                cuda_major(version), cuda_minor(version));
  const char *missing = library_bind(library, symbols, COUNT_OF(symbols), &cuda_driver);
  return missing ? fail(KILN_ERROR_DEVICE, "%s lacks %s; update the NVIDIA driver", name, missing) : KILN_OK;
}

static void note_fork(void) { was_forked = true; }

static kiln_status fail_for_fork(void) {
  return fail(KILN_ERROR_DEVICE,
              "CUDA does not work in a process that was forked after its parent had started CUDA; fork first, or start "
              "a new program, as the \"spawn\" method of Python's multiprocessing does");
}

kiln_status driver_check_process(void) { return was_forked ? fail_for_fork() : KILN_OK; }

static kiln_status start(void) {
  const int result = cuda_driver.initialise(0);
  is_absent = result == DRIVER_ERROR_NO_DEVICE || result == DRIVER_ERROR_STUB_LIBRARY;
  // This is the driver's answer when some other library started it before the fork.
  if (result == DRIVER_ERROR_NOT_INITIALIZED) return fail_for_fork();
  TRY(driver_check(result, "start the NVIDIA driver"));
  return pthread_atfork(NULL, NULL, note_fork) == 0 ? KILN_OK : fail_memory();
}

// The library is never closed: a driver that has started keeps threads of its own.
static kiln_status load(void) {
  const char *named = environment_setting("KILN_CUDA_DRIVER"), *name = named ? named : "libcuda.so.1";
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  is_absent = !library;
  if (!library && named) return fail(KILN_ERROR_DEVICE, "cannot load KILN_CUDA_DRIVER: %s", dlerror());
  if (!library) return fail(KILN_ERROR_DEVICE, "no NVIDIA driver is installed (%s)", dlerror());
  TRY(bind_functions(library, name));
  return start();
}

kiln_status driver_open(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static bool loaded;
  TRY(driver_check_process());
  pthread_mutex_lock(&lock);
  const kiln_status status = loaded ? KILN_OK : load();
  loaded = status == KILN_OK;
  pthread_mutex_unlock(&lock);
  return status;
}

bool driver_is_absent(void) { return is_absent; }
