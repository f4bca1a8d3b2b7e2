// The files that a command is to write.
#ifndef KILN_CLI_TARGETS_H
#define KILN_CLI_TARGETS_H

#include <kiln/unstable/files.h>

#include "arguments.h"

// Refuses one that cannot be written, that may not be replaced, or that two flags name.
Exit check_targets(const Arguments *arguments);
// The second of those checks, to be made again once an engine knows which files it came from.
Exit check_replaceable(const Arguments *arguments, const kiln_engine *engine);
// What the flag, which was given, has the command write.
kiln_product target_product(const Arguments *arguments, FlagId id);

#endif
