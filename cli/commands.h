// The commands, each in the file of its name.
#ifndef KILN_CLI_COMMANDS_H
#define KILN_CLI_COMMANDS_H

#include "arguments.h"

Exit command_inspect(const Arguments *arguments);
Exit command_build(const Arguments *arguments);
Exit command_run(const Arguments *arguments);
Exit command_bench(const Arguments *arguments);
Exit command_verify(const Arguments *arguments);
Exit command_export(const Arguments *arguments);

#endif
