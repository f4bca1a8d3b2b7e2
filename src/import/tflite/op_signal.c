// The Fourier transform, and the ops that make real tensors of its complex result.
#include "import/tflite/evaluator.h"
#include "ops/fourier.h"

static Complex swap_last_axes(Graph *graph, Complex x) {
  return (Complex){op_move_axis(graph, x.real, -1, -2), op_move_axis(graph, x.imaginary, -1, -2)};
}

// Converters write a transform along one axis as this one, with a first length of 1.
static kiln_status step_real_transform(LiteCall *call) {
  Graph *graph = call->graph;
  const LiteOperator *operation = call->operation;
  int64_t lengths[2];
  int count;
  TRY(known_integers(lite_node(call->scope, operation->inputs.items[1]), lengths, 2, &count));
  if (count != 2 || operation->outputs.count != 1)
    return fail(KILN_ERROR_FORMAT, "it needs two lengths and one result");
  Node *x = lite_node(call->scope, operation->inputs.items[0]);
  if (!x) return error_status();
  if (x->shape.rank < 2) return lite_check_rank(x, 2);
  Complex y = op_fourier(graph, (Complex){x}, lengths[1], lengths[1] / 2 + 1, -1);
  if (y.real && y.imaginary && (lengths[0] != 1 || !dim_is_one(shape_dim(&x->shape, x->shape.rank - 2)))) {
    y = swap_last_axes(graph, y);
    if (y.real && y.imaginary) y = swap_last_axes(graph, op_fourier(graph, y, lengths[0], lengths[0], -1));
  }
  if (!y.real || !y.imaginary) return error_status();
  *lite_slot(call->scope, operation->outputs.items[0]) = (LiteValue){y.real, y.imaginary};
  return KILN_OK;
}

enum { REAL_PART, IMAGINARY_PART, MAGNITUDE };

static kiln_status step_part(LiteCall *call) {
  Graph *graph = call->graph;
  const LiteValue *z = lite_value(call->scope, call->operation->inputs.items[0]);
  if (!z) return error_status();
  if (!z->imaginary || call->operation->outputs.count != 1)
    return fail(KILN_ERROR_FORMAT, "it needs a complex input and one result");
  if (call->variant != MAGNITUDE) return lite_give(call, 0, call->variant == REAL_PART ? z->node : z->imaginary);
  Node *power = op_add(graph, op_square(graph, z->node), op_square(graph, z->imaginary));
  return lite_give(call, 0, op_unary(graph, MAP_SQRT, power));
}

const LiteOp lite_signal_ops[] = {
    {"RFFT2D", 2, .step = step_real_transform},
    {"REAL", 1, .variant = REAL_PART, .step = step_part},
    {"IMAG", 1, .variant = IMAGINARY_PART, .step = step_part},
    {"COMPLEX_ABS", 1, .variant = MAGNITUDE, .step = step_part},
    {0},
};
