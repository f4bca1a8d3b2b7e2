// Loops and branches as ONNX's Loop and If. A body's ops are emitted among the others, and file.c moves each into the
// outermost subgraph that needs it.
#include "export/onnx/onnx.h"
#include "graph/bodies.h"
#include "graph/counts.h"

static kiln_type passing_type(const Node *node) {
  return node_is_narrow_real(node) ? KILN_FLOAT32 : node->type == KILN_BOOL ? KILN_BOOL : holding_type(node->type);
}

static Entry *plain_value(Onnx *onnx, const Node *node) {
  return onnx_value(onnx, node, layout_plain(), passing_type(node));
}
static Entry *new_input(Onnx *onnx) { return emit_op(&onnx->emitter, "input", NULL, 0); }

// A subgraph's output must come from an op of its own.
static OnnxPort output_port(Onnx *onnx, Entry *value, kiln_type type) {
  return (OnnxPort){EMIT(&onnx->emitter, "Identity", value), type};
}

static bool is_variable(const Graph *graph, const Node *argument) {
  for (size_t i = (size_t)argument->index; i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->op == OP_CARRY && graph->nodes.items[i]->inputs[0] == argument) return true;
  return false;
}

static bool is_captured_by(const Onnx *onnx, const Node *node, const Node *flow) {
  for (int32_t b = 0; node->op == OP_ARGUMENT && b < flow_body_count(flow); b++)
    if (node->inputs[0] == flow_body(flow, b)) return onnx->forms[node->index].entry;
  return false;
}

// Emits the op with its own inputs. `flow` is the node whose captures it must follow, or NULL.
static Entry **emit_flow(Onnx *onnx, const char *op, Entry *const *own, OnnxFlow described, const Node *flow) {
  Emitter *emitter = &onnx->emitter;
  size_t room = (size_t)described.own_inputs;
  for (int32_t i = 0; flow && i < flow->index; i++) room += is_captured_by(onnx, onnx->graph->nodes.items[i], flow);
  for (int g = 0; g < 2; g++)
    room += (size_t)(described.subgraphs[g].input_count + described.subgraphs[g].output_count);
  Entry **inputs = emitter_array(emitter, room, sizeof(Entry *));
  OnnxFlow *kept = emitter_array(emitter, 1, sizeof *kept);
  described.results = emitter_array(emitter, (size_t)described.result_count, sizeof(Entry *));
  if (!inputs || !kept || !described.results) return NULL;
  int count = 0;
  for (; count < described.own_inputs; count++) inputs[count] = own[count];
  for (int32_t i = 0; flow && i < flow->index; i++) {
    const Node *node = onnx->graph->nodes.items[i];
    if (is_captured_by(onnx, node, flow)) inputs[count++] = plain_value(onnx, node->inputs[1]);
  }
  described.outer_inputs = count;
  for (const OnnxSubgraph *subgraph = described.subgraphs; subgraph < described.subgraphs + 2; subgraph++) {
    for (int i = 0; i < subgraph->input_count; i++) inputs[count++] = subgraph->inputs[i].entry;
    for (int i = 0; i < subgraph->output_count; i++) inputs[count++] = subgraph->outputs[i].entry;
  }
  *kept = described;
  Entry *entry = kept->results[0] = emit_op(emitter, op, inputs, count);
  entry->flow = kept;
  for (int k = 1; k < kept->result_count; k++) (kept->results[k] = EMIT(emitter, NULL, entry))->needed = true;
  return emitter->status == KILN_OK ? kept->results : NULL;
}

// ---- Branches

// `results` is NULL for the body's own yields.
static OnnxSubgraph side_of(Onnx *onnx, const char *attribute, const Node *branch, int32_t body, Entry **results) {
  OnnxSubgraph side = {attribute,
                       .outputs = emitter_array(&onnx->emitter, (size_t)flow_result_count(branch), sizeof(OnnxPort))};
  for (; side.outputs && side.output_count < flow_result_count(branch); side.output_count++) {
    const Node *yield = flow_yield(branch, body, side.output_count);
    side.outputs[side.output_count] =
        output_port(onnx, results ? results[side.output_count] : plain_value(onnx, yield), passing_type(yield));
  }
  return side;
}

// More than two bodies make a chain, in which each If is the "else" of the one before.
static Entry **write_branch(Onnx *onnx, const Node *branch) {
  Emitter *emitter = &onnx->emitter;
  Entry *selector = onnx_value(onnx, flow_condition(branch), layout_plain(), KILN_INT32), **results = NULL;
  const int32_t last = flow_body_count(branch) - 1;
  for (int32_t b = last ? last - 1 : 0; b >= 0; b--) {
    const OnnxFlow flow = {
        {side_of(onnx, "then_branch", branch, b, NULL), side_of(onnx, "else_branch", branch, last, results)},
        1,
        .result_count = flow_result_count(branch)};
    Entry *is_taken = EMIT(emitter, "Equal", selector, emit_scalar(emitter, KILN_INT32, b));
    if (!(results = emit_flow(onnx, "If", &is_taken, flow, b ? NULL : branch))) return NULL;
  }
  return results;
}

