// The op table: one row for each op, which drives shape inference, the verifier, the printer and the plan.
#ifndef KILN_GRAPH_OP_TABLE_H
#define KILN_GRAPH_OP_TABLE_H

#include "base/field.h"
#include "graph/node.h"

typedef struct OpInfo {
  const char *name;
  int min_inputs, max_inputs;
  // Checks the inputs and attributes, and sets the node's shape and type or checks the ones that it was given.
  kiln_status (*infer)(SizeTable *sizes, Node *node);
  const Field *fields;  // of Attributes; a count of MAX_RANK means one value for each axis
  bool only_moves;      // every element of the result is an element of an input, or padding
  bool never_in_plans;  // the passes remove it, and so backends have no kernel for it
} OpInfo;

const OpInfo *op_info(Op op);
// Everything that the table can check and infer of one node.
kiln_status node_infer(SizeTable *sizes, Node *node);

#endif
