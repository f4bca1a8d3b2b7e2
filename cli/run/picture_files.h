// The files of --save-images: their names, and how they are told from everyone else's.
#ifndef KILN_CLI_RUN_PICTURE_FILES_H
#define KILN_CLI_RUN_PICTURE_FILES_H

#include <kiln/unstable/files.h>

#include "arguments.h"
#include "run/view.h"

// Finds out now whether pictures could be saved in the folder, which is itself made only with the first.
Exit picture_folder_check(const char *folder);
// Appends the images at `path` as kiln_image_list_add does, but for those that earlier runs saved in `folder`, which
// may be NULL.
Exit picture_sources_add(kiln_image_list *list, const char *path, const char *folder);

// Appends the part of a file's name that stands for the next output, which differs from those before it.
void picture_name_output(Words *names, const char *output);
// Saves "FOLDER/000012-road-mask.png". It replaces only a picture that was saved from the same source.
Exit picture_save(const char *folder, int64_t number, Origin origin, const char *output, const kiln_frame *picture);

#endif
