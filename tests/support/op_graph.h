// Seeded graphs that chain any ops in any types, for sweeping a backend that fuses freely. Their batch is fixed.
#ifndef KILN_TESTS_SUPPORT_OP_GRAPH_H
#define KILN_TESTS_SUPPORT_OP_GRAPH_H

#include "backends/backend.h"

// Each graph holds the op that its seed picks in turn, so this many seeds in a row cover them all.
enum { OP_GRAPH_OPS = 20 };

// Its first tensor has up to `elements` elements. NULL, with the error recorded, only when the generator is at fault.
Graph *op_graph(uint64_t seed, int64_t elements);

// The same in one of the integer types or in float64, with the ops that take those. The seed picks the type and the
// first op in turn, and the two counts have no common factor, so their product of seeds covers every pair.
enum { TYPED_GRAPH_TYPES = 9, TYPED_GRAPH_OPS = 13 };
Graph *typed_graph(uint64_t seed, int64_t elements);

typedef enum LayerForm { FORM_CONVOLUTION, FORM_DENSE, FORM_BY_CHANNEL } LayerForm;  // the last: depthwise, or a pool

// One layer in that type over up to `pixels` pixels, sometimes with a second term or a sibling, a residual, and a place
// inside a join.
Graph *single_layer_graph(uint64_t seed, LayerForm form, kiln_type type, int64_t pixels);

// Checks a backend on one of these graphs, with inputs and tolerances that suit the types in it. `tactics` is as in
// BackendCheck.
kiln_status op_graph_check(const Backend *backend, const Graph *graph, uint64_t seed, Writer *tactics);

// The seeds from 0 up to `usual`, or those that the settings KILN_SWEEP_FIRST and KILN_SWEEP_COUNT name.
typedef struct Seeds {
  uint64_t first, end;
} Seeds;
Seeds sweep_seeds(uint64_t usual);

#endif
