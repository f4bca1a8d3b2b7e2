// Fuzzes the reading and evaluation of a Lambda's bytecode. The first byte has how many items the closure and the
// defaults have, how many arguments there are, and the era, in two bits each; a marshalled code object follows.
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/python_fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size) return 0;
  Python python = fuzz_python(*data >> 6);
  PyValue *x = fuzz_python_input(&python, "x", KILN_FLOAT32, BATCHED_SHAPE(1, 3));
  PyValue *const numbers[] = {py_int(&python, 2), py_float(&python, 0.5), py_int(&python, -1)};
  PyValue *function = py_function_from_bytecode(&python, (Span){data + 1, size - 1},
                                                py_container(&python, PY_TUPLE, numbers, *data >> 2 & 3),
                                                py_container(&python, PY_TUPLE, numbers, *data & 3));
  PyValue *arguments = py_container(&python, PY_TUPLE, (PyValue *[]){x, x, x}, *data >> 4 & 3);
  fuzz_python_finish(&python, py_call(&python, function, arguments, py_new(&python, PY_NONE)));
  return 0;
}
