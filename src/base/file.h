// Whole files: read by mapping, written by renaming. Messages give the cause, and the caller adds the path.
#ifndef KILN_BASE_FILE_H
#define KILN_BASE_FILE_H

#include "base/bytes.h"

kiln_status file_map(const char *path, Span *content);
void file_unmap(Span *content);  // accepts an empty span

// Writes the parts, in order, to a temporary file beside `path`, and renames it once it is safely on disk.
kiln_status file_replace(const char *path, const Span *parts, size_t count);
// The same without waiting for the disk, for files that carry a checksum and can be made again.
kiln_status file_replace_unsynced(const char *path, const Span *parts, size_t count);
// Finds out now whether file_replace could create `path`.
kiln_status file_check_writable(const char *path);

bool file_exists(const char *path);
bool file_is_folder(const char *path);
kiln_status folder_create(const char *path);  // with its parents

#endif
