// A plan's bytes in memory of the process's own, so that nothing done to the file can reach a running engine.
#ifndef KILN_PLAN_PLAN_FILE_H
#define KILN_PLAN_PLAN_FILE_H

#include "base/bytes.h"

typedef struct PlanFile PlanFile;

// Only the start of the file has been checked. It stays open, for plan_file_restore.
kiln_status plan_file_read(const char *path, PlanFile **file);
Span plan_file_content(const PlanFile *file);
void plan_file_close(PlanFile *file);  // accepts NULL

// Gives the whole pages inside a part of the content back to the system. They read as zeros until they are restored.
void plan_file_drop(PlanFile *file, Span part);
// Reads all that was dropped again, and fails if the file has changed there. Any thread may call it; it accepts NULL.
kiln_status plan_file_restore(PlanFile *file);

#endif
