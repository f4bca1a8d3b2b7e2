// Saves image-shaped outputs as PNG, for --save-images.
#ifndef KILN_CLI_RUN_PICTURES_H
#define KILN_CLI_RUN_PICTURES_H

#include <kiln/unstable/inspect.h>

#include "arguments.h"
#include "run/view.h"

// A zeroed one may be closed.
typedef struct Pictures {
  const char *folder;  // NULL when none are wanted
  double black, white;
  bool range_given, warned;
  kiln_summary *summary;  // of the engine, for its layouts and colours
  Words names;            // of the outputs, as the files have them
} Pictures;

Exit pictures_open(Pictures *pictures, const Arguments *arguments);
Exit pictures_begin(Pictures *pictures, const kiln_engine *engine);
// `number` counts the samples of the whole command, and keeps the files' names apart.
Exit pictures_add(Pictures *pictures, int64_t number, Origin origin, const View *views, int32_t count);
void pictures_close(Pictures *pictures);

#endif
