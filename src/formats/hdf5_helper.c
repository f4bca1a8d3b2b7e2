// Finds the kiln-hdf5 helper, starts it and waits for it.
#include "formats/hdf5_helper.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/limits.h"
#include "formats/hdf5_listing.h"

static const char setting[] = "KILN_HDF5_HELPER";

enum { EXIT_NOT_LOADED = 127 };  // the dynamic loader's status

static bool find_beside(const char *file, char helper[PATH_MAX]) {
  static const char *const folders[] = {"", "kiln/"};
  char real[PATH_MAX];
  if (!strchr(file, '/') || !realpath(file, real)) return false;
  *strrchr(real, '/') = '\0';
  for (size_t i = 0; i < COUNT_OF(folders); i++)
    if (snprintf(helper, PATH_MAX, "%s/%s" HDF5_HELPER_NAME, real, folders[i]) < PATH_MAX && access(helper, X_OK) == 0)
      return true;
  return false;
}

static kiln_status find_helper(char helper[PATH_MAX]) {
  const char *chosen = secure_getenv(setting);
  if (chosen && *chosen) {
    snprintf(helper, PATH_MAX, "%s", chosen);
    return KILN_OK;
  }
  Dl_info library;
  if (dladdr(setting, &library) && library.dli_fname && find_beside(library.dli_fname, helper)) return KILN_OK;
  if (find_beside("/proc/self/exe", helper)) return KILN_OK;
  return fail(KILN_ERROR_FILE,
              "HDF5 files are read by the program " HDF5_HELPER_NAME
              ", which is missing: put it beside libkiln-build, or set %s to its path",
              setting);
}

// Returns an errno. In a process whose standard streams are closed, the files may have the streams' own numbers, so
// they are first copied out of the way.
static int spawn(char *const *words, int input, int output, pid_t *child) {
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error) return error;
  const int files[] = {fcntl(input, F_DUPFD_CLOEXEC, 3), fcntl(output, F_DUPFD_CLOEXEC, 3)};
  for (int stream = 0; stream < 2 && !error; stream++)
    error = posix_spawn_file_actions_adddup2(&actions, files[stream], stream);
  if (!error) error = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  if (!error) error = posix_spawn(child, words[0], &actions, NULL, words, environ);
  for (int stream = 0; stream < 2; stream++)
    if (files[stream] >= 0) close(files[stream]);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

static kiln_status run(char *helper, int input, int64_t packed_bytes, int output) {
  char size[24];
  snprintf(size, sizeof size, "%lld", (long long)packed_bytes);
  pid_t child;
  const int error = spawn((char *[]){helper, "--list", size, NULL}, input, output, &child);
  if (error) return fail(KILN_ERROR_FILE, "cannot start %s, which reads HDF5 files: %s", helper, strerror(error));
  // In a host that ignores SIGCHLD this still waits, but then tells nothing.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_LOADED)
    return fail(KILN_ERROR_FILE, "cannot start %s, which reads HDF5 files: is libhdf5 installed?", helper);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF)
    return fail(KILN_ERROR_LIMIT,
                "libhdf5 is over its time limit of %g s, and 1 s for each %d MiB, so the file is probably damaged",
                LIMIT_HDF5_MILLISECONDS / 1000.0, LIMIT_HDF5_BYTES_PER_SECOND >> 20);
  return KILN_OK;
}

kiln_status hdf5_run_helper(int input, int64_t packed_bytes, int *output) {
  char helper[PATH_MAX];
  TRY(find_helper(helper));
  const int listing = memfd_create(HDF5_HELPER_NAME, MFD_CLOEXEC);
  if (listing < 0) return fail(KILN_ERROR_FILE, "cannot create a file in memory: %s", strerror(errno));
  const kiln_status status = run(helper, input, packed_bytes, listing);
  if (status == KILN_OK) {
    *output = listing;
  } else {
    close(listing);
  }
  return status;
}
