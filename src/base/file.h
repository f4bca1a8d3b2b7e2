// Whole files, read into memory, and written by renaming. Messages give the cause, and the caller adds the path.
// No file is ever mapped: whoever rewrote it would change what a parser has checked, or kill the process with SIGBUS.
#ifndef KILN_BASE_FILE_H
#define KILN_BASE_FILE_H

#include <limits.h>
#include <sys/stat.h>

#include "base/bytes.h"

#define FILE_TORN "changed while it was being read; try again, or have its writer rename each new version into place"

// Opens a regular file within the size limit, for the caller to close, and notes it as a source.
kiln_status file_open(const char *path, int *descriptor, size_t *size);
kiln_status file_open_status(const char *path, int *descriptor, struct stat *opened);  // which tells more than the size
kiln_status file_read_at(int descriptor, size_t offset, void *data, size_t size);
// The same, but it fails if the file has been written since it was opened.
kiln_status file_read_unchanged(int descriptor, const struct stat *opened, size_t offset, void *data, size_t size);
// All of a file, aligned to a cache line. It fails if the file is written meanwhile.
kiln_status file_read(const char *path, Span *content);
void file_release(Span *content);  // accepts an empty span
bool file_was_written(const struct stat *before, const struct stat *after);

// Enough of a file to tell its kind, or nothing if it cannot be read. It records no error.
typedef struct FileStart {
  uint8_t bytes[4096];
} FileStart;
Span file_read_start(const char *path, FileStart *start);
// Whether these bytes, of which there are no more than in a FileStart, are at that place. It records no error.
bool file_has_at(const char *path, int64_t offset, const void *bytes, size_t size);

// A file on its way to `target`. Where the system allows, it has no name until it is whole, so that a process that is
// killed leaves nothing behind.
typedef struct NewFile {
  int descriptor;
  char target[PATH_MAX], folder[PATH_MAX];
  char handle[32];           // the path by which a file with no name is given one, or ""
  char name[PATH_MAX + 48];  // its temporary name, or ""
} NewFile;

kiln_status new_file_open(const char *path, NewFile *file);
kiln_status new_file_write(NewFile *file, Span part);
// Puts it in the target's place; with `sync`, once it is safely on disk.
kiln_status new_file_commit(NewFile *file, bool sync);
void new_file_close(NewFile *file);  // discards it unless it was committed

// Writes the parts, in order, as a NewFile.
kiln_status file_replace(const char *path, const Span *parts, size_t count);
// The same without waiting for the disk, for files that carry a checksum and can be made again.
kiln_status file_replace_unsynced(const char *path, const Span *parts, size_t count);
// Finds out now whether file_replace could create `path`.
kiln_status file_check_writable(const char *path);

bool file_exists(const char *path);
bool file_is_folder(const char *path);
kiln_status folder_create(const char *path);  // with its parents
// Whether a relative path has no ".." in it, and so stays in the folder that it counts from, links aside.
bool path_stays_inside(const char *path);

#endif
