// Starting and judging a fuzzed evaluation of Python.
#include "fuzz/support/python_fuzzing.h"

#include "base/limits.h"
#include "fuzz/support/fuzzing.h"

enum { STEPS = 30000 };

Python fuzz_python(unsigned era) {
  const Python python = {graph_create(), NULL, era % (PY_ERA_TENSORFLOW_1_OR_2 + 1),
                         .steps = LIMIT_PYTHON_STEPS - STEPS};
  FUZZ_REQUIRE(python.graph);
  *kiln_internal_error() = (ErrorState){0};
  return python;
}

PyValue *fuzz_python_input(Python *python, const char *name, kiln_type type, Shape shape) {
  return py_tensor(python, graph_add_input(python->graph, name, type, &shape));
}

// As in the importer, a port has the batch only on its first axis, and never its size as a value.
static void add_output(Graph *graph, const PyValue *value) {
  if (value->kind == PY_TENSOR && value->tensor->op != OP_SIZES && value->tensor->shape.batched <= 1)
    FUZZ_REQUIRE(graph_add_output(graph, "result", value->tensor) == KILN_OK);
}

void fuzz_python_finish(Python *python, const PyValue *result) {
  Graph *graph = python->graph;
  if (fuzz_accepted(result ? KILN_OK : error_status())) {
    add_output(graph, result);
    for (size_t i = 0; i < result->count; i++) add_output(graph, result->items[i]);
    FUZZ_REQUIRE(!graph->outputs.count || (graph_tidy(graph) == KILN_OK && graph_verify(graph) == KILN_OK));
  }
  graph_free(graph);
  python_free(python);
}
