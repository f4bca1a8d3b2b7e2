// Turns the nodes that failed into one account, with a cut of the graph that would avoid them.
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "import/onnx/op_table.h"

enum { LONGEST_CUT = 12 };

static bool is_noted(const OnnxEvaluator *evaluator, const OnnxNode *node) {
  return table_find(&evaluator->refused, &node, sizeof(const OnnxNode *)) != NULL;
}

kiln_status onnx_note_problem(OnnxEvaluator *evaluator, const OnnxNode *node) {
  const kiln_status status = error_status();
  const bool is_local = status == KILN_ERROR_UNSUPPORTED || status == KILN_ERROR_SHAPE ||
                        (status == STATUS_NEEDS_FIXED_BATCH && evaluator->importer->fixed_batch);
  if (!is_local) return error_context("node %.200s (%.200s)", node->name, node->kind);
  if (is_noted(evaluator, node)) return KILN_OK;
  const OnnxProblem problem = {node, arena_string(&evaluator->arena, kiln_error_message()), status};
  if (!problem.message) return error_status();
  TRY(table_store(&evaluator->refused, &node, sizeof(const OnnxNode *), evaluator));
  return LIST_PUSH(&evaluator->problems, problem);
}

const char *onnx_forget_misfits(OnnxEvaluator *evaluator, size_t first) {
  const OnnxProblem *problems = evaluator->problems.items;
  if (first == evaluator->problems.count || graph_has_free_batch(evaluator->importer->graph)) return NULL;
  for (size_t i = first; i < evaluator->problems.count; i++)
    if (problems[i].status != KILN_ERROR_SHAPE || strstr(problems[i].message, "needs a fixed size")) return NULL;
  for (size_t i = first; i < evaluator->problems.count; i++)
    if (table_store(&evaluator->refused, &problems[i].node, sizeof(const OnnxNode *), NULL) != KILN_OK) return NULL;
  evaluator->problems.count = first;
  return problems[first].message;
}

// Each graph is searched once, however many nodes call it.
static kiln_status note_within(OnnxEvaluator *evaluator, const OnnxGraph *graph, int depth) {
  if (!graph || depth > LIMIT_ONNX_NESTING || table_find(&evaluator->refused, &graph, sizeof(const OnnxGraph *)))
    return KILN_OK;
  TRY(table_store(&evaluator->refused, &graph, sizeof(const OnnxGraph *), evaluator));
  for (size_t i = 0; i < graph->node_count; i++) TRY(onnx_note_unknown_ops(evaluator, graph->nodes[i], depth + 1));
  return KILN_OK;
}

kiln_status onnx_note_unknown_ops(OnnxEvaluator *evaluator, const OnnxNode *node, int depth) {
  const OnnxFunction *function = onnx_find_function(evaluator->model, node);
  if (function) return note_within(evaluator, &function->body, depth);
  for (size_t i = 0; i < node->attributes.count; i++)
    TRY(note_within(evaluator, node->attributes.items[i].graph, depth));
  if (onnx_find_op(node->kind, 0)) return KILN_OK;
  error_record(KILN_ERROR_UNSUPPORTED, "Kiln does not have this op");
  return onnx_note_problem(evaluator, node);
}

// ---- The cut

typedef struct Cut {
  const OnnxName *names[LONGEST_CUT];
  size_t count;  // which may be more than it has room for
  size_t nodes;  // that it keeps
} Cut;

static void add_to_cut(Cut *cut, const OnnxName *name) {
  for (size_t i = 0; i < cut->count && i < LONGEST_CUT; i++)
    if (cut->names[i] == name) return;
  if (cut->count < LONGEST_CUT) cut->names[cut->count] = name;
  cut->count++;
}

static bool has_failed(const OnnxScope *scope, const OnnxName *name) {
  return name && scope->values[name->index].kind == ONNX_FAILED;
}

static bool is_computed(const OnnxScope *scope, const OnnxName *name) {
  const Node *tensor = name && name->producer ? scope->values[name->index].tensor : NULL;
  return tensor && !node_is_known(tensor) && tensor->op != OP_INPUT;
}

// Whether the node failed by itself, or would have if its operands had not.
static bool is_at_fault(const OnnxScope *scope, const OnnxNode *node) {
  bool reads_failure = false;
  for (size_t i = 0; i < onnx_read_count(node); i++) reads_failure |= has_failed(scope, onnx_read_at(node, i));
  return !reads_failure || is_noted(scope->evaluator, node);
}

