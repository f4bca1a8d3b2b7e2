// How many processors this process may use.
#ifndef KILN_BASE_PROCESSORS_H
#define KILN_BASE_PROCESSORS_H

#include <stdint.h>

// How many threads affinity and the cgroup's quota let run at once.
int32_t processor_count(void);
// The tightest quota, in whole processors, of the groups that `membership` (as /proc/self/cgroup) names under `root`.
// INT32_MAX when there is none.
int32_t cgroup_quota(const char *membership, const char *root);

#endif
