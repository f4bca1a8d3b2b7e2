// Saves image-shaped outputs as PNG, for --save-images.
#ifndef KILN_CLI_RUN_PICTURES_H
#define KILN_CLI_RUN_PICTURES_H

#include "arguments.h"
#include "run/view.h"

typedef struct Pictures {
  const char *folder;  // NULL when none are wanted
  double black, white;
  bool range_given, warned;
} Pictures;

Exit pictures_open(Pictures *pictures, const Arguments *arguments);
// `number` counts the samples of the whole command, and keeps the files' names apart.
Exit pictures_add(Pictures *pictures, int64_t number, Origin origin, const View *views, int32_t count);

#endif
