// Loop and Scan. A short loop whose length is known is unrolled, so that its iterations fuse and its shapes stay
// known. Any other becomes a loop in the graph.
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "import/onnx/ops/lowering.h"
#include "ops/control_flow.h"

enum { MOST_UNROLLED_ITERATIONS = 32 };

// What the two ops have in common. A body takes its variables and then a row of each scanned tensor, and gives their
// next values and then the rows that are stacked. That of a Loop also has a number and a condition in front.
typedef struct Repetition {
  OnnxCall *call;
  const OnnxGraph *graph;
  bool has_condition;
  int variables, scanned, stacked;
  const OnnxValue *first;
  Node *const *sequences;  // the scanned tensors, with their steps on the first axis
  Size limit;
  Node *starts;
  OnnxValue *inputs, *outputs;  // of the body
} Repetition;

static OnnxValue *variables_in(const Repetition *r) { return r->inputs + (r->has_condition ? 2 : 0); }
static OnnxValue *variables_out(const Repetition *r) { return r->outputs + r->has_condition; }

static kiln_status prepare(Repetition *r) {
  const OnnxGraph *graph = r->graph;
  Arena *arena = &r->call->scope->evaluator->arena;
  r->stacked = (int)graph->outputs.count - r->has_condition - r->variables;
  if ((int)graph->inputs.count != 2 * r->has_condition + r->variables + r->scanned || r->stacked < 0 ||
      r->call->result_count > r->variables + r->stacked)
    return fail(KILN_ERROR_FORMAT, "its body has other inputs or outputs than it should");
  r->inputs = ARENA_NEW(arena, OnnxValue, graph->inputs.count);
  r->outputs = ARENA_NEW(arena, OnnxValue, graph->outputs.count);
  return r->inputs && r->outputs ? KILN_OK : error_status();
}

// Runs the body on the variables that have been set, and gives whether the loop goes on.
static Node *iterate(const Repetition *r, Node *body, Node *number) {
  Graph *graph = r->call->graph;
  Node *always = op_scalar(graph, KILN_BOOL, 1), *only_if = r->call->scope->only_if;
  Node *wide = op_cast(graph, number, KILN_INT64);
  if (!always || !wide || (only_if && !(only_if = op_capture(graph, body, only_if)))) return NULL;
  if (r->has_condition) {
    r->inputs[0] = onnx_tensor_value(wide);
    r->inputs[1] = onnx_tensor_value(always);
  }
  for (int i = 0; i < r->scanned; i++) {
    Node *row = op_gather(graph, op_capture(graph, body, r->sequences[i]), number, 0, 0);
    if (!row) return NULL;
    variables_in(r)[r->variables + i] = onnx_tensor_value(row);
  }
  TRY_OR_NULL(onnx_run_subgraph(r->call, r->graph, body, only_if, r->inputs, r->outputs));
  for (int i = 0; i < r->stacked; i++)
    if (!variables_out(r)[r->variables + i].tensor) return fail_null(KILN_ERROR_FORMAT, "it can stack only tensors");
  if (!r->has_condition) return always;
  if (!r->outputs[0].tensor) return fail_null(KILN_ERROR_FORMAT, "its condition must be a tensor");
  return op_cast(graph, onnx_scalar(graph, r->outputs[0].tensor), KILN_BOOL);
}

// ---- Unrolling

// Sequences have no form at run time, and a loop over constants may be shape arithmetic, so both are unrolled further.
static int64_t most_unrolled(const Repetition *r) {
  bool are_known = !r->scanned && !r->call->node->captures.count;
  for (int i = 0; i < r->variables; i++) {
    if (!r->first[i].tensor) return LIMIT_UNROLLED_STEPS;
    are_known &= node_is_known(r->first[i].tensor);
  }
  return are_known ? LIMIT_UNROLLED_STEPS : MOST_UNROLLED_ITERATIONS;
}

