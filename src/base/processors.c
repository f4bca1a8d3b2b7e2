// Reads the process's affinity and its cgroup's quota.
#include "base/processors.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"

enum { PATH_BYTES = 1024 };

// Gives how many numbers, up to two, the file starts with.
static int read_numbers(const char *folder, const char *name, long long numbers[2]) {
  char path[PATH_BYTES + 32], line[64];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int count = 0;
  for (char *text = fgets(line, sizeof line, file), *end; text && count < 2; text = end, count++) {
    numbers[count] = strtoll(text, &end, 10);
    if (end == text) break;
  }
  fclose(file);
  return count;
}

static int64_t folder_quota(const char *folder) {
  long long quota[2] = {0}, period[2] = {0};
  if (read_numbers(folder, "cpu.max", quota) == 2)
    period[0] = quota[1];
  else if (read_numbers(folder, "cpu.cfs_quota_us", quota))
    read_numbers(folder, "cpu.cfs_period_us", period);
  // Rounded down: a thread that is throttled holds up the others.
  return quota[0] > 0 && period[0] > 0 ? max64(1, quota[0] / period[0]) : INT32_MAX;
}

int32_t cgroup_quota(const char *membership, const char *root) {
  FILE *file = fopen(membership, "re");
  if (!file) return INT32_MAX;
  int64_t quota = INT32_MAX;
  char line[PATH_BYTES / 2], folder[PATH_BYTES];
  // A line is "number:controllers:path". Version 2 has no controllers; version 1 has a folder for each list of them.
  while (fgets(line, sizeof line, file)) {
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
    if (!path || (*controllers && !strstr(controllers, "cpu"))) continue;
    snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, path);
    for (char *end = folder + strlen(folder); end && end >= folder + strlen(root); end = strrchr(folder, '/')) {
      *end = 0;
      quota = min64(quota, folder_quota(folder));
    }
  }
  fclose(file);
  return (int32_t)quota;
}

int32_t processor_count(void) {
  cpu_set_t allowed;
  const long count =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  return (int32_t)max64(1, min64(count, cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup")));
}
