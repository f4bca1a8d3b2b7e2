// A plan is already built, so a flag that would have changed the build must say what the plan was built with.
#ifndef KILN_CLI_AGREEMENT_H
#define KILN_CLI_AGREEMENT_H

#include <kiln/unstable/inspect.h>

#include "arguments.h"

Exit check_against_plan(const Arguments *arguments);
// The values that the plan records for the flag, for the caller to free.
Words plan_values(const kiln_summary *plan, FlagId id);

#endif
