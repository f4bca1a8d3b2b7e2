// A node's attributes (attributes.c), and the types, shapes and tensors in them (tensors.c).
// SavedModels leave out attributes that have their default, so each getter takes the op's default.
#ifndef KILN_IMPORT_TENSORFLOW_ATTRIBUTES_H
#define KILN_IMPORT_TENSORFLOW_ATTRIBUTES_H

#include "formats/tensorflow_schema.h"
#include "import/importer.h"
#include "import/tensorflow/graph_def.h"

bool tf_has_attribute(const TfNode *node, const char *name);
// One member of an attribute's value that is a string or a message, such as TF_ATTR_SHAPE; empty when absent.
Span tf_attribute(const TfNode *node, const char *name, uint32_t member);
// The name of the function that an attribute holds.
Span tf_function_name(const TfNode *node, const char *name);
// One string or message of an attribute that is a list. False past its end.
bool tf_list_item(const TfNode *node, const char *name, uint32_t member, int64_t index, Span *item);

int64_t tf_integer(const TfNode *node, const char *name, int64_t otherwise);
double tf_real(const TfNode *node, const char *name, double otherwise);
bool tf_flag(const TfNode *node, const char *name, bool otherwise);
int64_t tf_dtype(const TfNode *node, const char *name, int64_t otherwise);
// An absent list is empty.
kiln_status tf_integers(const TfNode *node, const char *name, int64_t *values, int capacity, int *count);
// A string's place among `choices`, which spaces separate. The first is the default.
kiln_status tf_choice(const TfNode *node, const char *name, const char *choices, int *choice);
// Refuses an attribute that no supported op had when its lowering was written, since it may change the result.
kiln_status tf_check_attributes(const TfNode *node);

// The DataType of one of a node's results, as far as its attributes tell, or 0.
int64_t tf_result_dtype(const TfNode *node, int result);

// Fails for strings and the other types that are not plain numbers.
kiln_status tf_element_type(int64_t dtype, kiln_type *type);
bool tf_is_numeric(int64_t dtype);
DeclaredShape tf_declared_shape(Span shape_proto);
// False when some size is unknown.
bool tf_declared_to_shape(const DeclaredShape *declared, Shape *shape);
// Constants, from little-endian bytes and from a TensorProto.
Node *tf_constant_from_bytes(Graph *graph, int64_t dtype, Shape shape, Span bytes);
Node *tf_constant_from_proto(Graph *graph, Span tensor_proto);
static inline bool tf_is_complex(int64_t dtype) { return dtype == TF_COMPLEX64 || dtype == TF_COMPLEX128; }
// A complex TensorProto, with the real and imaginary parts along a new last axis.
Node *tf_pairs_from_proto(Graph *graph, Span tensor_proto);

#endif
