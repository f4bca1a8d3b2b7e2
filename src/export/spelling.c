// Replaces each node that a format lacks, mostly by a formula, and keeps its precision.
#include "export/spelling.h"

#include "base/limits.h"
#include "export/nodes.h"
#include "graph/op_table.h"
#include "import/python/python.h"
#include "passes/rewrite.h"

// In the operands x, y and z and the parameters a and b. None may lead back to its own function.
static const char *const map_formulas[MAP_FUNCTION_COUNT] = {
    [MAP_TRUNCATE] = "sign(x) * floor(abs(x))",
    [MAP_RSQRT] = "1 / sqrt(x)",
    [MAP_EXPM1] = "tanh(x / 2) * (exp(x) + 1)",
    [MAP_LOG1P] = "where(abs(x) < 1e-3, x - x * x / 2, log(1 + x))",
    [MAP_ERFC] = "1 - erf(x)",
    [MAP_CLAMP] = "minimum(maximum(x, a), b)",
    [MAP_LEAKY_RELU] = "where(x < 0, a * x, x)",
    [MAP_ELU] = "b * where(x < 0, a * expm1(x), x)",
    [MAP_HARD_SIGMOID] = "clip(a * x + b, 0, 1)",
    [MAP_SWISH] = "x * sigmoid(x)",
    [MAP_HARD_SWISH] = "x * hard_sigmoid(x)",
    [MAP_GELU] = "x * (erf(x / 1.4142135623730951) + 1) * 0.5",
    [MAP_GELU_TANH] = "0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))",
    [MAP_FLOOR_DIVIDE] = "floor(x / y)",
    [MAP_MODULO] = "r = fmod(x, y); where((r != 0) & ((x < 0) != (y < 0)), r + y, r)",
    [MAP_ATAN2] =
        "where(y == 0, sign(x) * (np.pi / 2), arctan(x / y) + where(y < 0, where(x < 0, -np.pi, np.pi), 0.0))",
    [MAP_MINIMUM] = "where(x < y, x, y)",
    [MAP_MAXIMUM] = "where(y < x, x, y)",
    [MAP_PRELU] = "relu(x) - y * relu(-x)",
    [MAP_LESS_EQUAL] = "(x < y) | (x == y)",
};

// Every row of x meets every update u, and `hit` says which belong together.
#define SCATTER(formula) \
  ("hit = (y[:, None] == arange(len(x)))[(...,) + (None,) * (x.ndim - 1)]; u = z[:, None];" formula)
static const char *const scatter_formulas[MAP_FUNCTION_COUNT] = {
    [MAP_COPY] = SCATTER("last = K.max(where(hit, arange(len(y))[(...,) + (None,) * x.ndim], -1), 0);"
                         "where(last < 0, x, K.gather(z, maximum(last, 0).ravel()))"),
    [MAP_ADD] = SCATTER("x + K.sum(where(hit, u, 0), 0)"),
    [MAP_MULTIPLY] = SCATTER("x * K.prod(where(hit, u, 1), 0)"),
    [MAP_MINIMUM] = SCATTER("K.min(where(hit, minimum(u, x), x), 0)"),
    [MAP_MAXIMUM] = SCATTER("K.max(where(hit, maximum(u, x), x), 0)"),
};
enum { LARGEST_SCATTER = 1 << 26 };

static Node *evaluate(Graph *graph, const char *formula, Node **inputs, int count, double a, double b) {
  static const char *const operands[] = {"x", "y", "z"};
  Python python = {graph};
  PyValue *names = py_new(&python, PY_DICT);
  for (size_t i = 0; i < (size_t)count && i < COUNT_OF(operands); i++)
    names = py_store(&python, names, py_string(&python, operands[i]), py_tensor(&python, inputs[i]));
  names = py_store(&python, names, py_string(&python, "a"), py_float(&python, a));
  names = py_store(&python, names, py_string(&python, "b"), py_float(&python, b));
  Node *result = py_to_node(&python, py_evaluate(&python, formula, names));
  python_free(&python);
  return result;
}

// The quotient rounds towards zero, which is one too many wherever its remainder is not the modulo.
static Node *integer_floor_divide(Graph *graph, Node *x, Node *y) {
  Node *quotient = op_binary(graph, MAP_DIVIDE, x, y),
       *remainder = op_subtract(graph, x, op_multiply(graph, quotient, y));
  return op_subtract(graph, quotient, op_binary(graph, MAP_NOT_EQUAL, remainder, op_binary(graph, MAP_MODULO, x, y)));
}

static Node *spell_map(Graph *graph, const Node *node, Node **inputs) {
  const Map map = node->as.map;
  // Beyond 24 bits a quotient of floats is not exact.
  if (map.function == MAP_FLOOR_DIVIDE && !node_is_real(node)) return integer_floor_divide(graph, inputs[0], inputs[1]);
  if (map_formulas[map.function])
    return evaluate(graph, map_formulas[map.function], inputs, node->input_count, map.a, map.b);
  return fail_null(KILN_ERROR_UNSUPPORTED, "the format has no %s", function_info(map.function)->name);
}

static Node *spell_scatter(Graph *graph, const Node *node, Node **inputs) {
  if (node_elements(inputs[1]) == 0) return inputs[0];
  if (node_elements(inputs[0]) * node_elements(inputs[1]) <= LARGEST_SCATTER)
    return evaluate(graph, scatter_formulas[node->as.scatter.combine], inputs, 3, 0, 0);
  return fail_null(KILN_ERROR_UNSUPPORTED, "a scatter of this size needs ONNX's opset 18, which Kiln does not write");
}

