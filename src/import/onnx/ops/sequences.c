// Sequences and optionals. They exist only while a model is imported, so a sequence's length must be known then,
// unless it is a list that a loop appends to.
#include <string.h>

#include "base/limits.h"
#include "import/onnx/ops/lowering.h"
#include "ops/control_flow.h"

static kiln_status require_sequence(const OnnxValue *value) {
  if (value->kind == ONNX_LIST) return fail(KILN_ERROR_UNSUPPORTED, ONNX_ONLY_LISTS);
  return value->kind == ONNX_SEQUENCE ? KILN_OK : fail(KILN_ERROR_FORMAT, "its operand must be a sequence");
}

static kiln_status require_tensor(const OnnxCall *call, int input) {
  return call->in[input] ? KILN_OK : fail(KILN_ERROR_FORMAT, "its input %d must be a tensor", input + 1);
}

// Makes a result a sequence, and hands out its items to be filled in.
static Node **new_sequence(OnnxCall *call, int result, int64_t count) {
  OnnxEvaluator *evaluator = call->scope->evaluator;
  if (result >= call->result_count) return fail_null(KILN_ERROR_FORMAT, "it lacks an output");
  if (count > LIMIT_UNROLLED_STEPS)
    return fail_null(KILN_ERROR_LIMIT, "its sequence is over the limit of %d tensors", LIMIT_UNROLLED_STEPS);
  enum { ITEMS_PER_STEP = 8 };
  TRY_OR_NULL(onnx_spend(evaluator, (size_t)count / ITEMS_PER_STEP));
  Node **items = ARENA_NEW(&evaluator->arena, Node *, count);
  call->results[result] = (OnnxValue){ONNX_SEQUENCE, .items = items, .count = (size_t)count};
  return items;
}

// A position counts from the end when it is negative, and must lie below `end`.
static kiln_status read_position(const OnnxCall *call, int input, size_t end, size_t *position) {
  const int64_t count = (int64_t)call->operands[0].count;
  int64_t given = (int64_t)end - 1;
  TRY(require_sequence(&call->operands[0]));
  if (call->in[input]) TRY(onnx_known_integer(call->in[input], &given));
  if (given < -count || given >= (int64_t)end)
    return fail(KILN_ERROR_SHAPE, "a sequence of %lld tensors has no position %lld", (long long)count,
                (long long)given);
  *position = (size_t)(given < 0 ? given + count : given);
  return KILN_OK;
}

static kiln_status step_construct(OnnxCall *call) {
  Node **items = new_sequence(call, 0, call->count);
  if (!items) return error_status();
  for (int i = 0; i < call->count; i++) {
    TRY(require_tensor(call, i));
    items[i] = call->in[i];
  }
  return KILN_OK;
}

static kiln_status step_insert(OnnxCall *call) {
  const OnnxValue *old = &call->operands[0];
  size_t position = old->count;
  TRY(require_tensor(call, 1));
  const bool appends_to_list = old->kind == ONNX_LIST && !old->loop && !call->in[2];
  if (!appends_to_list) TRY(read_position(call, 2, old->count + 1, &position));
  Node **items = new_sequence(call, 0, (int64_t)old->count + 1);
  if (!items) return error_status();
  for (size_t i = 0; i < old->count; i++) items[i + (i >= position)] = old->items[i];
  items[position] = call->in[1];
  call->results[0].kind = old->kind;
  return KILN_OK;
}

static kiln_status step_erase(OnnxCall *call) {
  const OnnxValue *old = &call->operands[0];
  size_t position;
  TRY(read_position(call, 1, old->count, &position));
  Node **items = new_sequence(call, 0, (int64_t)old->count - 1);
  if (!items) return error_status();
  for (size_t i = 0; i + 1 < old->count; i++) items[i] = old->items[i + (i >= position)];
  return KILN_OK;
}

// A position that depends on the data picks from a stack of the tensors.
static kiln_status step_at(OnnxCall *call) {
  const OnnxValue *sequence = &call->operands[0];
  size_t position;
  TRY(require_sequence(sequence));
  TRY(require_tensor(call, 1));
  if (!node_is_constant(call->in[1])) {
    Node *stack = op_stack(call->graph, sequence->items, (int)sequence->count, 0);
    return onnx_give(call, 0, onnx_look_up(call, stack, onnx_scalar(call->graph, call->in[1]), 0));
  }
  TRY(read_position(call, 1, sequence->count, &position));
  return onnx_give(call, 0, sequence->items[position]);
}

static kiln_status step_length(OnnxCall *call) {
  TRY(require_sequence(&call->operands[0]));
  return onnx_give(call, 0, op_scalar(call->graph, KILN_INT64, (double)call->operands[0].count));
}

