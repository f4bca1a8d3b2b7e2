// Reading and replacing files.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/sources.h"

static const char *hint_for(int error, bool writing) {
  switch (error) {
    case ENOENT:
    case ENOTDIR: return writing ? "; create its folder first, or choose another" : "; check the path";
    case EACCES:
    case EPERM:
    case EROFS: return writing ? "; choose a folder that you may write in" : "; check its permissions and its folders'";
    case ENOSPC:
    case EDQUOT: return "; free some space, or choose another disk";
    default: return "";
  }
}

static kiln_status fail_errno(const char *action, bool writing) {
  const int error = errno;
  const kiln_status status = error == ENOMEM ? KILN_ERROR_MEMORY : KILN_ERROR_FILE;
  return fail(status, "cannot %s: %s%s", action, strerror(error), hint_for(error, writing));
}

static int open_to_read(const char *path) {
  return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a named pipe must not block
}

static kiln_status examine(int descriptor, const char *path, struct stat *about) {
  if (fstat(descriptor, about) != 0) return fail_errno("read it", false);
  if (S_ISDIR(about->st_mode)) return fail(KILN_ERROR_FILE, "it is a folder, and a file is needed");
  if (!S_ISREG(about->st_mode)) return fail(KILN_ERROR_FILE, "it is not a regular file");
  if (about->st_size > LIMIT_FILE_BYTES)
    return fail(KILN_ERROR_LIMIT, "it is over the file size limit of %d GiB", (int)(LIMIT_FILE_BYTES >> 30));
  return sources_note(path, about);
}

kiln_status file_open_status(const char *path, int *descriptor, struct stat *opened) {
  const int file = open_to_read(path);
  if (file < 0) return fail_errno("open it", false);
  const kiln_status status = examine(file, path, opened);
  if (status == KILN_OK)
    *descriptor = file;
  else
    close(file);
  return status;
}

kiln_status file_open(const char *path, int *descriptor, size_t *size) {
  struct stat about;
  TRY(file_open_status(path, descriptor, &about));
  *size = (size_t)about.st_size;
  return KILN_OK;
}

kiln_status file_read_at(int descriptor, size_t offset, void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(descriptor, (char *)data + done, size - done, (off_t)(offset + done));
    if (got == 0) return fail(KILN_ERROR_FILE, "it " FILE_TORN);
    if (got < 0 && errno != EINTR) return fail_errno("read it", false);
    if (got > 0) done += (size_t)got;
  }
  return KILN_OK;
}

// Gives how many bytes there were. Only a regular file is opened, since opening a pipe would disturb its writer.
static size_t peek(const char *path, int64_t offset, void *data, size_t size) {
  struct stat about;
  const int descriptor = path && stat(path, &about) == 0 && S_ISREG(about.st_mode) ? open_to_read(path) : -1;
  if (descriptor < 0) return 0;
  const ssize_t got = TEMP_FAILURE_RETRY(pread(descriptor, data, size, offset));
  close(descriptor);
  return got < 0 ? 0 : (size_t)got;
}

Span file_read_start(const char *path, FileStart *start) {
  return (Span){start->bytes, peek(path, 0, start->bytes, sizeof start->bytes)};
}

bool file_has_at(const char *path, int64_t offset, const void *bytes, size_t size) {
  FileStart found;
  return peek(path, offset, found.bytes, size) == size && memcmp(found.bytes, bytes, size) == 0;
}

bool file_was_written(const struct stat *before, const struct stat *after) {
  return before->st_size != after->st_size || before->st_mtim.tv_sec != after->st_mtim.tv_sec ||
         before->st_mtim.tv_nsec != after->st_mtim.tv_nsec;
}

