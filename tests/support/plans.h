// Plans as bytes, made without the builder.
#ifndef KILN_TESTS_SUPPORT_PLANS_H
#define KILN_TESTS_SUPPORT_PLANS_H

#include "plan/sections.h"

// These append a whole file, with checksums that fit whatever it holds.
kiln_status sections_to_bytes(const Sections *sections, Writer *bytes);
kiln_status plan_to_bytes(const Plan *plan, Writer *bytes);

// An FP32 plan for the CPU that takes over a tidy graph, and has a self-test that any result passes.
kiln_status plan_around(Graph *graph, Plan *plan);

#endif
