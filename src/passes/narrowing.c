// Computes in int32 and float32 whatever a model has in a wider type, wherever that gives the same values.
//
// Models are full of int64 that never needs it: token ids, arg-max results and sizes. A wide node is narrowed when its
// operands have been and its own values are known to fit, so narrowing spreads forwards from constants, casts and
// inputs, and stops for good at the first node that needs the width. An output has the type that reaches it.
#include "graph/op_table.h"
#include "passes/ranges.h"
#include "passes/rewrite.h"

enum { LARGEST_OFFSET = 1 << 30 };  // an int32 that wraps round when this is added is no index, before or after

// What a node's readers make of it.
typedef struct Demand {
  bool bounded;     // one of them takes every element as an index, so no sound input makes it large
  bool needs_more;  // one of them takes it as more than an index or a float32
} Demand;

typedef struct Narrowing {
  Graph *graph;
  Demand *demands;  // these five are by a node's index
  Bounds *bounds;
  Node **narrow;  // the node that has its values in 32 bits or fewer, if there is one
  Node **wide;    // the node that has its values in its first type, once one is wanted
  kiln_type *types;
} Narrowing;

static kiln_type narrow_type(kiln_type type) {
  if (type_is_real(type)) return KILN_FLOAT32;
  return type_holds(KILN_INT32, type) ? type : KILN_INT32;
}

// ---- Backwards: which inputs need their width

// For x plus or minus a small constant, x; and else NULL.
static const Node *offset_operand(const Node *node) {
  const int at = constant_operand(node);
  const bool offsets = node_is_map(node, MAP_ADD) || (node_is_map(node, MAP_SUBTRACT) && at == 1);
  if (!offsets || at < 0 || !node_is_integer(node)) return NULL;
  return constant_peak(node->inputs[at]) <= LARGEST_OFFSET ? node->inputs[1 - at] : NULL;
}

// Whether the reader is large wherever its operand is. where(i < 0, i + n, i) is how an index counts from the end.
static bool keeps_size_of(const Node *reader, int operand) {
  const Node *x = reader->inputs[operand];
  if (node_is_map(reader, MAP_SELECT)) return operand > 0 && offset_operand(reader->inputs[3 - operand]) == x;
  return reader->op == OP_RESHAPE || reader->op == OP_TRANSPOSE || reader->op == OP_BROADCAST ||
         reader->op == OP_CONCAT || reader->op == OP_PAD || (reader->op == OP_CAST && node_is_integer(x)) ||
         offset_operand(reader) == x;
}

static bool takes_as_index(const Node *reader, int operand) {
  if (reader->op == OP_GATHER || reader->op == OP_SCATTER) return operand == 1;
  const kiln_type type = reader->inputs[operand]->type;
  return reader->op == OP_CAST && reader->type == KILN_INT32 && !reader->as.cast.wraps && !type_is_real(type);
}

static void find_demands(const Graph *graph, Demand *demands) {
  for (size_t i = 0; i < graph->outputs.count; i++) demands[graph->outputs.items[i].node->index].needs_more = true;
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *reader = graph->nodes.items[i];
    for (int j = 0; j < reader->input_count; j++) {
      const Node *x = reader->inputs[j];
      const bool is_index = takes_as_index(reader, j);
      const bool is_rounded = reader->op == OP_CAST && reader->type == KILN_FLOAT32 && node_is_real(x);
      const bool hands_on = op_info(reader->op)->only_moves || (node_is_map(reader, MAP_SELECT) && j > 0);
      demands[x->index].bounded |= is_index || (demands[i].bounded && keeps_size_of(reader, j));
      demands[x->index].needs_more |= !is_index && !is_rounded && (!hands_on || demands[i].needs_more);
    }
  }
}

// A host buffer that does not fit an integer port is an error, and a float64 one is rounded as the cast would have.
static bool input_may_be_narrow(const Narrowing *n, const Node *input) {
  const Demand demand = n->demands[input->index];
  if (input->index >= (int32_t)n->graph->inputs.count - n->graph->state_count) return false;
  return node_is_real(input) ? !demand.needs_more : input->uses > 0 && (demand.bounded || !demand.needs_more);
}

// ---- Forwards

// Whether each result is one that float32 holds, if its operands are.
static bool keeps_float32(const Node *node) {
  static const bool exact[MAP_FUNCTION_COUNT] = {
      [MAP_COPY] = true,  [MAP_NEGATE] = true,  [MAP_ABS] = true,     [MAP_SIGN] = true,
      [MAP_FLOOR] = true, [MAP_CEIL] = true,    [MAP_ROUND] = true,   [MAP_TRUNCATE] = true,
      [MAP_CLAMP] = true, [MAP_MINIMUM] = true, [MAP_MAXIMUM] = true, [MAP_SELECT] = true};
  if (node->op == OP_MAP) return exact[node->as.map.function];
  if (node->op == OP_REDUCE) return node->as.reduce.reduction == REDUCE_MIN || node->as.reduce.reduction == REDUCE_MAX;
  if (node->op != OP_CONSTANT) return op_info(node->op)->only_moves;
  for (int64_t i = 0; i < node_elements(node); i++)
    if (constant_at(node, i) != (float)constant_at(node, i)) return false;
  return true;
}

