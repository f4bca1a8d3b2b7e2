// The element-wise functions as data.
#include "graph/functions.h"

#include <string.h>

static const FunctionInfo functions[] = {
#define TEXT(formula) #formula
#define ROW(NAME, name, operands, gives_bool, real, integer) {#name, operands, gives_bool, TEXT(real), TEXT(integer)},
    MAP_FUNCTIONS(ROW)};

const FunctionInfo *function_info(MapFunction function) { return &functions[function]; }

bool function_takes_integers(MapFunction function) {
  return strcmp(functions[function].integer_formula, "REAL_ONLY") != 0;
}
