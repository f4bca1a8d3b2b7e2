// The sizes that a graph can take, and what to say of those that it cannot.
#ifndef KILN_GRAPH_SIZE_RULES_H
#define KILN_GRAPH_SIZE_RULES_H

#include "graph/graph.h"

// Lists what the graph's ops need of its free sizes and could not be shown to hold always. Free the list's items.
kiln_status graph_find_rules(Graph *graph, SizeRules *rules);
// Lists instead the rules of what lies in loops and branches, which hold only in the runs that get there.
kiln_status graph_find_conditional_rules(Graph *graph, SizeRules *rules);

// Puts them all in words, such as "H must be a multiple of 16; W must be at least 3". `text` must be empty.
kiln_status graph_describe_rules(Graph *graph, Writer *text);

// Evaluates every expression into `values`, and fails with a message that states the rule, such as "H must be a
// multiple of 16". It allocates nothing. It takes each count at its bound, and leaves out the rules that involve one.
kiln_status size_rules_check(const SizeTable *sizes, const SizeRules *rules, const SymbolValues *symbols,
                             double *values);

// A rule may involve counts: two masks may have to keep as many rows as each other. This checks those whose counts are
// all `known`, by their numbers, or with NULL all of them. `values` must hold the true values of those counts.
kiln_status size_rules_check_counts(const SizeTable *sizes, const SizeRules *rules, const bool *known,
                                    const double *values);
bool size_rule_depends_on_data(const SizeTable *sizes, const SizeRule *rule);

// Moves each symbol to the nearest value that the rules allow, with the earlier symbols as they then are.
kiln_status size_rules_satisfy(const SizeTable *sizes, const SizeRules *rules, SymbolValues *symbols);

#endif
