// A node's attributes, and the settings that newer opsets pass as inputs.
//
// Reading an attribute cannot fail. One that is of the wrong kind, or required and missing, gives the default or zero,
// and is noted in the call, which then fails whatever its lowering gives.
#ifndef KILN_IMPORT_ONNX_ATTRIBUTES_H
#define KILN_IMPORT_ONNX_ATTRIBUTES_H

#include "import/onnx/op_table.h"

const OnnxAttribute *onnx_find_attribute(OnnxAttributes attributes, const char *name);
bool attr_exists(const OnnxCall *call, const char *name);

// Integers stop at -2^30 and at the end of int32, as those of known_integers do.
int64_t attr_int(OnnxCall *call, const char *name, int64_t otherwise);
int64_t attr_required_int(OnnxCall *call, const char *name);
double attr_real(OnnxCall *call, const char *name, double otherwise);
const char *attr_text(OnnxCall *call, const char *name, const char *otherwise);
// Finds a text among `choices`, which ends with NULL and starts with the default. Any other is refused.
kiln_status attr_choice(OnnxCall *call, const char *name, const char *const *choices, int *choice);
// A required one. It gives NULL with the error recorded.
const OnnxGraph *attr_graph(OnnxCall *call, const char *name);

// These give the length of a list, or 0 for one that is absent.
int attr_ints(OnnxCall *call, const char *name, int64_t *values, int capacity);
int attr_reals(OnnxCall *call, const char *name, double *values, int capacity);
int attr_texts(OnnxCall *call, const char *name, Span *values, int capacity);
// Exactly `count` integers, or that many times `otherwise`.
void attr_int_list(OnnxCall *call, const char *name, int count, int64_t otherwise, int64_t *values);

// A number, a list of numbers or a tensor, as a constant of its own type. It is absent if the attribute is.
kiln_status attr_value(OnnxCall *call, const char *name, OnnxValue *value);
// That input, or else the attribute that stood for it in older opsets, or else NULL.
kiln_status onnx_setting(OnnxCall *call, int input, const char *name, Node **setting);

#endif
