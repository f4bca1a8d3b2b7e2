// The files of an archive, in a private temporary folder. It may be a zip or 7-Zip archive, or a tar archive or a lone
// file, compressed with gzip or xz or not at all.
#ifndef KILN_FORMATS_UNPACKED_FOLDER_H
#define KILN_FORMATS_UNPACKED_FOLDER_H

#include <signal.h>

#include "base/arena.h"

typedef struct UnpackedFolder {
  const char *path;          // NULL until it is there
  LIST(const char *) files;  // their whole paths. Links, devices and the like are left out
  sigset_t mask;             // this thread's, before
  Arena arena;
} UnpackedFolder;

// Until unpacked_folder_remove, which must follow even after a failure, this thread holds back the signals that would
// end the process, so that the files are not left behind.
kiln_status unpacked_folder_create(const char *archive, const kiln_callbacks *callbacks, UnpackedFolder *folder);
void unpacked_folder_remove(UnpackedFolder *folder);

#endif
