// What the targets for Python's bytecode and formulas share.
#ifndef KILN_TESTS_FUZZ_SUPPORT_PYTHON_FUZZING_H
#define KILN_TESTS_FUZZ_SUPPORT_PYTHON_FUZZING_H

#include "import/python/python.h"

// An evaluation with few steps left, so that an endless loop soon ends. The era is taken modulo their number.
Python fuzz_python(unsigned era);
// A graph input whose first axis is the batch.
PyValue *fuzz_python_input(Python *python, const char *name, kiln_type type, Shape shape);
// Judges the result, which may be NULL, and the graph that led to it, and frees the evaluation.
void fuzz_python_finish(Python *python, const PyValue *result);

#endif
