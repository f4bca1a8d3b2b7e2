// Writes the nodes of a GraphDef.
#ifndef KILN_FORMATS_TENSORFLOW_WRITER_H
#define KILN_FORMATS_TENSORFLOW_WRITER_H

#include "formats/tensorflow_schema.h"

// Write the node's attributes, and then end it with proto_end.
size_t tf_begin_node(Writer *graph_def, const char *name, const char *op, const char *const *inputs, int input_count);

// `member` is TF_ATTR_INTEGER, TF_ATTR_BOOL or TF_ATTR_TYPE.
void tf_write_integer(Writer *node, const char *name, uint32_t member, int64_t value);
void tf_write_real(Writer *node, const char *name, double value);
void tf_write_text(Writer *node, const char *name, Span text);
void tf_write_integers(Writer *node, const char *name, const int64_t *values, int count);
// A size of -1 is free, and a rank of -1 unknown.
void tf_write_shape(Writer *node, const char *name, const int64_t *sizes, int rank);

// The two attributes of a Const node, and a whole one.
void tf_write_value(Writer *node, int64_t dtype, const int64_t *sizes, int rank, Span content);
void tf_write_constant(Writer *graph_def, const char *name, int64_t dtype, const int64_t *sizes, int rank,
                       Span content);

#endif
