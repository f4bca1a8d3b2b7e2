// The best classes in a row of scores.
#ifndef KILN_CLI_RUN_RANKING_H
#define KILN_CLI_RUN_RANKING_H

#include "run/view.h"

typedef struct Class {
  int64_t index;
  double score;
  const char *label;  // may be NULL
} Class;

// Gives the `count` best, which are at least one and no more than the view has, in order and without their labels. NaN
// comes first, so that it is seen, and of equal scores the earlier one does.
void find_best_classes(const View *view, Class *classes, int64_t count);

#endif