// With no iteration, one is made all the same, to learn the shapes of the rows.
static kiln_status stack_rows(const Repetition *r, Node **rows, int64_t room, int64_t count, OnnxValue *results) {
  Graph *graph = r->call->graph;
  if (!count && r->stacked && !iterate(r, r->call->scope->body, op_size(graph, 0))) return error_status();
  for (int i = 0; i < r->stacked; i++) {
    const OnnxValue *last = &variables_out(r)[r->variables + i];
    Node *stack = count ? op_stack(graph, rows + i * room, (int)count, 0)
                        : op_slice(graph, op_expand_dims(graph, last->tensor, 0), 0, 0, 0);
    if (!stack) return error_status();
    results[r->variables + i] = (OnnxValue){ONNX_TENSOR, last->type, stack};
  }
  return KILN_OK;
}

static kiln_status unroll_into(const Repetition *r, Node **rows, int64_t room, OnnxValue *results, bool *has_ended) {
  const Node *goes_on = r->starts;
  int64_t count = 0;
  memcpy(variables_in(r), r->first, (size_t)r->variables * sizeof *r->first);
  for (; count != r->limit && node_is_constant(goes_on) && constant_at(goes_on, 0) != 0; count++) {
    if (count == room) return KILN_OK;
    if (!(goes_on = iterate(r, r->call->scope->body, op_size(r->call->graph, count)))) return error_status();
    memcpy(variables_in(r), variables_out(r), (size_t)r->variables * sizeof *r->first);
    for (int i = 0; i < r->stacked; i++) rows[i * room + count] = variables_out(r)[r->variables + i].tensor;
  }
  *has_ended = count == r->limit || node_is_constant(goes_on);
  memcpy(results, variables_in(r), (size_t)r->variables * sizeof *results);
  return *has_ended ? stack_rows(r, rows, room, count, results) : KILN_OK;
}

// It gives up, and leaves `*has_ended` false, once the loop turns out to be long or to depend on the data.
static kiln_status try_unrolling(const Repetition *r, OnnxValue *results, bool *has_ended) {
  const int64_t most = most_unrolled(r), room = r->limit == NO_LIMIT || r->limit > INT32_MAX - 1 ? most : r->limit;
  *has_ended = false;
  if (size_is_free(r->limit) || room > most) return KILN_OK;
  TRY(onnx_spend(r->call->scope->evaluator, (size_t)(room * r->stacked)));
  Node **rows = HEAP_NEW(Node *, room * r->stacked);
  const kiln_status status = rows ? unroll_into(r, rows, room, results, has_ended) : error_status();
  free(rows);
  return status;
}

// ---- Loops in the graph

// A sequence can pass through one only as a list that starts empty and gains one tensor in each iteration.
static kiln_status enter_variables(const Repetition *r, Node *body, const uint32_t *varying, LoopVariable *variables) {
  for (int i = 0; i < r->variables; i++) {
    const OnnxValue *first = &r->first[i];
    variables_in(r)[i] = (OnnxValue){ONNX_LIST};
    if (first->kind == ONNX_SEQUENCE && !first->count) continue;
    if (!first->tensor) return fail(KILN_ERROR_UNSUPPORTED, ONNX_ONLY_LISTS);
    TRY(op_loop_variable(r->call->graph, body, first->tensor, varying[i], &variables[i]));
    variables_in(r)[i] = (OnnxValue){ONNX_TENSOR, first->type, variables[i].value};
  }
  return KILN_OK;
}

static kiln_status find_changes(const Repetition *r, const LoopVariable *variables, uint32_t *varying,
                                bool *has_changes) {
  *has_changes = false;
  for (int i = 0; i < r->variables; i++) {
    const OnnxValue *next = &variables_out(r)[i];
    if (next->kind != variables_in(r)[i].kind || (next->kind == ONNX_LIST && (next->count != 1 || next->loop)))
      return fail(KILN_ERROR_UNSUPPORTED, ONNX_ONLY_LISTS);
    const uint32_t changes = next->tensor ? loop_variable_changes(&variables[i], next->tensor) : 0;
    varying[i] |= changes;
    *has_changes |= changes != 0;
  }
  return KILN_OK;
}

