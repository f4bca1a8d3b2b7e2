// An entry is a checksum of its key and value, and then the value. Entries appear by rename and are never changed in
// place. The time of an entry's last change stands for that of its last use, since many systems do not record reads.
#include "backends/cuda/compile/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/library.h"
#include "base/numbers.h"

enum { DEFAULT_MEBIBYTES = 1024, NAME_LENGTH = 16 };

static void find_folder(Cache *cache) {
  static const char *const places[][2] = {{"KILN_CACHE", ""}, {"XDG_CACHE_HOME", "/kiln"}, {"HOME", "/.cache/kiln"}};
  cache->folder[0] = '\0';
  for (size_t i = 0; i < COUNT_OF(places); i++) {
    const char *root = environment_setting(places[i][0]);
    if (!root) continue;
    const int length = snprintf(cache->folder, sizeof cache->folder, "%s%s", root, places[i][1]);
    if (length >= (int)sizeof cache->folder || strcmp(cache->folder, "off") == 0) cache->folder[0] = '\0';
    return;
  }
}

kiln_status cache_open(Cache *cache) {
  const char *setting = environment_setting("KILN_CACHE_MIB");
  char *end = NULL;
  const int64_t mebibytes = setting ? strtoll(setting, &end, 10) : DEFAULT_MEBIBYTES;
  if (setting && (*end || mebibytes < 1 || mebibytes > INT32_MAX))
    return fail(KILN_ERROR_ARGUMENT, "KILN_CACHE_MIB is %s; it takes a whole number of mebibytes, from 1 up", setting);
  cache->capacity = mebibytes << 20;
  find_folder(cache);
  return KILN_OK;
}

static bool path_for(const Cache *cache, uint64_t key, char path[PATH_MAX]) {
  snprintf(path, PATH_MAX, "%s/%016" PRIx64, cache->folder, key);
  return cache->folder[0];
}

bool cache_read(const Cache *cache, uint64_t key, Writer *file, Span *value) {
  char path[PATH_MAX];
  int descriptor;
  size_t size;
  if (!path_for(cache, key, path) || file_open(path, &descriptor, &size) != KILN_OK) return false;
  const bool whole = (int64_t)size <= cache->capacity && write_space(file, size) &&
                     file_read_at(descriptor, 0, file->data, size) == KILN_OK;
  Reader reader = {writer_span(file), !whole};
  const uint64_t checksum = read_u64(&reader);
  const bool sound = !reader.failed && checksum == hash_bytes(reader.rest.data, reader.rest.size, key);
  if (sound) futimens(descriptor, NULL);
  close(descriptor);
  *value = reader.rest;
  return sound;
}

void cache_write(const Cache *cache, uint64_t key, Span value) {
  char path[PATH_MAX];
  const uint64_t checksum = hash_bytes(value.data, value.size, key);
  if (path_for(cache, key, path) && folder_create(cache->folder) == KILN_OK)
    (void)file_replace_unsynced(path, (Span[]){{(const uint8_t *)&checksum, sizeof checksum}, value}, 2);
}

typedef struct Use {
  uint64_t key;
  int64_t bytes;
  struct timespec time;
} Use;

static int by_time(const void *left, const void *right) {
  const struct timespec *a = &((const Use *)left)->time, *b = &((const Use *)right)->time;
  return a->tv_sec != b->tv_sec ? (a->tv_sec > b->tv_sec) - (a->tv_sec < b->tv_sec) : (int)(a->tv_nsec - b->tv_nsec);
}

// The folder may hold the user's own files too, so only those with an entry's name are counted and deleted.
void cache_prune(const Cache *cache) {
  enum { BLOCK_BYTES = 4096 };
  DIR *folder = cache->folder[0] ? opendir(cache->folder) : NULL;
  if (!folder) return;
  LIST(Use) uses = {0};
  int64_t total = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    const char *name = entry->d_name;
    struct stat about;
    if (strspn(name, "0123456789abcdef") != NAME_LENGTH || name[NAME_LENGTH] ||
        fstatat(dirfd(folder), name, &about, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(about.st_mode))
      continue;
    const Use use = {strtoull(name, NULL, 16), round_up(about.st_size, BLOCK_BYTES), about.st_mtim};
    if (LIST_PUSH(&uses, use) == KILN_OK) total += use.bytes;
  }
  closedir(folder);
  if (uses.count) qsort(uses.items, uses.count, sizeof(Use), by_time);
  for (size_t i = 0; i < uses.count && total > cache->capacity; i++) {
    char path[PATH_MAX];
    if (path_for(cache, uses.items[i].key, path)) unlink(path);
    total -= uses.items[i].bytes;
  }
  free(uses.items);
}
