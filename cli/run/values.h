// Prints all the values of a sample, in blocks that several threads turn into text.
#ifndef KILN_CLI_RUN_VALUES_H
#define KILN_CLI_RUN_VALUES_H

#include "memory.h"
#include "run/view.h"

// As nested JSON arrays. The view has an axis at least, and is not empty.
void print_json_values(const View *view, int32_t threads);

// A CSV row is the prefix, the value's index, its label and the value. The prefix and the labels are escaped already,
// and the labels, if there are any, repeat.
void print_csv_values(const View *view, const char *prefix, const Words *labels, int32_t threads);

#endif
