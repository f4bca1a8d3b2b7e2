// Zip archives, read by libzip. Every entry's checksum is verified.
#ifndef KILN_FORMATS_ZIP_ARCHIVE_H
#define KILN_FORMATS_ZIP_ARCHIVE_H

#include "base/bytes.h"

typedef struct zip Archive;

kiln_status archive_open(const char *path, Archive **archive, int64_t *bytes);
void archive_close(Archive *archive);  // accepts NULL
// Says why libzip has just refused to open an entry.
kiln_status archive_fail_to_open(Archive *archive, const char *name);

int64_t archive_entry_count(Archive *archive);
// An entry is found by the end of its path, whichever folder it is in. No name ever becomes a path on disk.
bool archive_has(Archive *archive, const char *name);
// Unpacks an entry into a file in memory, which the caller closes. The archive's size limits the entry's.
kiln_status archive_unpack(Archive *archive, const char *name, int64_t archive_bytes, int *descriptor);
// Appends an entry of at most `limit` bytes.
kiln_status archive_read(Archive *archive, const char *name, int64_t limit, Writer *content);

#endif