// Of a wide node whose operands are all narrow. `bounds` are those of its exact result.
static bool may_be_narrow(const Narrowing *n, const Node *node, Bounds bounds) {
  if (node->op == OP_INPUT) return input_may_be_narrow(n, node);
  if (node->op == OP_CAST && node_is_real(node)) {
    const Node *source = n->narrow[node->inputs[0]->index];
    return node_is_real(source) || bounds_within(bounds, (Bounds){-0x1p24, 0x1p24});
  }
  if (node_is_real(node)) return keeps_float32(node);
  const bool is_only_index = !n->demands[node->index].needs_more && type_traits(node->type)->kind == TYPE_SIGNED;
  if (is_only_index && (offset_operand(node) || (node->op == OP_CAST && node_is_real(node->inputs[0])))) return true;
  return bounds_within(bounds, type_bounds(KILN_INT32)) && bounds_within(bounds, type_bounds(node->type));
}

static Node *in_first_type(Narrowing *n, int32_t index) {
  if (!n->wide[index]) {
    n->graph->layer = n->narrow[index]->layer;
    n->wide[index] = op_cast(n->graph, n->narrow[index], n->types[index]);
  }
  return n->wide[index];
}

// A cast is made again, since it may now be needless, or no longer wrap. One that saturates still does.
static Node *retyped(Narrowing *n, Node *node, kiln_type type) {
  Graph *graph = n->graph;
  graph->layer = node->layer;
  if (node->op == OP_CONSTANT) return op_cast(graph, node, type);
  if (node->op != OP_CAST) {
    node->type = type;
    return node;
  }
  Node *x = node->inputs[0];
  Node *cast = node->as.cast.wraps ? op_cast(graph, x, type) : op_saturating_cast(graph, x, type);
  if (cast && !cast->result_of) cast->result_of = node->result_of;
  return cast;
}

static kiln_status visit(Narrowing *n, Node *node) {
  const int32_t index = node->index;
  const kiln_type type = n->types[index] = node->type;
  const bool is_wide = narrow_type(type) != type;
  const Bounds exact = node_bounds(n->graph->sizes, node, n->bounds);
  // A loop's variable may grow from one iteration to the next, so what passes through a body keeps its type.
  bool narrow = !op_is_control_flow(node->op), was_wide = is_wide;
  for (int i = 0; i < node->input_count; i++) {
    const int32_t operand = node->inputs[i]->index;
    narrow &= n->narrow[operand] != NULL;
    was_wide |= narrow_type(n->types[operand]) != n->types[operand];
  }
  if (narrow && is_wide) narrow = may_be_narrow(n, node, exact);
  for (int i = 0; i < node->input_count; i++) {
    const int32_t operand = node->inputs[i]->index;
    const bool takes_narrow = n->narrow[operand] && (narrow || node->op == OP_CAST);
    if (!(node->inputs[i] = takes_narrow ? n->narrow[operand] : in_first_type(n, operand))) return error_status();
  }
  const kiln_type held = narrow ? narrow_type(type) : type;
  n->bounds[index] =
      bounds_within(exact, type_bounds(type)) && bounds_within(exact, type_bounds(held)) ? exact : type_bounds(held);
  if (node->op == OP_CONSTANT) n->wide[index] = node;
  Node *result = was_wide && (narrow || node->op == OP_CAST) ? retyped(n, node, held) : node;
  if (narrow || !is_wide) n->narrow[index] = result;
  if (held == type) n->wide[index] = result;
  return result ? KILN_OK : error_status();
}

static kiln_status narrow_graph(Narrowing *n) {
  Graph *graph = n->graph;
  find_demands(graph, n->demands);
  for (size_t i = 0, count = graph->nodes.count; i < count; i++) TRY(visit(n, graph->nodes.items[i]));
  for (size_t i = 0; i < graph->outputs.count; i++) {
    Port *port = &graph->outputs.items[i];
    const int32_t index = port->node->index;
    const bool is_state = i + (size_t)graph->state_count >= graph->outputs.count;
    if (!(port->node = n->narrow[index] && !is_state ? n->narrow[index] : in_first_type(n, index)))
      return error_status();
  }
  TRY(graph_tidy(graph));
  return graph_verify(graph);
}

kiln_status passes_narrow_types(Graph *graph) {
  const size_t count = graph->nodes.count;
  bool any_wide = false;
  for (size_t i = 0; i < count; i++)
    any_wide |= narrow_type(graph->nodes.items[i]->type) != graph->nodes.items[i]->type;
  if (!any_wide) return KILN_OK;
  Arena arena = {0};
  Narrowing n = {graph,
                 ARENA_NEW(&arena, Demand, count),
                 ARENA_NEW(&arena, Bounds, count),
                 ARENA_NEW(&arena, Node *, count),
                 ARENA_NEW(&arena, Node *, count),
                 ARENA_NEW(&arena, kiln_type, count)};
  const kiln_status status = n.demands && n.bounds && n.narrow && n.wide && n.types ? narrow_graph(&n) : error_status();
  arena_free(&arena);
  return status;
}