// `before` gets the last sound tensors, and `after` the last faulty ones, behind which nothing else is at fault.
static void find_cuts(const OnnxScope *scope, OnnxNames outputs, bool *is_kept, Cut *before, Cut *after) {
  for (size_t i = 0; i < outputs.count; i++) {
    is_kept[outputs.items[i]->index] = true;
    if (is_computed(scope, outputs.items[i])) add_to_cut(before, outputs.items[i]);
  }
  for (size_t i = scope->graph->node_count; i-- > 0;) {
    const OnnxNode *node = scope->graph->nodes[i];
    const bool is_faulty = is_at_fault(scope, node);
    bool failed = false, is_after = false;
    for (size_t j = 0; j < node->outputs.count; j++) {
      const OnnxName *name = node->outputs.items[j];
      before->nodes += is_computed(scope, name);
      if (!has_failed(scope, name)) continue;
      failed = true;
      if (is_kept[name->index] && is_faulty) add_to_cut(after, name);
      is_after |= is_kept[name->index] && !is_faulty;
    }
    after->nodes += is_after;
    for (size_t j = 0; failed && j < onnx_read_count(node); j++) {
      const OnnxName *name = onnx_read_at(node, j);
      if (is_computed(scope, name)) add_to_cut(before, name);
      if (name && is_after) is_kept[name->index] = true;
    }
  }
}

static bool is_useful(const Cut *cut) { return cut->nodes && cut->count && cut->count <= LONGEST_CUT; }

static void write_cut(const Cut *cut, const char *opening, Writer *text) {
  write_string(text, opening);
  for (size_t i = cut->count; i-- > 0;) write_format(text, "%.200s%s", cut->names[i]->text, i ? "," : "");
}

// Where the faults lie at both ends, as a picture's decoding and encoding do, the model is the part between them.
static void find_middle(const OnnxScope *scope, Cut *inputs, Cut *outputs) {
  const OnnxEvaluator *evaluator = scope->evaluator;
  for (size_t i = 0; i < evaluator->problems.count; i++) {
    const OnnxNode *node = evaluator->problems.items[i].node;
    bool follows_fault = false;
    for (size_t j = 0; j < onnx_read_count(node); j++) {
      const OnnxName *name = onnx_read_at(node, j);
      if (!name || name->graph != scope->graph || !has_failed(scope, name)) continue;
      follows_fault = true;
      add_to_cut(outputs, name);
      outputs->nodes += !is_at_fault(scope, name->producer);
    }
    for (size_t j = 0; !follows_fault && j < node->outputs.count; j++) {
      const OnnxName *name = node->outputs.items[j];
      if (name && name->graph == scope->graph && has_failed(scope, name)) add_to_cut(inputs, name);
    }
  }
  inputs->nodes = outputs->nodes;
}

// Suggests whichever cut keeps more of the model.
static kiln_status advise(const OnnxScope *scope, OnnxNames outputs) {
  bool *is_kept = HEAP_NEW(bool, scope->graph->name_count);
  if (!is_kept) return error_status();
  Cut before = {0}, after = {0};
  find_cuts(scope, outputs, is_kept, &before, &after);
  free(is_kept);
  Cut first = {0}, last = {0};
  find_middle(scope, &first, &last);
  Writer text = {0};
  if (is_useful(&after) && (after.nodes > before.nodes || !is_useful(&before))) {
    write_cut(&after, "To run the part after that, cut the graph with --inputs ", &text);
  } else if (is_useful(&before)) {
    write_cut(&before, "To run the part before that, cut the graph with --outputs ", &text);
  } else if (is_useful(&first) && is_useful(&last)) {
    write_cut(&first, "To run the part between them, cut the graph with --inputs ", &text);
    write_cut(&last, " --outputs ", &text);
  }
  Importer *importer = scope->evaluator->importer;
  importer->advice = text.size ? arena_string(&importer->arena, writer_text(&text)) : NULL;
  const kiln_status status = text.size && !importer->advice ? error_status() : writer_status(&text);
  writer_free(&text);
  return status;
}

kiln_status onnx_report_problems(const OnnxScope *scope, OnnxNames outputs) {
  const OnnxEvaluator *evaluator = scope->evaluator;
  bool failed = false;
  for (size_t i = 0; i < outputs.count; i++) failed |= has_failed(scope, outputs.items[i]);
  if (!failed) return KILN_OK;
  if (!evaluator->problems.count) return fail(KILN_ERROR_INTERNAL, "a failure has no cause");
  const OnnxProblem *first = evaluator->problems.items;
  for (size_t i = 0; i < evaluator->problems.count; i++) {
    const OnnxProblem *problem = &evaluator->problems.items[i];
    if (problem->status == KILN_ERROR_UNSUPPORTED)
      TRY(import_unsupported(evaluator->importer, problem->node->name, problem->node->kind, "%s", problem->message));
  }
  TRY(advise(scope, outputs));
  return fail(first->status, "node %.200s (%.200s): %s", first->node->name, first->node->kind, first->message);
}
