// Zip archives in memory, read by libzip. Every entry's checksum is verified.
#ifndef KILN_FORMATS_ZIP_ARCHIVE_H
#define KILN_FORMATS_ZIP_ARCHIVE_H

#include "base/bytes.h"

typedef struct zip Archive;

bool archive_recognises(Span content);
kiln_status archive_open(Span content, Archive **archive);  // borrows the content
void archive_close(Archive *archive);                       // accepts NULL

// An entry is found by its name alone, whichever folder it is in. No name ever becomes a path on disk.
bool archive_has(Archive *archive, const char *name);
// Unpacks an entry into a file in memory, which the caller closes. The archive's size limits the entry's.
kiln_status archive_unpack(Archive *archive, const char *name, int64_t archive_bytes, int *descriptor);
// Appends an entry of at most `limit` bytes.
kiln_status archive_read(Archive *archive, const char *name, int64_t limit, Writer *content);

#endif
