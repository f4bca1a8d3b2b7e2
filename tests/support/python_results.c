// Runs the Python evaluator's graphs on the reference.
#include "support/python_results.h"

#include <stdio.h>

#include "backends/reference/interpreter.h"
#include "base/file.h"
#include "base/types.h"
#include "graph/bind.h"
#include "graph/bodies.h"
#include "support/testing.h"
#include "support/trace.h"

Json *python_fixture(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, SOURCE_FOLDER "/tests/python/%s", name);
  Span text;
  Json *root;
  assert_ok(file_read(path, &text));
  assert_ok(json_parse(text, &root));
  file_release(&text);
  return root;
}

static void read_numbers(const Json *values, size_t first, size_t count, kiln_type type, void *elements) {
  for (size_t i = 0; i < count; i++) {
    double value;
    if (!json_to_real(json_at(values, first + i), &value)) fail_msg("there is no number %zu", first + i);
    elements_from_doubles(type, &value, 1, (char *)elements + i * type_size(type));
  }
}

PyValue *python_input(Python *python, kiln_type type, Shape shape, const Json *values, const void **feeds) {
  void *elements = arena_array(&python->arena, json_count(values), type_size(type));
  read_numbers(values, 0, json_count(values), type, elements);
  if (!feeds) return py_tensor(python, op_constant(python->graph, type, shape, elements));
  const size_t index = python->graph->inputs.count;
  feeds[index] = elements;
  return py_tensor(python, graph_add_input(python->graph, arena_printf(&python->arena, "in%zu", index), type, &shape));
}

static kiln_status add_outputs(Python *python, const PyValue *value) {
  if (!value) return error_status();
  if (py_is_sequence(value)) {
    for (size_t i = 0; i < value->count; i++) TRY(add_outputs(python, value->items[i]));
    return KILN_OK;
  }
  Node *node = py_to_node(python, value);
  if (node && (node_holds_batch_size(python->graph->sizes, node) || node->shape.batched > 1))
    return fail_needs_fixed_batch("this output");
  return graph_add_output(python->graph, arena_printf(&python->arena, "out%zu", python->graph->outputs.count), node);
}

kiln_status python_run(Python *python, const PyValue *value, const void *const *feeds, const SymbolValues *symbols,
                       PythonResults *results) {
  TRY(add_outputs(python, value));
  TRY(graph_tidy(python->graph));
  TRY(graph_verify(python->graph));
  Graph *graph = symbols ? graph_at_sizes(python->graph, symbols, 2) : graph_copy(python->graph, 2);
  if (!graph) return error_status();
  if (graph_has_cuts(graph)) graph_free(graph), graph = graph_copy(python->graph, 2);
  kiln_buffer *inputs = ARENA_NEW(&python->arena, kiln_buffer, graph->inputs.count);
  kiln_buffer *outputs = ARENA_NEW(&python->arena, kiln_buffer, graph->outputs.count);
  for (size_t i = 0; i < graph->inputs.count; i++) inputs[i].data = (void *)feeds[i];
  assert_ok(interpreter_run(&(Interpreter){graph, symbols ? symbols : &(SymbolValues){{1}}}, inputs, outputs,
                            &python->arena));
  for (const kiln_buffer *output = outputs; output < outputs + graph->outputs.count; output++) {
    PythonResult result = {output->type, {output->shape.rank}};
    memcpy(result.shape.dims, output->shape.dims, sizeof result.shape.dims);
    float *values = ARENA_NEW(&python->arena, float, shape_elements(&result.shape));
    elements_convert(output->type, output->data, KILN_FLOAT32, values, (size_t)shape_elements(&result.shape));
    result.values = values;
    assert_ok(LIST_PUSH(results, result));
  }
  graph_free(graph);
  return KILN_OK;
}

double python_error(const PythonResult *result, const Json *values, size_t first) {
  const size_t count = (size_t)shape_elements(&result->shape);
  float *wanted = HEAP_NEW(float, count + 1);
  read_numbers(values, first, count, KILN_FLOAT32, wanted);
  const double error = floats_error(result->values, wanted, count);
  free(wanted);
  return error;
}