static Node *spell_normalize(Graph *graph, const Node *node, Node **inputs) {
  return evaluate(graph, "d = x - mean(x, -1, True); d / sqrt(mean(d ** 2, -1, True) + a)", inputs, 1,
                  node->as.normalize.epsilon, 0);
}

static Node *(*const spellers[OP_COUNT])(Graph *graph, const Node *node, Node **inputs) = {
    [OP_MAP] = spell_map,
    [OP_PAD] = spell_pad,
    [OP_SCATTER] = spell_scatter,
    [OP_SCAN] = spell_scan,
    [OP_CONV] = spell_convolution,
    [OP_POOL] = spell_pool,
    [OP_RESIZE] = spell_resize,
    [OP_NORMALIZE] = spell_normalize,
    [OP_RECURRENT] = spell_recurrence};

// The copy keeps ops/ops.h from looking at, or through, a node of another precision.
static Node *as_floats(Graph *graph, Node *x) {
  if (!node_is_real(x) || x->type == KILN_FLOAT32) return x;
  return op_node(graph, &(Node){OP_MAP, .as.map = {MAP_COPY}, .inputs = &x, .input_count = 1});
}

static Node *spell(Graph *graph, const Node *node) {
  Node *inputs[RECURRENT_MASK + 1] = {NULL};
  if (!spellers[node->op]) return fail_null(KILN_ERROR_UNSUPPORTED, "the format has no %s", op_info(node->op)->name);
  for (int i = 0; i < node->input_count; i++)
    if (!(inputs[i] = as_floats(graph, node->inputs[i]))) return NULL;
  return spellers[node->op](graph, node, inputs);
}

// Gives `result`, made of the nodes from `first_new` on, the type of the node that it stands for. Sums of squares and
// long chains of steps stay in float32 until then, as they do inside Kiln's own kernels.
static Node *with_type_of(Graph *graph, const Node *node, Node *result, size_t first_new) {
  if (!result || !node_is_real(node)) return op_cast(graph, result, node->type);
  const bool stays_wide =
      node->op == OP_NORMALIZE || node->op == OP_RECURRENT || node->op == OP_SCAN || working_type(node) == KILN_FLOAT32;
  for (size_t i = first_new; node->type == KILN_FLOAT16 && !stays_wide && i < graph->nodes.count; i++) {
    Node *part = graph->nodes.items[i];
    if (part->input_count && node_is_real(part)) part->type = KILN_FLOAT16;
  }
  if (result->type == node->type) return result;
  return graph_add(graph, &(Node){OP_MAP, node->type, .as.map = {MAP_COPY}, .inputs = &result, .input_count = 1,
                                  .quantization = node->quantization});
}

static Node *spell_rule(Graph *graph, Node *node, void *context) {
  const Vocabulary *vocabulary = context;
  if (!node->input_count || vocabulary->has(node, vocabulary->version)) return node;
  const size_t first_new = graph->nodes.count;
  return with_type_of(graph, node, op_broadcast(graph, spell(graph, node), node->shape), first_new);
}

static bool stays_inside(const Node *indices, int64_t size) {
  if (indices->op == OP_TOP_K) return shape_last(&indices->inputs[0]->shape) <= size;
  for (int64_t i = 0; indices->op == OP_CONSTANT && i < node_elements(indices); i++)
    if (constant_at(indices, i) < 0 || constant_at(indices, i) >= (double)size) return false;
  return indices->op == OP_CONSTANT;
}

// An index outside the axis gives zeros in Kiln. Elsewhere it is an error or counts from the end, so it is sent to a
// row of zeros. `context` holds the last gather that was made so.
static Node *guard_gather(Graph *graph, Node *node, void *context) {
  Node **guarded = context;
  if (node->op != OP_GATHER || node == *guarded) return node;
  const int axis = node->as.gather.axis;
  const int64_t size = node->inputs[0]->shape.dims[axis];
  if (stays_inside(node->inputs[1], size)) return node;
  const size_t first_new = graph->nodes.count;
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  after[axis] = 1;
  Node *indices = evaluate(graph, "where((x < 0) | (x > int(a)), int(a), x)", &node->inputs[1], 1, (double)size, 0);
  Node *padded = op_pad(graph, as_floats(graph, node->inputs[0]), before, after, PAD_CONSTANT, 0);
  *guarded = op_gather(graph, padded, indices, axis, node->as.gather.batch_axes);
  return with_type_of(graph, node, *guarded, first_new);
}

kiln_status spell_graph(Graph *graph, Vocabulary vocabulary) {
  static const Rule rules[] = {spell_rule, NULL};
  Optimiser optimiser = {graph};
  TRY(rewrite_graph(&optimiser, (const Rule[]){guard_gather, NULL}, &(Node *){NULL}));
  for (int round = 0; round == 0 || optimiser.changed; round++) {
    if (round == LIMIT_NESTING) return fail(KILN_ERROR_INTERNAL, "an op is spelled in terms of itself");
    optimiser.changed = false;
    TRY(rewrite_graph(&optimiser, rules, &vocabulary));
  }
  return graph_verify(graph);
}
