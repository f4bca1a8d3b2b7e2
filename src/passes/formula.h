// A node as a function of one of its ancestors, when only maps and scalar constants lie between them.
#ifndef KILN_PASSES_FORMULA_H
#define KILN_PASSES_FORMULA_H

#include "graph/node.h"

enum { DEEPEST_FORMULA = 10 };

typedef struct Formula {
  const Node *result, *variable;
} Formula;

// In double precision. NaN when the node is no such function, or has any jump but a comparison of the variable with 0.
double formula_at(const Formula *formula, double x);

enum { MOST_LANDMARKS = 512 };
typedef struct Landmarks {
  double at[MOST_LANDMARKS];  // in ascending order
  int count;
} Landmarks;

// Adds the arguments, between those that are there, at which any part of the formula changes its sign or turns a
// corner. False when there are too many.
bool formula_add_landmarks(const Formula *formula, Landmarks *landmarks);
// A formula's variable lies on every path down from its result, so it lies on the one that this follows.
Node *formula_first_operand(const Node *node);

#endif
