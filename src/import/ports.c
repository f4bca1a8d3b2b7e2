// Outputs and recurrent state, and the last look at a graph's ports.
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "import/assignments.h"
#include "import/import.h"

kiln_status import_output(Importer *importer, const char *name, Node *node, kiln_type declared_type) {
  Graph *graph = importer->graph;
  if (!node) return error_status();
  const bool holds_batch_size = node_holds_batch_size(graph->sizes, node);
  if (holds_batch_size || node->shape.batched > 1) {
    (void)fail_needs_fixed_batch(holds_batch_size ? "a result that holds the batch's size"
                                                  : "a batch on another axis than the first");
    return error_context("output %s", name);
  }
  TRY(graph_add_output(graph, name, node));
  graph->outputs.items[graph->outputs.count - 1].declared_type = declared_type;
  return KILN_OK;
}

Node *import_typed_state(Importer *importer, const char *name, kiln_type type, Shape shape) {
  if (shape.batched) {
    (void)fail_needs_fixed_batch("recurrent state");
    return NULL;
  }
  Node *state = graph_add_input(importer->graph, name, type, &shape);
  if (!state) return NULL;
  // The port waits here until the model's own inputs have all been listed.
  const Port port = importer->graph->inputs.items[--importer->graph->inputs.count];
  return LIST_PUSH(&importer->states, (StateRecord){port.name, state, state}) == KILN_OK ? state : NULL;
}

static Node *has_run_before(Importer *importer) {
  if (!importer->has_run) {
    Node *flag = import_state(importer, "has_run", SCALAR_SHAPE);
    TRY_OR_NULL(import_next_state(importer, flag, op_real(importer->graph, 1)));
    importer->has_run = op_cast(importer->graph, flag, KILN_BOOL);
  }
  return importer->has_run;
}

Node *import_state_from(Importer *importer, const char *name, Node *initial, Node **state) {
  double value;
  *state = import_typed_state(importer, name, initial->type, initial->shape);
  if (!*state || (is_uniform(initial, &value) && value == 0)) return *state;
  return op_select(importer->graph, has_run_before(importer), *state, initial);
}

kiln_status import_next_state(Importer *importer, Node *state, Node *next) {
  if (!state || !next) return error_status();
  if (next->shape.batched) return fail_needs_fixed_batch("recurrent state");
  if (!shape_equal(&state->shape, &next->shape) || next->type != state->type)
    return fail(KILN_ERROR_SHAPE, "the state is %s, but its next value is %s",
                shape_text_in(importer->graph->sizes, &state->shape).text,
                shape_text_in(importer->graph->sizes, &next->shape).text);
  for (size_t i = importer->states.count; i-- > 0;) {
    if (importer->states.items[i].state != state) continue;
    importer->states.items[i].next = next;
    return KILN_OK;
  }
  return fail(KILN_ERROR_INTERNAL, "a next value was given for something that is not state");
}

static kiln_status check_distinct(const PortList *ports, const char *side) {
  Table seen = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < ports->count && status == KILN_OK; i++) {
    const char *name = ports->items[i].name;
    status = table_get(&seen, name) ? fail(KILN_ERROR_FORMAT, "two %ss are named %s", side, name)
                                    : table_set(&seen, name, &ports->items[i]);
  }
  table_free(&seen);
  return status;
}

// A mistyped name must not pass for a choice that took effect.
static kiln_status check_names(Importer *importer, const char *const *list, const char *what) {
  for (; list && *list; list++) {
    const Assignment assignment = assignment_split(*list);
    bool known = !assignment.name.size;
    for (size_t i = 0; i < importer->placeholders.count && !known; i++)
      known = assignment_is_for(assignment, importer->placeholders.items[i]);
    if (known) continue;
    const char *name = arena_copy(&importer->arena, assignment.name.data, assignment.name.size);
    if (!name) return error_status();
    return import_unknown_name(what, name, importer->placeholders.items, importer->placeholders.count);
  }
  return KILN_OK;
}

static kiln_status check_choices(Importer *importer) {
  const kiln_build_options *options = importer->options;
  const PortList *inputs = &importer->graph->inputs;
  TRY(check_names(importer, options->shapes, "input"));
  TRY(check_names(importer, options->sample_shapes, "input"));
  TRY(check_names(importer, options->constants, "placeholder that the outputs need"));
  const char *unnamed = assignments_find(options->shapes, "", true);
  if (!unnamed) return KILN_OK;
  if (inputs->count > 1)
    return fail(KILN_ERROR_ARGUMENT, "the model has %zu inputs, so --shape needs a name, as in %s=%s", inputs->count,
                inputs->items[0].name, unnamed);
  if (inputs->count == 0) return fail(KILN_ERROR_ARGUMENT, "--shape %s has no input to apply to", unnamed);
  return KILN_OK;
}

kiln_status import_finish_ports(Importer *importer) {
  Graph *graph = importer->graph;
  if (!graph->outputs.count) return fail(KILN_ERROR_FORMAT, "the model has no outputs; name them with --outputs");
  TRY(check_choices(importer));
  TRY(check_distinct(&graph->inputs, "input"));
  TRY(check_distinct(&graph->outputs, "output"));
  if (importer->states.count && graph_has_free_batch(graph)) return fail_needs_fixed_batch("recurrent state");
  for (size_t i = 0; i < importer->states.count; i++) {
    const StateRecord *record = &importer->states.items[i];
    TRY(LIST_PUSH(&graph->inputs, (Port){record->name, record->state, record->state->type}));
    TRY(LIST_PUSH(&graph->outputs, (Port){record->name, record->next, record->next->type}));
    graph->state_count++;
  }
  return KILN_OK;
}