static kiln_status step_concat(OnnxCall *call) {
  Graph *graph = call->graph;
  const OnnxValue *sequence = &call->operands[0];
  const bool stacks = attr_int(call, "new_axis", 0);
  const int64_t axis = attr_required_int(call, "axis");
  if (sequence->loop) {
    Node *item =
        stacks ? op_expand_dims(graph, sequence->items[0], 0) : op_move_axis(graph, sequence->items[0], axis, 0);
    return onnx_give(call, 0, op_move_axis(graph, op_loop_concat(graph, sequence->loop, item), 0, axis));
  }
  TRY(require_sequence(sequence));
  return onnx_give(call, 0, (stacks ? op_stack : op_concat)(graph, sequence->items, (int)sequence->count, axis));
}

// The sizes are a list, or one size for all parts but the last, which is 1 by default.
static kiln_status step_split(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *given = call->in[1];
  const bool is_list = given && given->shape.rank;
  int axis;
  int64_t each = 1, count;
  TRY(require_tensor(call, 0));
  TRY(onnx_axis(call, 0, x->shape.rank, &axis));
  TRY(fixed_axis_size(is_list ? given : x, is_list ? 0 : axis, &count));
  if (given && !is_list) TRY(onnx_known_integer(given, &each));
  if (each < 1) return fail(KILN_ERROR_SHAPE, "its parts must have a positive size");
  count = size_divide_up(graph->sizes, count, each);
  Node **items = new_sequence(call, 0, count);
  if (!items) return error_status();
  for (int64_t i = 0, start = 0; i < count; i++) {
    Size size = size_minimum(graph->sizes, each, size_subtract(graph->sizes, x->shape.dims[axis], start));
    if (is_list) TRY(onnx_computed_size(graph, op_index(graph, given, 0, i), &size));
    items[i] = op_slice(graph, x, axis, start, size);
    if (!given && !attr_int(call, "keepdims", 1)) items[i] = op_squeeze(graph, items[i], axis);
    if (!items[i]) return error_status();
    start = size_add(graph->sizes, start, size);
  }
  return KILN_OK;
}

// The body takes one tensor of each sequence, and the other operands whole.
static kiln_status step_map(OnnxCall *call) {
  const OnnxGraph *body = attr_graph(call, "body");
  const size_t length = call->operands[0].count, inputs = (size_t)call->count, outputs = (size_t)call->result_count;
  if (!body) return error_status();
  TRY(require_sequence(&call->operands[0]));
  if (body->inputs.count != inputs || body->outputs.count != outputs)
    return fail(KILN_ERROR_FORMAT, "its body has other inputs or outputs than it has");
  Arena *arena = &call->scope->evaluator->arena;
  OnnxValue *values = ARENA_NEW(arena, OnnxValue, inputs + outputs);
  Node ***results = values ? ARENA_NEW(arena, Node **, outputs) : NULL;
  if (!results) return error_status();
  for (size_t k = 0; k < outputs; k++)
    if (!(results[k] = new_sequence(call, (int)k, (int64_t)length))) return error_status();
  for (size_t i = 0; i < length; i++) {
    for (size_t k = 0; k < inputs; k++) {
      const OnnxValue *operand = &call->operands[k];
      if (operand->kind == ONNX_SEQUENCE && operand->count != length)
        return fail(KILN_ERROR_SHAPE, "its sequences differ in length");
      values[k] = operand->kind == ONNX_SEQUENCE ? onnx_tensor_value(operand->items[i]) : *operand;
    }
    TRY(onnx_run_subgraph(call, body, call->scope->body, call->scope->only_if, values, values + inputs));
    for (size_t k = 0; k < outputs; k++)
      if (!(results[k][i] = values[inputs + k].tensor)) return fail(KILN_ERROR_FORMAT, "its body must give tensors");
  }
  return KILN_OK;
}

static kiln_status step_has_element(OnnxCall *call) {
  return onnx_give(call, 0, op_scalar(call->graph, KILN_BOOL, call->operands[0].kind != ONNX_ABSENT));
}

// An optional is its element, or is absent.
static kiln_status step_identity(OnnxCall *call) {
  if (call->result_count) call->results[0] = call->operands[0];
  return KILN_OK;
}

const OnnxOp onnx_sequence_ops[] = {
    {"Identity", 7, 0, 1, .step = step_identity},
    {"Optional", 15, 0, 1, .attributes = "type", .step = step_identity},
    {"OptionalGetElement", 15, 1, 1, .step = step_identity},
    {"OptionalHasElement", 15, 0, 1, .step = step_has_element},
    {"SequenceEmpty", 11, 0, 0, .attributes = "dtype", .step = step_construct},
    {"SequenceConstruct", 11, 1, ONNX_ANY, .step = step_construct},
    {"SequenceInsert", 11, 2, 3, .step = step_insert},
    {"SequenceErase", 11, 1, 2, .step = step_erase},
    {"SequenceAt", 11, 2, 2, .step = step_at},
    {"SequenceLength", 11, 1, 1, .step = step_length},
    {"SequenceMap", 17, 1, ONNX_ANY, .attributes = "body", .step = step_map},
    {"ConcatFromSequence", 11, 1, 1, .attributes = "axis new_axis", .step = step_concat},
    {"SplitToSequence", 11, 1, 2, .attributes = "axis keepdims", .step = step_split},
    {0}};
