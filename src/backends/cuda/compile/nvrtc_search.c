// Looks for NVRTC through the dynamic loader, in toolkits, and in NVIDIA's wheels for pip.
#include "backends/cuda/compile/nvrtc_search.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"

// Newest first. Every NVRTC from 11.2 to 11.8 has the same name.
static const char *const sonames[] = {"libnvrtc.so.13",   "libnvrtc.so.12",   "libnvrtc.so.11.2",
                                      "libnvrtc.so.11.1", "libnvrtc.so.11.0", "libnvrtc.so.10.2"};

#define WHEELS "/nvidia/*/lib"
#define WHEELS_OF_A_PREFIX "/lib/python3*/*-packages" WHEELS

// A setting that lists folders, or NULL for the root, and what follows each of them.
static const struct {
  const char *setting, *pattern;
} places[] = {{"CUDA_HOME", "/lib*"},
              {"CUDA_PATH", "/lib*"},
              {"CONDA_PREFIX", "/lib"},
              {NULL, "/usr/local/cuda*/lib*"},
              {NULL, "/opt/cuda/lib*"},
              {"PYTHONPATH", WHEELS},
              {"VIRTUAL_ENV", WHEELS_OF_A_PREFIX},
              {"CONDA_PREFIX", WHEELS_OF_A_PREFIX},
              {"HOME", "/.local" WHEELS_OF_A_PREFIX},
              {NULL, "/usr/local" WHEELS_OF_A_PREFIX}};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *python_path;

void nvrtc_set_python_path(const char *folders) {
  pthread_mutex_lock(&lock);
  free(python_path);
  python_path = strdup(folders);
  pthread_mutex_unlock(&lock);
}

typedef struct Visitor {
  bool (*visit)(void *user, const char *path);
  void *user;
} Visitor;

static bool search_folder(Visitor visitor, const char *root, size_t length, const char *pattern, const char *soname) {
  char path[PATH_MAX];
  glob_t found = {0};
  bool done = false;
  if (snprintf(path, sizeof path, "%.*s%s/%s", (int)length, root, pattern, soname) < PATH_MAX &&
      glob(path, 0, NULL, &found) == 0)
    for (size_t i = 0; i < found.gl_pathc && !done; i++) done = visitor.visit(visitor.user, found.gl_pathv[i]);
  globfree(&found);
  return done;
}

// Only absolute folders count, so that no library is taken from wherever the program happens to run.
static bool search_list(Visitor visitor, const char *roots, const char *pattern, const char *soname) {
  for (size_t length; roots && *roots; roots += length + (roots[length] == ':')) {
    length = strcspn(roots, ":");
    if (*roots == '/' && search_folder(visitor, roots, length, pattern, soname)) return true;
  }
  return false;
}

// pip puts this library in kilnrt/lib, and NVIDIA's wheels beside kilnrt.
static bool search_beside_kiln(Visitor visitor, const char *soname) {
  Dl_info own;
  const char *end = dladdr(sonames, &own) && own.dli_fname ? strstr(own.dli_fname, "/kilnrt/") : NULL;
  for (const char *later = end; later; later = strstr(later + 1, "/kilnrt/")) end = later;
  return end && search_folder(visitor, own.dli_fname, (size_t)(end - own.dli_fname), WHEELS, soname);
}

static bool search_soname(Visitor visitor, const char *soname) {
  if (visitor.visit(visitor.user, soname) || search_beside_kiln(visitor, soname) ||
      search_list(visitor, python_path, WHEELS, soname))
    return true;
  for (size_t i = 0; i < COUNT_OF(places); i++)
    if (places[i].setting ? search_list(visitor, environment_setting(places[i].setting), places[i].pattern, soname)
                          : search_folder(visitor, "", 0, places[i].pattern, soname))
      return true;
  return false;
}

void nvrtc_search(bool oldest_first, bool (*visit)(void *user, const char *path), void *user) {
  const Visitor visitor = {visit, user};
  bool done = false;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < COUNT_OF(sonames) && !done; i++)
    done = search_soname(visitor, sonames[oldest_first ? COUNT_OF(sonames) - 1 - i : i]);
  // The plain name finds a version that is newer than this list.
  if (!done) search_soname(visitor, "libnvrtc.so");
  pthread_mutex_unlock(&lock);
}
