// Element-wise functions and scatters in terms of simpler ops.
#include "ops/decompositions.h"

#include <math.h>

#include "ops/arithmetic.h"

// ---- Element-wise functions

// As in graph/functions.h.
typedef struct MapArguments {
  Node *x, *y;
  double a, b;
} MapArguments;

static Node *is_negative(Graph *g, Node *x) { return op_compare(g, x, MAP_LESS, 0); }
static Node *halved(Graph *g, Node *x) { return op_divide(g, x, op_real(g, 2)); }
static Node *times(Graph *g, double factor, Node *x) { return op_multiply(g, op_real(g, factor), x); }

static Node *decompose_truncate(Graph *g, const MapArguments *in) {
  return op_multiply(g, op_unary(g, MAP_SIGN, in->x), op_unary(g, MAP_FLOOR, op_unary(g, MAP_ABS, in->x)));
}

static Node *decompose_rsqrt(Graph *g, const MapArguments *in) {
  return op_divide(g, op_real(g, 1), op_unary(g, MAP_SQRT, in->x));
}

// tanh(x / 2) (exp(x) + 1), which keeps its digits near zero.
static Node *decompose_expm1(Graph *g, const MapArguments *in) {
  return op_multiply(g, op_unary(g, MAP_TANH, halved(g, in->x)), op_offset(g, op_unary(g, MAP_EXP, in->x), 1));
}

// Near zero, 1 + x would lose the digits of x, so two terms of the series stand in.
static Node *decompose_log1p(Graph *g, const MapArguments *in) {
  Node *is_small = op_compare(g, op_unary(g, MAP_ABS, in->x), MAP_LESS, 1e-3);
  Node *series = op_subtract(g, in->x, halved(g, op_square(g, in->x)));
  return op_select(g, is_small, series, op_unary(g, MAP_LOG, op_add(g, op_real(g, 1), in->x)));
}

static Node *decompose_erfc(Graph *g, const MapArguments *in) {
  return op_subtract(g, op_real(g, 1), op_unary(g, MAP_ERF, in->x));
}

static Node *decompose_clamp(Graph *g, const MapArguments *in) {
  return op_binary(g, MAP_MINIMUM, op_binary(g, MAP_MAXIMUM, in->x, op_real(g, in->a)), op_real(g, in->b));
}

static Node *decompose_leaky_relu(Graph *g, const MapArguments *in) {
  return op_select(g, is_negative(g, in->x), times(g, in->a, in->x), in->x);
}

static Node *decompose_elu(Graph *g, const MapArguments *in) {
  return times(g, in->b, op_select(g, is_negative(g, in->x), times(g, in->a, op_unary(g, MAP_EXPM1, in->x)), in->x));
}

static Node *decompose_hard_sigmoid(Graph *g, const MapArguments *in) {
  return op_clamp(g, op_offset(g, times(g, in->a, in->x), in->b), 0, 1);
}

static Node *decompose_swish(Graph *g, const MapArguments *in) {
  return op_multiply(g, in->x, op_unary(g, MAP_SIGMOID, in->x));
}

static Node *decompose_hard_swish(Graph *g, const MapArguments *in) {
  return op_multiply(g, in->x, op_activate_with(g, MAP_HARD_SIGMOID, 1.0 / 6, 0.5, in->x));
}

static Node *decompose_gelu(Graph *g, const MapArguments *in) {
  Node *error = op_unary(g, MAP_ERF, op_divide(g, in->x, op_real(g, M_SQRT2)));
  return op_scale(g, op_multiply(g, in->x, op_offset(g, error, 1)), 0.5);
}

static Node *decompose_gelu_tanh(Graph *g, const MapArguments *in) {
  Node *cubic = op_add(g, in->x, op_multiply(g, op_multiply(g, times(g, 0.044715, in->x), in->x), in->x));
  Node *gate = op_add(g, op_real(g, 1), op_unary(g, MAP_TANH, times(g, 0.7978845608028654, cubic)));
  return op_multiply(g, times(g, 0.5, in->x), gate);
}

// A quotient of integers rounds towards zero, which is one too many wherever its remainder is not the modulo.
static Node *decompose_floor_divide(Graph *g, const MapArguments *in) {
  Node *quotient = op_binary(g, MAP_DIVIDE, in->x, in->y);
  if (node_is_real(in->x)) return op_unary(g, MAP_FLOOR, quotient);
  Node *rest = op_subtract(g, in->x, op_multiply(g, quotient, in->y));
  return op_subtract(g, quotient, op_binary(g, MAP_NOT_EQUAL, rest, op_binary(g, MAP_MODULO, in->x, in->y)));
}

static Node *decompose_modulo(Graph *g, const MapArguments *in) {
  Node *rest = op_binary(g, MAP_REMAINDER, in->x, in->y);
  Node *signs_differ = op_binary(g, MAP_NOT_EQUAL, is_negative(g, in->x), is_negative(g, in->y));
  Node *wraps = op_binary(g, MAP_MINIMUM, op_compare(g, rest, MAP_NOT_EQUAL, 0), signs_differ);
  return op_select(g, wraps, op_add(g, rest, in->y), rest);
}