// ---- Loops

// A scan output needs one shape in every iteration. Rows that may differ are flattened, and joined in a variable.
static bool is_scanned(const Onnx *onnx, const Node *yield) {
  return yield->op != OP_CARRY && !shape_depends_on_data(onnx->graph->sizes, &yield->shape);
}

// Gives the variable's first value.
static Entry *add_variable(Onnx *onnx, const Node *yield, OnnxSubgraph *body) {
  Emitter *emitter = &onnx->emitter;
  const bool is_carried = yield->op == OP_CARRY;
  const kiln_type type = passing_type(is_carried ? yield->inputs[0] : yield);
  Entry *input = is_carried ? onnx->forms[yield->inputs[0]->index].entry : new_input(onnx);
  Entry *next = plain_value(onnx, is_carried ? yield->inputs[1] : yield);
  if (!is_carried) {
    Entry *flat = EMIT(emitter, "Reshape", next, emit_vector(emitter, KILN_INT64, (const int64_t[]){-1}, 1));
    next = onnx_integer(EMIT(emitter, "Concat", input, flat), "axis", 0);
  }
  body->inputs[body->input_count++] = (OnnxPort){input, type};
  body->outputs[body->output_count++] = output_port(onnx, next, type);
  return is_carried ? plain_value(onnx, yield->inputs[0]->inputs[1]) : emit_vector(emitter, type, NULL, 0);
}

static Entry **write_loop(Onnx *onnx, const Node *loop) {
  Emitter *emitter = &onnx->emitter;
  const int32_t count = flow_result_count(loop);
  OnnxSubgraph body = {"body", emitter_array(emitter, (size_t)count + 2, sizeof(OnnxPort)),
                       emitter_array(emitter, (size_t)count + 1, sizeof(OnnxPort)), 2, 1};
  Entry **own = emitter_array(emitter, (size_t)count + 2, sizeof(Entry *)),
        **results = emitter_array(emitter, (size_t)count, sizeof(Entry *));
  if (!body.inputs || !body.outputs || !own || !results) return NULL;
  if (loop->as.loop.has_limit)
    own[0] = onnx_reshape(onnx, onnx_size_list(onnx, &(Size){loop->as.loop.limit}, 1), SCALAR_SHAPE);
  own[1] = plain_value(onnx, loop->inputs[LOOP_STARTS]);
  body.inputs[0] = (OnnxPort){new_input(onnx), KILN_INT64, true};
  body.inputs[1] = (OnnxPort){new_input(onnx), KILN_BOOL, true};
  body.outputs[0] = output_port(onnx, plain_value(onnx, loop->inputs[LOOP_GOES_ON]), KILN_BOOL);
  for (int32_t k = 0; k < count; k++) {
    if (is_scanned(onnx, flow_yield(loop, 0, k))) continue;
    Entry *first = add_variable(onnx, flow_yield(loop, 0, k), &body);
    own[body.input_count - 1] = first;
  }
  for (int32_t k = 0; k < count; k++) {
    const Node *yield = flow_yield(loop, 0, k);
    if (is_scanned(onnx, yield))
      body.outputs[body.output_count++] = output_port(onnx, plain_value(onnx, yield), passing_type(yield));
  }
  Entry **given = emit_flow(onnx, "Loop", own, (OnnxFlow){{body}, body.input_count, .result_count = count}, loop);
  for (int32_t k = 0, variable = 0, scan = body.input_count - 2; given && k < count; k++)
    results[k] = given[is_scanned(onnx, flow_yield(loop, 0, k)) ? scan++ : variable++];
  return given ? results : NULL;
}

static Entry *result_of(Onnx *onnx, const Node *result) {
  const Node *flow = result->inputs[0];
  if (!onnx->results[flow->index]) return &onnx->emitter.blank;
  Entry *entry = onnx->results[flow->index][result->as.result.index];
  const bool is_joined = flow->op == OP_LOOP && flow_yield(flow, 0, result->as.result.index)->op != OP_CARRY;
  return is_joined ? onnx_reshape(onnx, entry, result->shape) : entry;
}

Form onnx_control_flow(Onnx *onnx, const Node *node, kiln_type type) {
  Entry *entry = NULL;
  if (node->op == OP_ARGUMENT)
    entry = is_variable(onnx->graph, node) ? new_input(onnx) : plain_value(onnx, node->inputs[1]);
  if (node->op == OP_RESULT) entry = result_of(onnx, node);
  if (node->op == OP_LOOP || node->op == OP_BRANCH)
    onnx->results[node->index] = (node->op == OP_LOOP ? write_loop : write_branch)(onnx, node);
  return (Form){entry, layout_plain(), entry ? passing_type(node) : type};
}