// Filling ordinary pages one fault at a time would take longer than the copy itself.
static void prefer_huge_pages(uint8_t *data, size_t size) {
  enum { HUGE_PAGE = 2 << 20, WORTHWHILE = 8 << 20 };
  const size_t skipped = -(uintptr_t)data % HUGE_PAGE;
  if (size >= WORTHWHILE) madvise(data + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

kiln_status file_read_unchanged(int descriptor, const struct stat *opened, size_t offset, void *data, size_t size) {
  prefer_huge_pages(data, size);
  TRY(file_read_at(descriptor, offset, data, size));
  struct stat now;
  if (fstat(descriptor, &now) != 0) return fail_errno("read it", false);
  return file_was_written(opened, &now) ? fail(KILN_ERROR_FILE, "it " FILE_TORN) : KILN_OK;
}

kiln_status file_read(const char *path, Span *content) {
  int descriptor = -1;
  struct stat opened;
  TRY(file_open_status(path, &descriptor, &opened));
  uint8_t *data = heap_aligned((size_t)opened.st_size);
  const kiln_status status =
      data ? file_read_unchanged(descriptor, &opened, 0, data, (size_t)opened.st_size) : error_status();
  close(descriptor);
  if (status == KILN_OK)
    *content = (Span){data, (size_t)opened.st_size};
  else
    free(data);
  return status;
}

void file_release(Span *content) {
  free((void *)content->data);
  *content = (Span){0};
}

// Links are followed, so that it is never one such as /dev/stdout that gets replaced.
static kiln_status find_target(const char *path, NewFile *file) {
  struct stat about;
  const bool exists = stat(path, &about) == 0;
  if (!*path) return fail(KILN_ERROR_FILE, "cannot write it: the path is empty");
  if (exists && !S_ISREG(about.st_mode))
    return fail(KILN_ERROR_FILE, "cannot write it: it is %s", S_ISDIR(about.st_mode) ? "a folder" : "a special file");
  if (exists ? !realpath(path, file->target) : errno != ENOENT) return fail_errno("write it", true);
  if (!exists) snprintf(file->target, sizeof file->target, "%s", path);
  const char *slash = strrchr(file->target, '/');
  snprintf(file->folder, sizeof file->folder, "%.*s.", slash ? (int)(slash + 1 - file->target) : 0, file->target);
  return KILN_OK;
}

// Creates the file under a temporary name, or gives one to the file that has none.
static bool take_name(NewFile *file) {
  static atomic_uint counter;
  do {
    snprintf(file->name, sizeof file->name, "%s/.kiln-%ld-%u.part", file->folder, (long)getpid(),
             atomic_fetch_add(&counter, 1));
    if (!file->handle[0]) file->descriptor = open(file->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->handle[0] ? linkat(AT_FDCWD, file->handle, AT_FDCWD, file->name, AT_SYMLINK_FOLLOW) == 0
                        : file->descriptor >= 0)
      return true;
  } while (errno == EEXIST);
  file->name[0] = '\0';
  return false;
}

kiln_status new_file_open(const char *path, NewFile *file) {
  file->name[0] = '\0';
  TRY(find_target(path, file));
  file->descriptor = open(file->folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
  snprintf(file->handle, sizeof file->handle, "/proc/self/fd/%d", file->descriptor);
  if (file_exists(file->handle)) return KILN_OK;
  if (file->descriptor >= 0) close(file->descriptor);
  file->handle[0] = '\0';
  return take_name(file) ? KILN_OK : fail_errno("write it", true);
}

kiln_status new_file_write(NewFile *file, Span part) {
  while (part.size) {
    const ssize_t written = write(file->descriptor, part.data, part.size);
    if (written < 0 && errno != EINTR) return fail_errno("write it", true);
    if (written > 0) part = (Span){part.data + written, part.size - (size_t)written};
  }
  return KILN_OK;
}

kiln_status new_file_commit(NewFile *file, bool sync) {
  struct stat old;
  if (stat(file->target, &old) == 0) fchmod(file->descriptor, old.st_mode & 0777);  // a private file stays private
  if ((sync && fsync(file->descriptor) != 0) || (!file->name[0] && !take_name(file)))
    return fail_errno("write it", true);
  const int descriptor = file->descriptor;
  file->descriptor = -1;
  if (close(descriptor) != 0) return fail_errno("write it", true);
  if (rename(file->name, file->target) != 0) return fail_errno("replace it", true);
  file->name[0] = '\0';
  return KILN_OK;
}

void new_file_close(NewFile *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  if (file->name[0]) unlink(file->name);
}

static kiln_status replace(const char *path, const Span *parts, size_t count, bool sync) {
  NewFile file;
  TRY(new_file_open(path, &file));
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < count && status == KILN_OK; i++) status = new_file_write(&file, parts[i]);
  if (status == KILN_OK) status = new_file_commit(&file, sync);
  new_file_close(&file);
  return status;
}

kiln_status file_replace(const char *path, const Span *parts, size_t count) {
  return replace(path, parts, count, true);
}

kiln_status file_replace_unsynced(const char *path, const Span *parts, size_t count) {
  return replace(path, parts, count, false);
}

kiln_status file_check_writable(const char *path) {
  NewFile file;
  TRY(new_file_open(path, &file));
  // A disk that is full already may still have room for an empty file.
  const kiln_status status = new_file_write(&file, (Span){(const uint8_t *)"", 1});
  new_file_close(&file);
  return status;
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
    if (mkdir(partial, 0777) != 0 && !file_is_folder(partial)) return fail_errno("create it", true);
  }
  return KILN_OK;
}

bool path_stays_inside(const char *path) {
  for (const char *part = path; *part; part += strcspn(part, "/"), part += *part == '/')
    if (strcspn(part, "/") == 2 && strncmp(part, "..", 2) == 0) return false;
  return *path != '/';
}