static Node *decompose_atan2(Graph *g, const MapArguments *in) {
  Node *half_turn =
      op_select(g, is_negative(g, in->x), op_scalar(g, in->x->type, -M_PI), op_scalar(g, in->x->type, M_PI));
  Node *angle = op_add(g, op_unary(g, MAP_ATAN, op_divide(g, in->x, in->y)),
                       op_select(g, is_negative(g, in->y), half_turn, op_real(g, 0)));
  return op_select(g, op_not(g, in->y), op_scale(g, op_unary(g, MAP_SIGN, in->x), M_PI / 2), angle);
}

static Node *decompose_minimum(Graph *g, const MapArguments *in) {
  return op_select(g, op_binary(g, MAP_LESS, in->x, in->y), in->x, in->y);
}

static Node *decompose_maximum(Graph *g, const MapArguments *in) {
  return op_select(g, op_binary(g, MAP_LESS, in->y, in->x), in->x, in->y);
}

static Node *decompose_prelu(Graph *g, const MapArguments *in) {
  return op_subtract(g, op_relu(g, in->x), op_multiply(g, in->y, op_relu(g, op_unary(g, MAP_NEGATE, in->x))));
}

static Node *decompose_less_equal(Graph *g, const MapArguments *in) {
  return op_binary(g, MAP_MAXIMUM, op_binary(g, MAP_LESS, in->x, in->y), op_binary(g, MAP_EQUAL, in->x, in->y));
}

static Node *(*const decompositions[MAP_FUNCTION_COUNT])(Graph *g, const MapArguments *in) = {
    [MAP_TRUNCATE] = decompose_truncate,
    [MAP_RSQRT] = decompose_rsqrt,
    [MAP_EXPM1] = decompose_expm1,
    [MAP_LOG1P] = decompose_log1p,
    [MAP_ERFC] = decompose_erfc,
    [MAP_CLAMP] = decompose_clamp,
    [MAP_LEAKY_RELU] = decompose_leaky_relu,
    [MAP_ELU] = decompose_elu,
    [MAP_HARD_SIGMOID] = decompose_hard_sigmoid,
    [MAP_SWISH] = decompose_swish,
    [MAP_HARD_SWISH] = decompose_hard_swish,
    [MAP_GELU] = decompose_gelu,
    [MAP_GELU_TANH] = decompose_gelu_tanh,
    [MAP_FLOOR_DIVIDE] = decompose_floor_divide,
    [MAP_MODULO] = decompose_modulo,
    [MAP_ATAN2] = decompose_atan2,
    [MAP_MINIMUM] = decompose_minimum,
    [MAP_MAXIMUM] = decompose_maximum,
    [MAP_PRELU] = decompose_prelu,
    [MAP_LESS_EQUAL] = decompose_less_equal,
};

bool function_has_decomposition(MapFunction function) { return decompositions[function]; }

Node *op_map_decomposed(Graph *graph, Map map, Node *const *operands) {
  const bool is_binary = function_info(map.function)->operands > 1;
  if (!operands[0] || (is_binary && !operands[1])) return NULL;
  return decompositions[map.function](graph,
                                      &(MapArguments){operands[0], is_binary ? operands[1] : NULL, map.a, map.b});
}

// ---- Scatters. `hits` is [updates, rows, 1...], and says which update goes to which row.

// Of several updates to one row, the last one stays.
static Node *replace_rows(Graph *g, Node *x, Node *hits, Node *updates) {
  Node *positions = op_append_axes(g, op_iota(g, updates->shape.dims[0]), x->shape.rank + 1);
  Node *last = op_reduce_axis(g, REDUCE_MAX, op_select(g, hits, positions, op_scalar(g, KILN_INT32, -1)), 0, false);
  Node *chosen = op_reshape(g, op_binary(g, MAP_MAXIMUM, last, op_zero_like(g, last)), SHAPE(-1));
  return op_select(g, is_negative(g, last), x, op_gather(g, updates, chosen, 0, 0));
}

Node *op_scatter_decomposed(Graph *graph, MapFunction combine, Node *x, Node *indices, Node *updates) {
  if (!x || !updates) return NULL;
  Node *hits = op_binary(graph, MAP_EQUAL, op_expand_dims(graph, indices, 1), op_iota(graph, x->shape.dims[0]));
  hits = op_append_axes(graph, hits, x->shape.rank + 1);
  if (combine == MAP_COPY) return replace_rows(graph, x, hits, updates);
  updates = op_expand_dims(graph, updates, 1);
  if (combine == MAP_MINIMUM || combine == MAP_MAXIMUM) {
    Node *candidates = op_select(graph, hits, op_binary(graph, combine, updates, x), x);
    return op_reduce_axis(graph, combine == MAP_MINIMUM ? REDUCE_MIN : REDUCE_MAX, candidates, 0, false);
  }
  const bool multiplies = combine == MAP_MULTIPLY;
  Node *terms = op_select(graph, hits, updates, op_scalar(graph, x->type, multiplies));
  return op_binary(graph, combine, x, op_reduce_axis(graph, multiplies ? REDUCE_PRODUCT : REDUCE_SUM, terms, 0, false));
}