static kiln_status leave_loop(const Repetition *r, Node *loop, const LoopVariable *variables, OnnxValue *results) {
  Graph *graph = r->call->graph;
  for (int i = 0; i < r->variables + r->stacked; i++) {
    const OnnxValue *next = &variables_out(r)[i];
    results[i] = *next;
    results[i].loop = loop;
    if (next->kind == ONNX_LIST) continue;
    Node *last = i < r->variables ? op_loop_carry(graph, loop, &variables[i], next->tensor)
                                  : op_loop_stack(graph, loop, next->tensor);
    if (!last) return error_status();
    results[i] = (OnnxValue){ONNX_TENSOR, next->type, last};
  }
  return KILN_OK;
}

// The body is built again for as long as more of its variables' sizes turn out to change.
static kiln_status build_loop(const Repetition *r, OnnxValue *results) {
  Graph *graph = r->call->graph;
  Arena *arena = &r->call->scope->evaluator->arena;
  uint32_t *varying = ARENA_NEW(arena, uint32_t, r->variables);
  LoopVariable *variables = ARENA_NEW(arena, LoopVariable, r->variables), counter;
  Node *body, *goes_on, *next_number;
  if (!varying || !variables) return error_status();
  bool has_changes;
  do {
    if (!(body = op_body(graph, r->call->scope->body))) return error_status();
    TRY(op_loop_counter(graph, body, &counter, &next_number));
    TRY(enter_variables(r, body, varying, variables));
    if (!(goes_on = iterate(r, body, counter.value))) return error_status();
    TRY(find_changes(r, variables, varying, &has_changes));
  } while (has_changes);
  Node *loop = op_loop(graph, body, r->limit, r->starts, goes_on);
  return op_loop_carry(graph, loop, &counter, next_number) ? leave_loop(r, loop, variables, results) : error_status();
}

// The last values of the variables, and then the stacks.
static OnnxValue *repeat(Repetition *r) {
  bool has_ended;
  if (!r->graph || !r->starts) return NULL;
  TRY_OR_NULL(prepare(r));
  OnnxValue *results = ARENA_NEW(&r->call->scope->evaluator->arena, OnnxValue, r->variables + r->stacked);
  if (!results || try_unrolling(r, results, &has_ended) != KILN_OK) return NULL;
  return has_ended || build_loop(r, results) == KILN_OK ? results : NULL;
}

// ---- The ops

static kiln_status step_loop(OnnxCall *call) {
  Graph *graph = call->graph;
  Repetition r = {call,
                  attr_graph(call, "body"),
                  true,
                  call->count > 2 ? call->count - 2 : 0,
                  .first = call->operands + 2,
                  .limit = NO_LIMIT};
  r.starts = call->in[1] ? op_cast(graph, onnx_scalar(graph, call->in[1]), KILN_BOOL) : op_scalar(graph, KILN_BOOL, 1);
  if (call->in[0] && (r.limit = op_count(graph, call->in[0], NO_BOUND)) == SIZE_UNKNOWN) return error_status();
  if (r.limit == INT32_MAX) r.limit = NO_LIMIT;
  const OnnxValue *results = repeat(&r);
  if (!results) return error_status();
  // The standard ignores the body's condition where the node has none, and ONNX Runtime heeds it.
  double goes_on = 1;
  if (call->in[0] && !call->in[1] && r.outputs[0].tensor &&
      !(is_uniform(r.outputs[0].tensor, &goes_on) && goes_on != 0))
    return fail(KILN_ERROR_UNSUPPORTED,
                "its body has a condition and it has none, and runtimes disagree on whether that counts");
  memcpy(call->results, results, (size_t)call->result_count * sizeof *results);
  return KILN_OK;
}

// Element `index` of an attribute that lists integers, or 0.
static kiln_status listed(OnnxCall *call, const char *name, int index, int64_t *value) {
  OnnxValue list;
  *value = 0;
  TRY(attr_value(call, name, &list));
  return list.tensor ? onnx_known_integer(op_index(call->graph, list.tensor, 0, index), value) : KILN_OK;
}

static Node *reversed_if(OnnxCall *call, const char *directions, int index, Node *x) {
  int64_t backwards;
  TRY_OR_NULL(listed(call, directions, index, &backwards));
  return backwards ? op_reverse(call->graph, x, 0) : x;
}

