// The files that a command is to write.
#ifndef KILN_CLI_TARGETS_H
#define KILN_CLI_TARGETS_H

#include "arguments.h"

// Refuses one that cannot be written, that the command reads, or that two flags name.
Exit check_targets(const Arguments *arguments);

#endif
