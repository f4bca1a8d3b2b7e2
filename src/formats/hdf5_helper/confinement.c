// Sets the limits on the helper's own time and memory.
#include "formats/hdf5_helper/confinement.h"

#include <signal.h>
#include <stddef.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "base/limits.h"

#ifdef KILN_SANITIZED
enum { SANITIZED = 1 };
#else
enum { SANITIZED = 0 };
#endif
enum { MICROSECONDS = 1000000, SANITIZER_SLOWDOWN = 5, UNPACKING_SPEEDUP = 8 };

static void lower_limit(int resource, int64_t value) {
  struct rlimit limit;
  if (getrlimit(resource, &limit) != 0 || (rlim_t)value >= limit.rlim_cur) return;
  limit.rlim_cur = limit.rlim_max = (rlim_t)value;
  setrlimit(resource, &limit);
}

// The timer counts the processor's time, so a busy machine does not run it down.
static void add_time(int64_t microseconds) {
  struct itimerval timer = {{0}};
  getitimer(ITIMER_PROF, &timer);
  microseconds = microseconds * (SANITIZED ? SANITIZER_SLOWDOWN : 1) + timer.it_value.tv_usec;
  timer.it_value = (struct timeval){timer.it_value.tv_sec + microseconds / MICROSECONDS, microseconds % MICROSECONDS};
  setitimer(ITIMER_PROF, &timer, NULL);
}

static int64_t time_to_read(int64_t bytes) { return bytes * MICROSECONDS / LIMIT_HDF5_BYTES_PER_SECOND; }

void confine(int64_t file_bytes) {
  lower_limit(RLIMIT_CORE, 0);
  // A sanitizer reserves terabytes.
  if (!SANITIZED) lower_limit(RLIMIT_AS, LIMIT_HDF5_MEMORY_BYTES + LIMIT_HDF5_MEMORY_RATIO * file_bytes);
  // The program that started this one may have the signal ignored or blocked.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  signal(SIGPROF, SIG_DFL);
  add_time(LIMIT_HDF5_MILLISECONDS * INT64_C(1000) + time_to_read(file_bytes));
}

void allow_time_to_unpack(int64_t bytes) { add_time(time_to_read(bytes) / UNPACKING_SPEEDUP); }
