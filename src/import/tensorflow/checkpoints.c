// Which files make up a checkpoint, given any one of them, their common prefix or their folder.
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/file.h"
#include "formats/bundle.h"
#include "formats/tensorflow_schema.h"
#include "import/tensorflow/model.h"

static bool exists_with(const char *path, const char *suffix) {
  char joined[PATH_MAX];
  return snprintf(joined, sizeof joined, "%s%s", path, suffix) < PATH_MAX && file_exists(joined);
}

static bool ends_with(const char *text, const char *suffix) {
  const size_t length = strlen(text), size = strlen(suffix);
  return length >= size && strcmp(text + length - size, suffix) == 0;
}

// How many files in the folder have the suffix, and the name of one.
static int find_in_folder(const char *folder, const char *suffix, char name[NAME_MAX + 1]) {
  DIR *listing = opendir(folder);
  int count = 0;
  for (const struct dirent *entry; listing && (entry = readdir(listing));)
    if (ends_with(entry->d_name, suffix) && count++ == 0) snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
  if (listing) closedir(listing);
  return count;
}

static const char *shard_suffix(const char *path) {
  const size_t length = strlen(path), size = strlen(".data-00000-of-00001");
  return length > size && strncmp(path + length - size, ".data-", strlen(".data-")) == 0 ? path + length - size : NULL;
}

bool tf_is_checkpoint_path(const char *path) {
  char name[NAME_MAX + 1];
  if (file_is_folder(path)) return find_in_folder(path, ".index", name) || find_in_folder(path, ".meta", name);
  return file_exists(path) ? shard_suffix(path) != NULL : exists_with(path, ".index") || exists_with(path, ".meta");
}

const char *tf_folder_of(Arena *arena, const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? arena_copy(arena, path, (size_t)(slash - path) + (slash == path)) : ".";
}

// The file named "checkpoint" has the latest one's path, often as it was on another machine. So only its last part
// counts. Leaves `*prefix` alone if that is of no help.
static kiln_status read_latest(Arena *arena, const char *folder, const char **prefix) {
  const char *path = arena_printf(arena, "%s/checkpoint", folder);
  if (!path) return error_status();
  Span text;
  if (!file_exists(path) || file_read(path, &text) != KILN_OK) return KILN_OK;
  Writer wire = {0};
  const bool parsed = proto_from_text(text, tf_checkpoint_state_schema, &wire) == KILN_OK;
  Span name = parsed ? proto_bytes(writer_span(&wire), TF_CHECKPOINT_PATH) : (Span){0};
  for (size_t i = name.size; i-- > 0;) {
    if (name.data[i] != '/' && name.data[i] != '\\') continue;
    name = (Span){name.data + i + 1, name.size - i - 1};
    break;
  }
  const char *latest = name.size && name.size <= NAME_MAX
                           ? arena_printf(arena, "%s/%.*s", folder, (int)name.size, (const char *)name.data)
                           : NULL;
  if (latest && (exists_with(latest, ".index") || exists_with(latest, ".meta"))) *prefix = latest;
  writer_free(&wire);
  file_release(&text);
  return KILN_OK;
}

static const char *prefix_in_folder(Arena *arena, const char *folder) {
  if (exists_with(folder, "/variables/variables.index")) return arena_printf(arena, "%s/variables/variables", folder);
  const char *latest = NULL;
  if (read_latest(arena, folder, &latest) != KILN_OK || latest) return latest;
  char name[NAME_MAX + 1];
  int count = find_in_folder(folder, ".index", name);
  if (count == 0) count = find_in_folder(folder, ".meta", name);
  if (count == 0) return fail_null(KILN_ERROR_FILE, "the folder %s holds no checkpoint", folder);
  *strrchr(name, '.') = '\0';
  if (count > 1)
    return fail_null(KILN_ERROR_ARGUMENT, "the folder holds %d checkpoints; name one, such as %s/%s", count, folder,
                     name);
  return arena_printf(arena, "%s/%s", folder, name);
}

const char *tf_checkpoint_prefix(Importer *importer, const char *path) {
  Arena *arena = &importer->arena;
  if (exists_with(path, ".index")) return path;
  if (file_is_folder(path)) return prefix_in_folder(arena, path);
  if (strcmp(path, "checkpoint") == 0 || ends_with(path, "/checkpoint")) {
    const char *folder = tf_folder_of(arena, path);
    return folder ? prefix_in_folder(arena, folder) : NULL;
  }
  const char *suffix = ends_with(path, ".index") || ends_with(path, ".meta") ? strrchr(path, '.') : shard_suffix(path);
  return suffix ? arena_copy(arena, path, (size_t)(suffix - path)) : path;
}

static bool is_version_1(const char *path) {
  Span content = {0};
  const bool is_old = file_exists(path) && file_read(path, &content) == KILN_OK && bundle_is_version_1(content);
  file_release(&content);
  return is_old;
}

kiln_status tf_check_checkpoint(Importer *importer, const char **prefix) {
  if (!*prefix) return error_status();
  if (exists_with(*prefix, ".index")) return KILN_OK;
  const char *shard = arena_printf(&importer->arena, "%s-00000-of-00001", *prefix);
  if (!shard) return error_status();
  if (is_version_1(*prefix) || is_version_1(shard))
    return fail(KILN_ERROR_UNSUPPORTED,
                "the checkpoint %s is in the V1 format of TensorFlow 0.x; restore it and save it again with "
                "tf.compat.v1.train.Saver, which writes an .index file",
                *prefix);
  *prefix = NULL;
  return KILN_OK;
}

const char *tf_checkpoint_graph(Importer *importer, const char *prefix) {
  Arena *arena = &importer->arena;
  if (exists_with(prefix, ".meta")) return arena_printf(arena, "%s.meta", prefix);
  const char *folder = tf_folder_of(arena, prefix);
  if (!folder) return NULL;
  // Training scripts often write the graph only with their first checkpoint.
  char name[NAME_MAX + 1];
  if (find_in_folder(folder, ".meta", name) == 1 || find_in_folder(folder, "graph.pbtxt", name) == 1) {
    report(importer->options->callbacks, KILN_LOG_NOTICE, "the checkpoint has no graph of its own, so %s is used",
           name);
    return arena_printf(arena, "%s/%s", folder, name);
  }
  return fail_null(KILN_ERROR_FORMAT,
                   "this checkpoint holds only the variables' values, and there is no .meta file with its graph. Give "
                   "the graph, with --weights %s; or load the model in Python and save it whole, as a SavedModel or a "
                   ".keras file",
                   prefix);
}
