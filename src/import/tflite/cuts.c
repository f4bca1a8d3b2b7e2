// The part of the main subgraph that lies between the chosen inputs and outputs, and a choice that avoids the ops
// which cannot run.
#include <stdlib.h>
#include <string.h>

#include "import/tflite/evaluator.h"

enum { LONGEST_CUT = 6, MOST_SWEEPS = 64 };

typedef struct Search {
  const LiteSubgraph *subgraph;
  const bool *fed;
  bool *needed, *wanted;
  Table variables;  // those that a wanted op touches
} Search;

// An op with no results is there for its effect. That of an assignment matters only if the variable is read.
static bool is_wanted(const Search *search, const LiteOperator *operation, bool is_last_sweep) {
  const Span variable = lite_resource_name(operation);
  if (lite_is_assignment(operation) && variable.size && !is_last_sweep)
    return table_find(&search->variables, variable.data, variable.size);
  bool wanted = operation->outputs.count == 0;
  for (int i = 0; i < operation->outputs.count; i++) {
    const ptrdiff_t index = operation->outputs.items[i] - search->subgraph->tensors;
    wanted |= search->needed[index] && !search->fed[index];
  }
  return wanted;
}

// An assignment comes after the read that makes it wanted, so finding one more variable takes one more sweep.
static kiln_status sweep(Search *search, bool is_last_sweep) {
  const LiteSubgraph *subgraph = search->subgraph;
  for (int i = subgraph->operator_count; i-- > 0;) {
    const LiteOperator *operation = &subgraph->operators[i];
    if (search->wanted[i] || !(search->wanted[i] = is_wanted(search, operation, is_last_sweep))) continue;
    for (int j = 0; j < operation->inputs.count; j++)
      if (operation->inputs.items[j]) search->needed[operation->inputs.items[j] - subgraph->tensors] = true;
    const Span variable = lite_resource_name(operation);
    if (variable.size) TRY(table_store(&search->variables, variable.data, variable.size, search));
  }
  return KILN_OK;
}

bool *lite_find_wanted(const LiteSubgraph *subgraph, LiteTensors outputs, const bool *fed, bool *needed) {
  Search search = {subgraph, fed, needed, HEAP_NEW(bool, subgraph->operator_count)};
  for (int i = 0; i < outputs.count; i++) needed[outputs.items[i] - subgraph->tensors] = true;
  kiln_status status = search.wanted ? KILN_OK : error_status();
  for (size_t sweeps = 0, known = SIZE_MAX; status == KILN_OK && known != search.variables.count; sweeps++) {
    known = search.variables.count;
    status = sweep(&search, sweeps >= MOST_SWEEPS);
  }
  table_free(&search.variables);
  if (status == KILN_OK) return search.wanted;
  free(search.wanted);
  return NULL;
}

// ---- Advice

enum { IS_LAST_SOUND = 1, LEADS_TO_OUTPUT = 2 };

typedef struct Cut {
  const LiteTensor *tensors[LONGEST_CUT];
  int count, ops_kept;
} Cut;

static void add_to_cut(Cut *cut, const LiteTensor *tensor) {
  if (cut->count++ < LONGEST_CUT) cut->tensors[cut->count - 1] = tensor;
}

static void note_if_sound(const LiteScope *scope, const LiteTensor *tensor, uint8_t *marks, Cut *before) {
  const Node *node = tensor ? lite_slot(scope, tensor)->node : NULL;
  if (!node || !tensor->producer || node_is_known(node) || marks[tensor - scope->subgraph->tensors] & IS_LAST_SOUND)
    return;
  marks[tensor - scope->subgraph->tensors] |= IS_LAST_SOUND;
  add_to_cut(before, tensor);
}

// `before` gets the last tensors that are sound, and `after` the last that are at fault.
static void find_cuts(const LiteScope *scope, const bool *wanted, uint8_t *marks, Cut *before, Cut *after) {
  const LiteSubgraph *subgraph = scope->subgraph;
  for (int i = subgraph->operator_count; i-- > 0;) {
    const LiteOperator *operation = &subgraph->operators[i];
    bool has_failed = false, is_kept_after = false;
    for (int j = 0; wanted[i] && j < operation->outputs.count; j++) {
      const LiteTensor *result = operation->outputs.items[j];
      const LiteValue *value = lite_slot(scope, result);
      has_failed |= value->has_failed;
      if (!(marks[result - subgraph->tensors] & LEADS_TO_OUTPUT)) continue;
      if (value->is_at_fault) add_to_cut(after, result);
      is_kept_after |= !value->is_at_fault;
    }
    before->ops_kept += wanted[i] && !has_failed;
    after->ops_kept += is_kept_after;
    for (int j = 0; j < operation->inputs.count; j++) {
      const LiteTensor *operand = operation->inputs.items[j];
      if (has_failed) note_if_sound(scope, operand, marks, before);
      if (is_kept_after && operand) marks[operand - subgraph->tensors] |= LEADS_TO_OUTPUT;
    }
  }
}

static bool can_cut_at(const Cut *cut) {
  bool can = cut->count > 0 && cut->count <= LONGEST_CUT && cut->ops_kept > 0;
  for (int i = 0; can && i < cut->count; i++) can = lite_element_type(cut->tensors[i], &(kiln_type){0}) == KILN_OK;
  return can;
}

// Suggests whichever cut keeps more of the model. Converters join the names of fused ops with semicolons, which a
// shell must not see.
kiln_status lite_advise_cut(const LiteScope *scope, LiteTensors outputs, const bool *wanted) {
  Importer *importer = scope->evaluator->importer;
  uint8_t *marks = HEAP_NEW(uint8_t, scope->subgraph->tensor_count);
  if (!marks) return error_status();
  Cut before = {0}, after = {0};
  for (int i = 0; i < outputs.count; i++) {
    marks[outputs.items[i] - scope->subgraph->tensors] |= LEADS_TO_OUTPUT;
    note_if_sound(scope, outputs.items[i], marks, &before);
  }
  find_cuts(scope, wanted, marks, &before, &after);
  free(marks);
  const bool keeps_end = can_cut_at(&after) && (after.ops_kept > before.ops_kept || !can_cut_at(&before));
  const Cut *cut = keeps_end ? &after : &before;
  if (!can_cut_at(cut)) return KILN_OK;
  Writer names = {0};
  for (int i = 0; i < cut->count; i++) write_format(&names, "%s%s", i ? "," : "", cut->tensors[i]->name);
  const char *quote = strpbrk(writer_text(&names), "; ()[]") ? "'" : "";
  importer->advice =
      arena_printf(&importer->arena, "To run the part %s that, cut the graph with --%s %s%s%s",
                   keeps_end ? "after" : "before", keeps_end ? "inputs" : "outputs", quote, writer_text(&names), quote);
  writer_free(&names);
  return importer->advice ? KILN_OK : error_status();
}
