// Turns the failures that reached the outputs into one account, with a cut of the graph that would avoid them.
#include <stdlib.h>
#include <string.h>

#include "import/tensorflow/evaluator.h"

enum { SEEN = 1, SEEN_FROM_OUTPUTS = 2 };
enum { LONGEST_CUT = 6 };

typedef struct Findings {
  TfSlots failed;
  TfSlots before;  // the last sound tensors
  TfSlots after;   // the last faulty ones, behind which nothing else is at fault
  size_t layers_after;
} Findings;

static kiln_status visit(TfSlot *slot, uint8_t mark, TfSlots *list) {
  if (slot->marks & mark) return KILN_OK;
  slot->marks |= mark;
  return LIST_PUSH(list, slot);
}

static bool is_computed(const TfSlot *slot) {
  return slot->value.kind == TF_TENSOR && !node_is_known(slot->value.tensor) && slot->value.tensor->op != OP_INPUT;
}

static kiln_status find_failures(const TfSlots *results, Findings *findings) {
  for (size_t i = 0; i < results->count; i++) {
    TfSlot *slot = results->items[i];
    TRY(visit(slot, SEEN, slot->value.kind == TF_FAILED ? &findings->failed : &findings->before));
  }
  for (size_t next = 0; next < findings->failed.count; next++) {
    const TfSlot *slot = findings->failed.items[next];
    for (size_t i = 0; i < slot->needed_count; i++) {
      TfSlot *needed = slot->needed[i];
      if (needed->value.kind == TF_FAILED) TRY(visit(needed, SEEN, &findings->failed));
      if (is_computed(needed)) TRY(visit(needed, SEEN, &findings->before));
    }
  }
  return KILN_OK;
}

static kiln_status find_last_faults(const TfSlots *results, TfSlots *queue, Findings *findings) {
  for (size_t i = 0; i < results->count; i++) TRY(visit(results->items[i], SEEN_FROM_OUTPUTS, queue));
  for (size_t next = 0; next < queue->count; next++) {
    TfSlot *slot = queue->items[next];
    if (slot->problem) TRY(LIST_PUSH(&findings->after, slot));
    if (slot->problem || slot->value.kind != TF_FAILED) continue;
    findings->layers_after += slot->node->row && slot->node->row->lower;
    for (size_t i = 0; i < slot->needed_count; i++) TRY(visit(slot->needed[i], SEEN_FROM_OUTPUTS, queue));
  }
  return KILN_OK;
}

// Live dropout has a better fix than a cut, which its own message gives.
static bool has_live_dropout(const TfSlots *failed) {
  for (size_t i = 0; i < failed->count; i++)
    for (size_t k = 0; k < failed->items[i]->needed_count; k++)
      if (failed->items[i]->needed[k]->value.kind == TF_NOISE) return true;
  return false;
}

// The user has nothing to feed in place of a constant or a variable.
static bool is_stored(const TfSlot *slot) {
  return tf_is_one_of(slot->node->op, "Const HostConst Variable VariableV2 VarHandleOp");
}

static bool can_cut_at(const TfSlots *slots) {
  for (size_t i = 0; i < slots->count; i++)
    if (slots->items[i]->scope->is_conditional || slots->items[i]->feed || is_stored(slots->items[i])) return false;
  return slots->count > 0 && slots->count <= LONGEST_CUT;
}

// Suggests whichever cut keeps more of the model.
static kiln_status advise(TfEvaluator *evaluator, const Findings *findings) {
  Importer *importer = evaluator->importer;
  const bool keeps_end = findings->layers_after > importer->layers.count;
  const TfSlots *cut = keeps_end ? &findings->after : &findings->before;
  if (!can_cut_at(cut) || has_live_dropout(&findings->failed)) return KILN_OK;
  Writer names = {0};
  for (size_t i = 0; i < cut->count; i++) write_format(&names, "%s%s", i ? "," : "", cut->items[i]->name);
  importer->advice =
      arena_printf(&importer->arena, "To run the part %s that, cut the graph with --%s %s",
                   keeps_end ? "after" : "before", keeps_end ? "inputs" : "outputs", writer_text(&names));
  writer_free(&names);
  return importer->advice ? KILN_OK : error_status();
}

static kiln_status raise_problem(const TfSlot *slot) {
  error_record(slot->problem->status, "%s", slot->problem->message);
  const bool is_input = slot->feed || strncmp(slot->node->op, "Placeholder", strlen("Placeholder")) == 0;
  return is_input ? error_status() : error_context("node %s (%s)", slot->name, slot->node->op);
}

static kiln_status list_unsupported(TfEvaluator *evaluator, const TfSlot *slot) {
  bool *is_listed = tf_memo(evaluator, NULL, slot->node, MEMO_REFUSED, sizeof *is_listed);
  const char *name = slot->feed ? slot->feed->name : tf_tensor_name(evaluator, slot->scope, (TfEdge){slot->node, 0});
  if (!is_listed || !name) return error_status();
  if (*is_listed) return KILN_OK;
  *is_listed = true;
  return import_unsupported(evaluator->importer, name, slot->node->op, "%s", slot->problem->message);
}

// A string constant is no fault of its own: the op that reads it is listed.
static bool is_string_constant(const TfSlot *slot) {
  return strcmp(slot->node->op, "Const") == 0 && tf_dtype(slot->node, "dtype", 0) == TF_STRING;
}

static kiln_status report_failures(TfEvaluator *evaluator, const Findings *findings) {
  const TfSlot *first = NULL, *unsupported = NULL;
  for (size_t i = findings->failed.count; i-- > 0;) {
    const TfSlot *slot = findings->failed.items[i];
    if (!slot->problem) continue;
    // With a fixed batch the evaluation gets further, and finds more.
    if (slot->problem->status == STATUS_NEEDS_FIXED_BATCH && !evaluator->importer->fixed_batch)
      return raise_problem(slot);
    if (!first) first = slot;
    if (slot->problem->status == KILN_ERROR_UNSUPPORTED && !is_string_constant(slot)) unsupported = slot;
  }
  if (!first) return fail(KILN_ERROR_INTERNAL, "a failure has no cause");
  if (evaluator->guessed_scalar && !unsupported && first->problem->status == KILN_ERROR_SHAPE)
    return fail(KILN_ERROR_SHAPE,
                "input %s: the model does not give its shape; say it, as in --shape %s=Nx224x224x3 for images, or NxL "
                "for token ids",
                evaluator->guessed_scalar, evaluator->guessed_scalar);
  if (!unsupported) return raise_problem(first);
  TRY(advise(evaluator, findings));
  for (size_t i = findings->failed.count; i-- > 0;) {
    const TfSlot *slot = findings->failed.items[i];
    if (slot->problem && slot->problem->status == KILN_ERROR_UNSUPPORTED && !is_string_constant(slot))
      TRY(list_unsupported(evaluator, slot));
  }
  return raise_problem(unsupported);
}

kiln_status tf_report_problems(TfEvaluator *evaluator, const TfSlots *results) {
  Findings findings = {0};
  TfSlots queue = {0};
  kiln_status status = find_failures(results, &findings);
  if (status == KILN_OK && findings.failed.count) status = find_last_faults(results, &queue, &findings);
  if (status == KILN_OK && findings.failed.count) status = report_failures(evaluator, &findings);
  free(queue.items);
  free(findings.failed.items);
  free(findings.before.items);
  free(findings.after.items);
  for (size_t i = 0; i < results->count && status == KILN_OK; i++)
    if (tf_check_tensor(&results->items[i]->value) != KILN_OK)
      status = error_context("output %s", results->items[i]->node->name);
  return status;
}
