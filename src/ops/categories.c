// Lookup tables, buckets and flat indices.
#include "ops/categories.h"

#include <stdlib.h>

#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checked.h"

typedef struct Entry {
  int64_t key, position;
} Entry;

static int compare_keys(const void *a, const void *b) {
  const Entry *first = a, *second = b;
  return (first->key > second->key) - (first->key < second->key);
}

// The positions of int64 keys, in ascending order of the keys.
static Node *sorting_order(Graph *graph, const Node *keys, int64_t count) {
  Entry *entries = HEAP_NEW(Entry, count);
  if (!entries) return NULL;
  for (int64_t i = 0; i < count; i++) entries[i] = (Entry){((const int64_t *)keys->data)[i], i};
  qsort(entries, (size_t)count, sizeof *entries, compare_keys);
  void *positions;
  Node *order = graph_add_constant(graph, KILN_INT32, &SHAPE(count), &positions);
  for (int64_t i = 0; order && i < count; i++) {
    ((int32_t *)positions)[i] = (int32_t)entries[i].position;
    if (i && entries[i].key == entries[i - 1].key)
      order = fail_null(KILN_ERROR_UNSUPPORTED, "its table has the key %lld twice", (long long)entries[i].key);
  }
  free(entries);
  return order;
}

// A binary search, unrolled into one gather for each bit of the table's length.
Node *op_find_in_table(Graph *graph, Node *x, Node *keys, Node *values, Node *otherwise) {
  x = op_cast(graph, x, KILN_INT64);
  keys = op_cast(graph, keys, KILN_INT64);
  if (!x || !keys || !values || !otherwise) return NULL;
  if (!node_is_constant(keys) || keys->shape.rank != 1 || !shape_equal(&keys->shape, &values->shape))
    return fail_null(KILN_ERROR_UNSUPPORTED, "its table is not a known vector of keys with one value for each");
  const int64_t count = node_elements(keys);
  if (!count) return op_broadcast(graph, otherwise, x->shape);
  Node *order = sorting_order(graph, keys, count), *sorted = op_gather(graph, keys, order, 0, 0);
  Node *found = op_full(graph, KILN_INT32, x->shape, 0);
  for (int64_t step = (int64_t)1 << 30; step; step /= 2) {
    if (step >= count) continue;
    Node *next =
        op_clamp(graph, op_add(graph, found, op_scalar(graph, KILN_INT32, (double)step)), 0, (double)count - 1);
    found = op_select(graph, op_binary(graph, MAP_LESS_EQUAL, op_gather(graph, sorted, next, 0, 0), x), next, found);
  }
  return op_select(graph, op_binary(graph, MAP_EQUAL, op_gather(graph, sorted, found, 0, 0), x),
                   op_gather(graph, op_gather(graph, values, order, 0, 0), found, 0, 0), otherwise);
}

Node *op_bucketize(Graph *graph, Node *x, Node *boundaries) {
  if (!x || !boundaries) return NULL;
  Node *bucket = op_full(graph, KILN_INT32, x->shape, 0);
  for (int64_t i = 0; bucket && i < node_elements(boundaries); i++) {
    Node *boundary = op_scalar(graph, KILN_FLOAT32, constant_at(boundaries, i));
    bucket = op_add(graph, bucket, op_not(graph, op_binary(graph, MAP_LESS, x, boundary)));
  }
  return bucket;
}

Node *op_unravel_index(Graph *graph, Node *indices, Node *sizes, Node *only_if) {
  int64_t rank;
  TRY_OR_NULL(require_rank(sizes, 1, 1));
  TRY_OR_NULL(fixed_axis_size(sizes, 0, &rank));
  if (!indices) return NULL;
  if (rank < 1 || rank > MAX_RANK) return fail_null(KILN_ERROR_LIMIT, "it takes from 1 to %d sizes", MAX_RANK);
  Node *coordinates[MAX_RANK], *rest = indices;
  for (int64_t axis = rank - 1; axis >= 0; axis--) {
    Node *size = op_cast(graph, op_index(graph, sizes, 0, axis), indices->type);
    coordinates[axis] = op_binary(graph, MAP_MODULO, rest, size);
    rest = op_binary(graph, MAP_FLOOR_DIVIDE, rest, size);
  }
  // Only an index inside the array leaves nothing over.
  coordinates[0] = op_checked(graph, coordinates[0], op_not(graph, rest), CHECKED_INDICES, only_if);
  return op_stack(graph, coordinates, (int)rank, 0);
}
