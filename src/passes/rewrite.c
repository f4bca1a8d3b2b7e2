// The sweep, which keeps count of each node's uses as it goes.
#include "passes/rewrite.h"

#include <math.h>
#include <stdlib.h>

#include "graph/op_table.h"

enum { MOST_REWRITES_OF_A_NODE = 16 };

typedef LIST(Node *) NodeStack;

// A node counts among its inputs' uses only while it has uses itself.
static kiln_status change_uses(Node *node, int32_t change, NodeStack *stack) {
  const int32_t step = change > 0 ? 1 : -1;
  for (;;) {
    const bool was_used = node->uses > 0;
    node->uses += change;
    for (int i = 0; was_used != (node->uses > 0) && i < node->input_count; i++) TRY(LIST_PUSH(stack, node->inputs[i]));
    if (!stack->count) return KILN_OK;
    node = stack->items[--stack->count];
    change = step;
  }
}

static kiln_status replace(Node *node, Node *replacement, NodeStack *stack) {
  if (replacement->type != node->type || !shape_equal(&replacement->shape, &node->shape))
    return fail(KILN_ERROR_INTERNAL, "a rule turned %s into %s", shape_text(&node->shape).text,
                shape_text(&replacement->shape).text);
  if (!replacement->result_of && replacement->op != OP_CONSTANT) replacement->result_of = node->result_of;
  const int32_t uses = node->uses;
  TRY(change_uses(replacement, uses, stack));
  return change_uses(node, -uses, stack);
}

static bool meets_free_size(const Node *node) {
  for (int i = 0; i < node->input_count; i++)
    if (shape_has_free_size(&node->inputs[i]->shape)) return true;
  return shape_has_free_size(&node->shape);
}

// A rule may need a number where a size is free, or arrive at another expression for the same size. The node then
// stays.
static bool is_foiled_by_free_size(const Node *node, const Node *replacement) {
  return meets_free_size(node) &&
         (replacement ? !shape_equal(&replacement->shape, &node->shape) : error_status() == KILN_ERROR_SHAPE);
}

static kiln_status rewrite_node(Optimiser *optimiser, const Rule *rules, void *context, Node **node, NodeStack *stack) {
  optimiser->graph->layer = (*node)->layer;
  if ((*node)->op == OP_BIND_COUNT) return KILN_OK;  // sizes depend on it, which a replacement would not serve
  if (op_is_control_flow((*node)->op)) return KILN_OK;
  const Rule *rule = rules;
  for (int rewrites = 0; *rule && (*node)->uses && rewrites < MOST_REWRITES_OF_A_NODE;) {
    const size_t first_new = optimiser->graph->nodes.count;
    Node *replacement = (*rule)(optimiser->graph, *node, context);
    if (replacement == *node || (optimiser->is_optional && is_foiled_by_free_size(*node, replacement))) {
      rule++;
      continue;
    }
    if (!replacement || replace(*node, replacement, stack) != KILN_OK)
      return error_context("layer %s", (*node)->layer ? (*node)->layer : "?");
    // A node that was there before has had its turn, and its other readers must not lose it.
    const bool is_new = (size_t)replacement->index >= first_new;
    *node = replacement;
    optimiser->changed = true;
    if (!is_new) break;
    rule = rules;
    rewrites++;
  }
  return KILN_OK;
}

// The rules rest once the graph's `constant_bytes` is past `most_bytes`.
static kiln_status sweep(Optimiser *optimiser, const Rule *rules, void *context, double most_bytes) {
  Graph *graph = optimiser->graph;
  const size_t count = graph->nodes.count;
  Node **current = HEAP_NEW(Node *, count);
  if (!current) return error_status();
  NodeStack stack = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < count && status == KILN_OK; i++) {
    Node *node = current[i] = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++) node->inputs[j] = current[node->inputs[j]->index];
    if (graph->constant_bytes <= most_bytes) status = rewrite_node(optimiser, rules, context, &current[i], &stack);
  }
  for (size_t i = 0; i < graph->outputs.count && status == KILN_OK; i++)
    graph->outputs.items[i].node = current[graph->outputs.items[i].node->index];
  free(stack.items);
  free(current);
  TRY(status);
  return optimiser->changed || graph->nodes.count > count ? graph_tidy(graph) : KILN_OK;
}

kiln_status rewrite_graph(Optimiser *optimiser, const Rule *rules, void *context) {
  return sweep(optimiser, rules, context, INFINITY);
}

// Replaced weights are freed only after a sweep. So large ones take several, and are never all there twice.
kiln_status rewrite_with_care(Optimiser *optimiser, const Rule *rules) {
  enum { INSTALMENTS = 8, LEAST_INSTALMENT_BYTES = 16 << 20 };
  Graph *graph = optimiser->graph;
  const double instalment = fmax(graph->constant_bytes / INSTALMENTS, LEAST_INSTALMENT_BYTES);
  for (int done = 0;; done++) {
    const double most_bytes = done < INSTALMENTS ? graph->constant_bytes + instalment : INFINITY;
    bool *brittle = find_brittle_nodes(graph);
    if (!brittle) return error_status();
    Care care = {optimiser->precision, brittle, graph->nodes.count};
    const kiln_status status = sweep(optimiser, rules, &care, most_bytes);
    free(brittle);
    if (status != KILN_OK || graph->constant_bytes <= most_bytes) return status;
  }
}

