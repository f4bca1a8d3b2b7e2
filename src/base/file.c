// Mapping and replacing files.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/limits.h"

static kiln_status fail_errno(const char *action) {
  return fail(KILN_ERROR_FILE, "cannot %s: %s", action, strerror(errno));
}

static kiln_status map_descriptor(int descriptor, Span *content) {
  struct stat about;
  if (fstat(descriptor, &about) != 0) return fail_errno("read it");
  if (S_ISDIR(about.st_mode)) return fail(KILN_ERROR_FILE, "it is a folder, and a file is needed");
  if (!S_ISREG(about.st_mode)) return fail(KILN_ERROR_FILE, "it is not a regular file");
  if (about.st_size > LIMIT_FILE_BYTES)
    return fail(KILN_ERROR_LIMIT, "it is over the file size limit of %d GiB", (int)(LIMIT_FILE_BYTES >> 30));
  void *data = about.st_size ? mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
  if (data == MAP_FAILED) return fail_errno("map it into memory");
  *content = (Span){data, (size_t)about.st_size};
  return KILN_OK;
}

kiln_status file_map(const char *path, Span *content) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a named pipe must not block
  if (descriptor < 0) return fail_errno("open it");
  const kiln_status status = map_descriptor(descriptor, content);
  close(descriptor);
  return status;
}

void file_unmap(Span *content) {
  if (content->size) munmap((void *)content->data, content->size);
  *content = (Span){0};
}

static kiln_status create_beside(const char *path, char temporary[PATH_MAX], int *descriptor) {
  static atomic_uint counter;
  struct stat about;
  if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
    return fail(KILN_ERROR_FILE, "cannot write it: it is %s", S_ISDIR(about.st_mode) ? "a folder" : "a special file");
  do {
    if (snprintf(temporary, PATH_MAX, "%s.%ld-%u.part", path, (long)getpid(), atomic_fetch_add(&counter, 1)) >=
        PATH_MAX)
      return fail(KILN_ERROR_FILE, "cannot write it: the path is too long");
    *descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (*descriptor < 0 && errno == EEXIST);
  return *descriptor < 0 ? fail_errno("write it") : KILN_OK;
}

static bool write_all(int descriptor, Span part) {
  while (part.size) {
    const ssize_t written = write(descriptor, part.data, part.size);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) part = (Span){part.data + written, part.size - (size_t)written};
  }
  return true;
}

static kiln_status replace(const char *path, const Span *parts, size_t count, bool sync) {
  char temporary[PATH_MAX];
  int descriptor;
  TRY(create_beside(path, temporary, &descriptor));
  bool written = true;
  for (size_t i = 0; i < count && written; i++) written = write_all(descriptor, parts[i]);
  kiln_status status = written && (!sync || fsync(descriptor) == 0) ? KILN_OK : fail_errno("write it");
  if (close(descriptor) != 0 && status == KILN_OK) status = fail_errno("write it");
  if (status == KILN_OK && rename(temporary, path) != 0) status = fail_errno("replace it");
  if (status != KILN_OK) unlink(temporary);
  return status;
}

kiln_status file_replace(const char *path, const Span *parts, size_t count) {
  return replace(path, parts, count, true);
}

kiln_status file_replace_unsynced(const char *path, const Span *parts, size_t count) {
  return replace(path, parts, count, false);
}

kiln_status file_check_writable(const char *path) {
  char temporary[PATH_MAX];
  int descriptor;
  TRY(create_beside(path, temporary, &descriptor));
  close(descriptor);
  unlink(temporary);
  return KILN_OK;
}

bool file_exists(const char *path) { return access(path, F_OK) == 0; }

bool file_is_folder(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

kiln_status folder_create(const char *path) {
  char partial[PATH_MAX];
  const size_t length = strlen(path);
  if (length >= sizeof partial) return fail(KILN_ERROR_FILE, "cannot create it: the path is too long");
  for (size_t end = 1; end <= length; end++) {
    if (end < length && path[end] != '/') continue;
    memcpy(partial, path, end);
    partial[end] = '\0';
    if (mkdir(partial, 0777) != 0 && !file_is_folder(partial)) return fail_errno("create it");
  }
  return KILN_OK;
}
