// Fuzzes formulas, and through them the library's functions. The variables are those of tests/python/library_cases.txt.
#include <stdlib.h>

#include "fuzz/support/fuzzing.h"
#include "fuzz/support/mutation.h"
#include "fuzz/support/python_fuzzing.h"
#include "import/python/formula/formula.h"

static PyValue *variables_of(Python *python) {
  const struct {
    const char *letters;
    kiln_type type;
    Shape shape;
  } groups[] = {{"xypf", KILN_FLOAT32, BATCHED_SHAPE(1, 3, 4)},
                {"ij", KILN_INT32, BATCHED_SHAPE(1, 3)},
                {"u", KILN_UINT8, BATCHED_SHAPE(1, 4)},
                {"m", KILN_FLOAT32, BATCHED_SHAPE(1, 4, 5, 3)},
                {"v", KILN_FLOAT32, SHAPE(4)},
                {"w", KILN_FLOAT32, SHAPE(4, 2)},
                {"k", KILN_FLOAT32, SHAPE(2, 2, 3, 2)}};
  PyValue *variables = py_new(python, PY_DICT);
  for (size_t i = 0; i < COUNT_OF(groups); i++) {
    for (const char *letter = groups[i].letters; *letter; letter++) {
      const char name[] = {*letter, 0};
      PyValue *value = groups[i].shape.batched
                           ? fuzz_python_input(python, name, groups[i].type, groups[i].shape)
                           : py_tensor(python, op_full(python->graph, groups[i].type, groups[i].shape, 2));
      variables = py_store(python, variables, py_string(python, name), value);
    }
  }
  return variables;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Python python = fuzz_python((unsigned)size);
  const char *formula = arena_copy(&python.arena, data, size);
  fuzz_python_finish(&python, py_evaluate(&python, formula, variables_of(&python)));
  return 0;
}

// Half of the mutations put an odd value in the place of a number or a variable.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  // clang-format off
  static const char *const values[] = {
      "0", "1", "2", "3", "-1", "-2", "-5", "9", "2147483647", "-2147483648", "(1<<32)", "(1<<62)", "(-1<<63)", "0.5",
      "1e300", "np.nan", "np.inf", "None", "True", "...", "()", "[]", "[0]", "[1,1]", "[-1,-1]", "[[1,2]]", "[1]*9", "{}",
      "'same'", "''", "x", "i", "u", "m", "v", "w", "k", "x[:,:0]", "m[:,:0]", "m[...,:0]", "k[:0]", "v[:0]", "v[0]",
      "x[0]", "x.T", "(x>0)", "x.shape[0]", "x.shape", "tf.shape(x)", "m[None,None,None,None]", "abs"};
  // clang-format on
  Random random = {seed};
  char *text = seed % 2 ? strndup((const char *)data, size) : NULL;
  size_t start = 0, end = 0, seen = 0;
  for (FormulaToken token = formula_token(text ? text : ""); token.kind != TOKEN_END;
       token = formula_token(token.start + token.length)) {
    const bool is_value = token.kind == TOKEN_NUMBER || token.kind == TOKEN_STRING ||
                          (token.kind == TOKEN_NAME && token.length == 1 && *token.start != 'K');
    if (!is_value || random_below(&random, ++seen)) continue;
    start = (size_t)(token.start - text);
    end = start + token.length;
  }
  free(text);
  if (!seen) return LLVMFuzzerMutate(data, size, capacity);
  const char *value = values[random_below(&random, COUNT_OF(values))];
  return fuzz_splice(data, size, capacity, start, end, (Span){(const uint8_t *)value, strlen(value)});
}