Node *rewrite_like(Graph *graph, const Node *like, Node **inputs, int input_count) {
  return op_node(graph,
                 &(Node){like->op, like->type, like->shape, like->as, inputs, input_count, .layer = like->layer});
}

Node *rewrite_add_copy(Graph *graph, Node *x) {
  return graph_add(graph, &(Node){OP_MAP, .as.map = {MAP_COPY}, .inputs = &x, .input_count = 1, .layer = x->layer});
}

// (x + 12582912) - 12582912 rounds x to a whole number, and smaller constants round it to fixed point.
static bool rounds_by_adding(const Node *node) {
  enum { LEAST_ROUNDING_ADDEND = 1024 };  // below this, the sum's last place is under 1e-4
  const int at = constant_operand(node);
  if (at < 0 || !node_is_real(node) || !(node_is_map(node, MAP_ADD) || node_is_map(node, MAP_SUBTRACT))) return false;
  for (int64_t i = 0, count = node_elements(node->inputs[at]); i < count; i++)
    if (fabs(constant_at(node->inputs[at], i)) < LEAST_ROUNDING_ADDEND) return false;
  return true;
}

bool node_jumps(const Node *node) {
  static const bool stepped[MAP_FUNCTION_COUNT] = {
      [MAP_SIGN] = true,     [MAP_FLOOR] = true,        [MAP_CEIL] = true,      [MAP_ROUND] = true,
      [MAP_TRUNCATE] = true, [MAP_FLOOR_DIVIDE] = true, [MAP_REMAINDER] = true, [MAP_MODULO] = true,
  };
  if (node->op == OP_CAST) return !node_is_real(node);
  if (node->op != OP_MAP) return node->op == OP_QUANTIZE || node->op == OP_SUPPRESS;
  return stepped[node->as.map.function] || function_info(node->as.map.function)->gives_bool || rounds_by_adding(node);
}

// Each result is one of the operand's elements, and may be compared with them.
static bool picks_elements(const Node *node) {
  if (node->op == OP_POOL) return node->as.pool.reduction == REDUCE_MAX;
  if (node->op == OP_REDUCE) return node->as.reduce.reduction == REDUCE_MAX || node->as.reduce.reduction == REDUCE_MIN;
  return op_info(node->op)->only_moves;
}

bool *find_brittle_nodes(const Graph *graph) {
  bool *brittle = HEAP_NEW(bool, graph->nodes.count);
  for (size_t i = graph->nodes.count; brittle && i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    const bool passes_on = brittle[i] && (node->op == OP_MAP || picks_elements(node));
    if (!passes_on && !node_jumps(node)) continue;
    for (int j = 0; j < node->input_count; j++) brittle[node->inputs[j]->index] = true;
  }
  return brittle;
}

bool holds_moments(const Node *node) {
  enum { DEEPEST = 4 };
  for (int depth = 0; depth < DEEPEST && op_info(node->op)->only_moves; depth++) node = node->inputs[0];
  return node->op == OP_MOMENTS;
}

bool is_never_negative(const Node *node) {
  enum { DEEPEST = 8 };
  for (int depth = 0; depth < DEEPEST; depth++, node = node->inputs[0]) {
    if (node_is_map(node, MAP_CLAMP)) return node->as.map.a >= 0 && node->as.map.b >= 0;
    if (node_is_map(node, MAP_ABS) || node_is_map(node, MAP_SIGMOID) || node_is_map(node, MAP_HARD_SIGMOID))
      return true;
    if (node->op != OP_POOL && node->op != OP_RESHAPE && node->op != OP_TRANSPOSE && node->op != OP_SLICE) return false;
  }
  return false;
}

int constant_operand(const Node *node) {
  if (node->op != OP_MAP || node->input_count != 2) return -1;
  for (int i = 0; i < 2; i++)
    if (node_is_constant(node->inputs[i]) && !node_is_constant(node->inputs[1 - i]) &&
        shape_equal(&node->inputs[1 - i]->shape, &node->shape))
      return i;
  return -1;
}

bool constant_is_finite(const Node *constant) {
  const float *values = constant->data;
  for (int64_t i = 0, count = node_elements(constant); i < count; i++)
    if (!isfinite(values[i])) return false;
  return true;
}

double constant_peak(const Node *constant) {
  double peak = 0;
  for (int64_t i = 0; i < node_elements(constant); i++)
    if (isfinite(constant_at(constant, i))) peak = fmax(peak, fabs(constant_at(constant, i)));
  return peak;
}
