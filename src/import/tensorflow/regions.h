// The bodies that loops and branches have in Kiln's graph, and the values that pass in and out of them.
#ifndef KILN_IMPORT_TENSORFLOW_REGIONS_H
#define KILN_IMPORT_TENSORFLOW_REGIONS_H

#include "import/tensorflow/evaluator.h"

// A choice between bodies, of which a run takes one.
typedef struct TfBranching {
  Node *selector;
  int count;
  TfRegion *regions;
  Node *branch;     // the latest node for it
  bool may_repeat;  // a later branch may have the same bodies, and read this one's results
} TfBranching;

static inline Node *tf_region_body(const TfRegion *region) { return region ? region->body : NULL; }
// The region of a value in that scope, under that guard, which may be NULL.
const TfRegion *tf_region_under(const TfScope *scope, const TfGuard *guard);
const TfGuard *tf_deepest_guard(const TfCall *call);  // among its operands

// Brings a tensor into the region. A list stays as it is, and its items come in as they are read.
kiln_status tf_capture(Graph *graph, const TfRegion *region, TfValue *value);
// tf_forward, and then that, into the region of the call's scope.
kiln_status tf_forward_inward(TfCall *call, TfScope *scope, TfEdge edge);

TfBranching *tf_new_branching(TfEvaluator *evaluator, const TfRegion *outer, Node *selector, int count);
// The result of the branch, from one tensor or one value for each of its bodies.
Node *tf_join_tensors(Graph *graph, TfBranching *branching, Node *const *tensors);
kiln_status tf_join(TfCall *call, TfBranching *branching, const TfValue *values, TfValue *joined);

// Whether the scope lies in a reading of a loop that was given up.
bool tf_is_abandoned(const TfScope *scope);
// Takes an assertion's condition out of its region. It then holds if it did whenever that region ran.
kiln_status tf_lift_condition(Graph *graph, TfCondition *condition);

#endif
