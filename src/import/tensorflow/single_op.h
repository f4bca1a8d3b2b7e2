// One TensorFlow op outside any graph, for Keras's TensorFlowOpLayer and for the ops that TFLite has from TensorFlow.
#ifndef KILN_IMPORT_TENSORFLOW_SINGLE_OP_H
#define KILN_IMPORT_TENSORFLOW_SINGLE_OP_H

#include "import/importer.h"

struct json_object;

// Builds the op that `node_def`, a NodeDef in protobuf's JSON form, describes. `inputs` has every operand in order,
// the layer's constants included. Stores at most `capacity` results, and their number in `result_count`. An op that
// Kiln does not know fails with KILN_ERROR_UNSUPPORTED.
kiln_status tensorflow_single_op(Importer *importer, struct json_object *node_def, Node *const *inputs, int input_count,
                                 Node **results, int capacity, int *result_count);
// The same for a NodeDef in the wire format, whose operands are all there.
kiln_status tensorflow_node_def(Importer *importer, Span node_def, Node *const *inputs, int input_count, Node **results,
                                int capacity, int *result_count);

#endif
