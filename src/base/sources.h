// The files that a piece of work has read. They are noted where files are opened, so no importer can forget one.
#ifndef KILN_BASE_SOURCES_H
#define KILN_BASE_SOURCES_H

#include <sys/stat.h>

#include "base/hash.h"

typedef struct OpenedFile {
  const char *path;
  struct stat opened;  // as it was when the work first opened it
} OpenedFile;

// A zeroed one is empty.
typedef struct Sources {
  LIST(OpenedFile *) files;
  Table by_inode;
  struct Sources *outer;  // while it is watching
} Sources;

// Between these two, every file that this thread opens for reading is noted. Watches may nest.
void sources_watch(Sources *sources);
void sources_unwatch(Sources *sources);
void sources_free(Sources *sources);
kiln_status sources_note(const char *path, const struct stat *opened);

// A file that has been written since does not count, because its inode may by now be another file's.
bool sources_include(const Sources *sources, const struct stat *file);
// Ends a watch that was kept to find torn reads, and frees it. Gives the work's `status` unless a file has been written
// in place meanwhile: what was read may then mix two versions, which explains a failure and spoils a success.
kiln_status sources_check_whole(Sources *sources, kiln_status status);

// This thread's innermost watch. It lives in libkiln, as the last error does.
KILN_API Sources **kiln_internal_sources(void);

#endif