// `operands` has the first states, and then the tensors to scan, which are all tensors.
static OnnxValue *scan(OnnxCall *call, const OnnxValue *operands, int count) {
  Graph *graph = call->graph;
  const int64_t scanned = attr_required_int(call, "num_scan_inputs");
  if (scanned < 1 || scanned > count)
    return fail_null(KILN_ERROR_FORMAT, "its num_scan_inputs does not fit its inputs");
  Node **sequences = ARENA_NEW(&call->scope->evaluator->arena, Node *, scanned);
  Repetition r = {call,         attr_graph(call, "body"), false,     count - (int)scanned,
                  (int)scanned, .first = operands,        sequences, .starts = op_scalar(graph, KILN_BOOL, 1)};
  int64_t axis;
  for (int i = 0; sequences && i < r.scanned; i++) {
    Size steps;
    TRY_OR_NULL(listed(call, "scan_input_axes", i, &axis));
    sequences[i] = reversed_if(call, call->variant ? "directions" : "scan_input_directions", i,
                               op_move_axis(graph, operands[r.variables + i].tensor, axis, 0));
    TRY_OR_NULL(axis_size(sequences[i], 0, &steps));
    // The reshape holds each tensor to the steps of the first.
    Shape shape = sequences[i]->shape;
    shape.dims[0] = r.limit = i ? r.limit : steps;
    if (!(sequences[i] = op_reshape(graph, sequences[i], shape))) return NULL;
  }
  OnnxValue *results = sequences ? repeat(&r) : NULL;
  for (int i = 0; results && i < r.stacked; i++) {
    Node **stack = &results[r.variables + i].tensor;
    TRY_OR_NULL(listed(call, "scan_output_axes", i, &axis));
    if (!(*stack = op_move_axis(graph, reversed_if(call, "scan_output_directions", i, *stack), 0, axis))) return NULL;
  }
  return results;
}

static kiln_status require_tensors(const OnnxCall *call, int first) {
  for (int i = first; i < call->count; i++)
    if (!call->in[i]) return fail(KILN_ERROR_FORMAT, "its input %d must be a tensor", i + 1);
  return KILN_OK;
}

static kiln_status step_scan(OnnxCall *call) {
  TRY(require_tensors(call, 0));
  const OnnxValue *results = scan(call, call->operands, call->count);
  if (!results) return error_status();
  memcpy(call->results, results, (size_t)call->result_count * sizeof *results);
  return KILN_OK;
}

// In opset 8 every tensor has a batch in front, whose samples are scanned one by one.
static kiln_status step_batched_scan(OnnxCall *call) {
  Arena *arena = &call->scope->evaluator->arena;
  int64_t samples;
  if (call->in[0] || call->count < 2)
    return fail(KILN_ERROR_UNSUPPORTED, "sequences of different lengths are not supported");
  TRY(require_tensors(call, 1));
  TRY(fixed_axis_size(call->in[1], 0, &samples));
  TRY(onnx_spend(call->scope->evaluator, (size_t)(samples * (call->count + call->result_count))));
  OnnxValue *operands = ARENA_NEW(arena, OnnxValue, call->count);
  Node **parts = ARENA_NEW(arena, Node *, samples * call->result_count);
  if (!operands || !parts) return error_status();
  for (int64_t sample = 0; sample < samples; sample++) {
    for (int i = 1; i < call->count; i++) {
      operands[i] = (OnnxValue){ONNX_TENSOR, call->operands[i].type, op_index(call->graph, call->in[i], 0, sample)};
      if (!operands[i].tensor) return error_status();
    }
    const OnnxValue *results = scan(call, operands + 1, call->count - 1);
    if (!results) return error_status();
    for (int i = 0; i < call->result_count; i++) parts[i * samples + sample] = results[i].tensor;
  }
  for (int i = 0; i < call->result_count; i++)
    TRY(onnx_give(call, i, op_stack(call->graph, parts + i * samples, (int)samples, 0)));
  return KILN_OK;
}

const OnnxOp onnx_loop_ops[] = {
    {"Loop", 7, 0, ONNX_ANY, .attributes = "body", .step = step_loop},
    {"Scan", 8, 0, ONNX_ANY, .attributes = "body directions num_scan_inputs", .variant = true,
     .step = step_batched_scan},
    {"Scan", 9, 1, ONNX_ANY, .step = step_scan,
     .attributes =
         "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
    {0}};
