// Whole files, read or mapped, and written by renaming. Messages give the cause, and the caller adds the path.
#ifndef KILN_BASE_FILE_H
#define KILN_BASE_FILE_H

#include <limits.h>

#include "base/bytes.h"

// Opens a regular file within the size limit, for the caller to close.
kiln_status file_open(const char *path, int *descriptor, size_t *size);
kiln_status file_read_at(int descriptor, size_t offset, void *data, size_t size);
// Whoever shortens a mapped file kills the process, so this is not for one that stays open in a running engine.
kiln_status file_map(const char *path, Span *content);
void file_unmap(Span *content);  // accepts an empty span

// Enough of a file to tell its kind, or nothing if it cannot be read. It records no error.
typedef struct FileStart {
  uint8_t bytes[4096];
} FileStart;
Span file_read_start(const char *path, FileStart *start);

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

#endif
