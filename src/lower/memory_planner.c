// Places the largest buffers first, each in the tightest gap among the buffers that are live with it.
//
// A tree over the buffers in order of their first step finds those neighbours, so the work follows their number and not
// the number of buffers. A buffer with a crowd of neighbours is put above them all, which a second tree answers at
// once.
#include "lower/memory_planner.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/numbers.h"

// Among very many buffers, a gap for a small one is not worth a long search.
enum { CROWD = 256, CROWD_AROUND_SMALL = 16, MANY_BUFFERS = 512, SMALL_BYTES = 4096 };

typedef struct Extent {
  size_t start, end;
} Extent;

// Both trees are implicit: node 1 is the root, and node i has the children 2i and 2i + 1.
typedef struct Packer {
  Lifetime **by_time;  // ascending by first step
  size_t count, leaves;
  int64_t *latest;  // the greatest last step among the placed buffers below a node, or INT64_MIN
  size_t *top_all;  // the memory's height that holds at all of the first steps below a node
  size_t *top_any;  // and the greatest at any of them
  Extent neighbours[CROWD];
  size_t neighbour_count, crowd;
} Packer;

// A node, and the leaves [first, end) below it.
typedef struct Branch {
  size_t node, first, end;
} Branch;

static Branch left_of(Branch b) { return (Branch){2 * b.node, b.first, (b.first + b.end) / 2}; }
static Branch right_of(Branch b) { return (Branch){2 * b.node + 1, (b.first + b.end) / 2, b.end}; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

// Ties go by address, so that the plan does not depend on the C library's sort.
static int compare_times(const void *left, const void *right) {
  const Lifetime *a = *(Lifetime *const *)left, *b = *(Lifetime *const *)right;
  if (a->first_step != b->first_step) return a->first_step < b->first_step ? -1 : 1;
  return (a > b) - (a < b);
}

static int compare_sizes(const void *left, const void *right) {
  Lifetime *const *a = *(Lifetime * *const *)left, *const *b = *(Lifetime * *const *)right;
  if ((*a)->bytes != (*b)->bytes) return (*a)->bytes > (*b)->bytes ? -1 : 1;
  return (a > b) - (a < b);
}

// How many buffers start at or before `step`.
static size_t started_by(const Packer *packer, int64_t step) {
  size_t low = 0, high = packer->count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (packer->by_time[middle]->first_step <= step)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

// Collects the placed buffers before leaf `end` that live until `step`. False for a crowd.
static bool find_neighbours(Packer *packer, Branch branch, size_t end, int32_t step) {
  if (branch.first >= end || packer->latest[branch.node] < step) return true;
  if (branch.node < packer->leaves)
    return find_neighbours(packer, left_of(branch), end, step) && find_neighbours(packer, right_of(branch), end, step);
  if (packer->neighbour_count == packer->crowd) return false;
  const Lifetime *found = packer->by_time[branch.first];
  packer->neighbours[packer->neighbour_count++] = (Extent){found->offset, found->offset + found->bytes};
  return true;
}

// This waits until they are known to be no crowd, as most are in a detector with a branch for each class.
static void sort_by_offset(Extent *extents, size_t count) {
  for (size_t sorted = 1; sorted < count; sorted++) {
    const Extent next = extents[sorted];
    size_t i = sorted;
    for (; i > 0 && extents[i - 1].start > next.start; i--) extents[i] = extents[i - 1];
    extents[i] = next;
  }
}

static size_t top_between(const Packer *packer, Branch branch, Extent leaves) {
  if (branch.end <= leaves.start || branch.first >= leaves.end) return 0;
  if (leaves.start <= branch.first && branch.end <= leaves.end) return packer->top_any[branch.node];
  const size_t left = top_between(packer, left_of(branch), leaves);
  return larger(packer->top_all[branch.node], larger(left, top_between(packer, right_of(branch), leaves)));
}

static void raise_between(Packer *packer, Branch branch, Extent leaves, size_t top) {
  if (branch.end <= leaves.start || branch.first >= leaves.end) return;
  packer->top_any[branch.node] = larger(packer->top_any[branch.node], top);
  if (leaves.start <= branch.first && branch.end <= leaves.end) {
    packer->top_all[branch.node] = larger(packer->top_all[branch.node], top);
    return;
  }
  raise_between(packer, left_of(branch), leaves, top);
  raise_between(packer, right_of(branch), leaves, top);
}

static size_t aligned(size_t offset, size_t alignment) { return (offset + alignment - 1) / alignment * alignment; }

static size_t tightest_gap(Packer *packer, size_t bytes, size_t alignment) {
  sort_by_offset(packer->neighbours, packer->neighbour_count);
  size_t free_from = 0, best = 0, best_size = SIZE_MAX;
  for (size_t i = 0; i < packer->neighbour_count; i++) {
    const Extent taken = packer->neighbours[i];
    if (taken.start >= free_from + bytes && taken.start - free_from < best_size) {
      best = free_from;
      best_size = taken.start - free_from;
    }
    free_from = larger(free_from, aligned(taken.end, alignment));
  }
  return best_size == SIZE_MAX ? free_from : best;
}

// Two buffers are live together exactly when one is live at the other's first step.
static void place(Packer *packer, size_t leaf, size_t alignment) {
  Lifetime *buffer = packer->by_time[leaf];
  const Branch root = {1, 0, packer->leaves};
  const Extent leaves = {started_by(packer, (int64_t)buffer->first_step - 1), started_by(packer, buffer->last_step)};
  packer->neighbour_count = 0;
  packer->crowd = packer->count > MANY_BUFFERS && buffer->bytes <= SMALL_BYTES ? CROWD_AROUND_SMALL : CROWD;
  buffer->offset = find_neighbours(packer, root, leaves.end, buffer->first_step)
                       ? tightest_gap(packer, buffer->bytes, alignment)
                       : top_between(packer, root, leaves);
  raise_between(packer, root, leaves, aligned(buffer->offset + buffer->bytes, alignment));
  for (size_t node = packer->leaves + leaf; node; node /= 2)
    packer->latest[node] = max64(packer->latest[node], buffer->last_step);
}

static kiln_status plan(Arena *arena, Lifetime *buffers, size_t count, size_t alignment, size_t *total) {
  Packer packer = {.count = count, .leaves = 1};
  while (packer.leaves < count) packer.leaves *= 2;
  packer.by_time = ARENA_NEW(arena, Lifetime *, count);
  packer.latest = ARENA_NEW(arena, int64_t, 2 * packer.leaves);
  packer.top_all = ARENA_NEW(arena, size_t, 2 * packer.leaves);
  packer.top_any = ARENA_NEW(arena, size_t, 2 * packer.leaves);
  Lifetime ***by_size = ARENA_NEW(arena, Lifetime **, count);
  if (!packer.by_time || !packer.latest || !packer.top_all || !packer.top_any || !by_size) return error_status();

  for (size_t node = 0; node < 2 * packer.leaves; node++) packer.latest[node] = INT64_MIN;
  for (size_t i = 0; i < count; i++) {
    buffers[i].offset = 0;
    packer.by_time[i] = &buffers[i];
    by_size[i] = &packer.by_time[i];
  }
  qsort(packer.by_time, count, sizeof(Lifetime *), compare_times);
  qsort(by_size, count, sizeof(Lifetime **), compare_sizes);
  for (size_t i = 0; i < count && (*by_size[i])->bytes; i++)
    place(&packer, (size_t)(by_size[i] - packer.by_time), alignment);
  *total = packer.top_any[1];
  return KILN_OK;
}

kiln_status plan_memory(Lifetime *buffers, size_t count, size_t alignment, size_t *total) {
  size_t unshared = 0;  // bounds every sum below
  for (size_t i = 0; i < count; i++) {
    if (buffers[i].last_step < buffers[i].first_step)
      return fail(KILN_ERROR_INTERNAL, "a buffer dies before it is born");
    if (!checked_add(unshared, buffers[i].bytes, &unshared) || !checked_add(unshared, alignment, &unshared))
      return fail(KILN_ERROR_MEMORY, "the network needs more memory than can be addressed");
  }
  Arena arena = {0};
  const kiln_status status = plan(&arena, buffers, count, alignment ? alignment : 1, total);
  arena_free(&arena);
  return status;
}
