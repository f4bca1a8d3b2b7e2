// The list's weight_map gives, for each layer's group, the name of a shard or a list of such names.
#include "import/keras/shards.h"

#include "base/hash.h"
#include "import/beside.h"

enum { MOST_SHARDS = 256 };  // each keeps two files open

typedef struct Shards {
  const char *path;
  Hdf5File **weights;
  Table names;
  size_t count;
  Arena arena;
} Shards;

static kiln_status open_shard(Shards *shards, const char *name) {
  int descriptor;
  Hdf5File *shard;
  TRY(import_open_beside(&shards->arena, shards->path, name, &descriptor, &(struct stat){0}));
  if (!*shards->weights) return hdf5_open(descriptor, 0, shards->weights);
  TRY(hdf5_open(descriptor, 0, &shard));
  return hdf5_join(*shards->weights, shard);
}

static kiln_status add_shard(Shards *shards, const char *name) {
  if (!name) return fail(KILN_ERROR_FORMAT, "its weight_map has something other than the name of a file");
  if (table_get(&shards->names, name)) return KILN_OK;
  if (++shards->count > MOST_SHARDS) return fail(KILN_ERROR_LIMIT, "it is over the limit of %d shards", MOST_SHARDS);
  TRY(table_set(&shards->names, name, shards));
  return open_shard(shards, name) == KILN_OK ? KILN_OK : error_context("shard %.200s", name);
}

static kiln_status add_shards(Shards *shards, const Json *map) {
  for (JsonMember group = json_first(map); group.key; group = json_next(group)) {
    if (json_kind(group.value) != JSON_ARRAY) TRY(add_shard(shards, json_text(group.value)));
    for (size_t i = 0; i < json_count(group.value); i++) TRY(add_shard(shards, json_text(json_at(group.value, i))));
  }
  return shards->count ? KILN_OK : fail(KILN_ERROR_FORMAT, "its weight_map lists no shards");
}

kiln_status keras_open_shards(const char *path, const Json *list, Hdf5File **weights) {
  Shards shards = {path, weights};
  const kiln_status status = add_shards(&shards, json_get(list, "weight_map"));
  table_free(&shards.names);
  arena_free(&shards.arena);
  return status;
}
