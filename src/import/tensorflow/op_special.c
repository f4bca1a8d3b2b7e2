// The derivatives of log-gamma.
#include <math.h>

#include "import/tensorflow/op_table.h"
#include "ops/special.h"

static Node *lower_zeta(TfCall *call) { return op_zeta(call->graph, call->in[0], call->in[1]); }

// At zero it is minus infinity, as in TensorFlow 2.22. Version 2.19 gives NaN there, as Polygamma still does.
static Node *lower_digamma(TfCall *call) {
  Graph *graph = call->graph;
  return op_select(graph, op_not(graph, call->in[0]), op_real(graph, -INFINITY), op_digamma(graph, call->in[0]));
}

static Node *lower_polygamma(TfCall *call) { return op_polygamma(call->graph, call->in[0], call->in[1]); }

const TfOp tf_special_ops[] = {
    {"Digamma", 1, lower_digamma},
    {"Polygamma", 2, lower_polygamma},
    {"Zeta", 2, lower_zeta},
    {0},
};
