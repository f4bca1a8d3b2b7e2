// Runs what the Python evaluator built, for comparing it with stored results.
#ifndef KILN_TESTS_SUPPORT_PYTHON_RESULTS_H
#define KILN_TESTS_SUPPORT_PYTHON_RESULTS_H

#include "formats/json.h"
#include "import/python/python.h"

// One leaf of a result.
typedef struct PythonResult {
  kiln_type type;
  Shape shape;
  float *values;
} PythonResult;
typedef LIST(PythonResult) PythonResults;

// A file of tests/python; release with json_free.
Json *python_fixture(const char *name);
// Adds a graph input, and appends its elements, for a batch of two, to `feeds`. With no `feeds` it adds a constant.
PyValue *python_input(Python *python, kiln_type type, Shape shape, const Json *values, const void **feeds);
// Runs the graph on a batch of two, for the leaves of `value`. Their elements live as long as `python`.
// `symbols` is NULL unless sizes are free.
kiln_status python_run(Python *python, const PyValue *value, const void *const *feeds, const SymbolValues *symbols,
                       PythonResults *results);
// The relative error against the numbers of an array, from `first` on.
double python_error(const PythonResult *result, const Json *values, size_t first);

#endif
