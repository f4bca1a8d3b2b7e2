// TensorFlow's protobuf messages: the numbers of the fields that Kiln reads, and their schemas.
#ifndef KILN_FORMATS_TENSORFLOW_SCHEMA_H
#define KILN_FORMATS_TENSORFLOW_SCHEMA_H

#include "formats/protobuf.h"

// clang-format off
enum { TF_SAVED_VERSION = 1, TF_SAVED_META_GRAPH = 2 };
enum { TF_META_INFO = 1, TF_META_GRAPH = 2, TF_META_SAVER = 3, TF_META_SIGNATURE = 5, TF_META_OBJECT_GRAPH = 7 };
enum { TF_OBJECT_GRAPH_NODE = 1, TF_OBJECT_GRAPH_TRACE = 2 };
enum { TF_OBJECT_CHILD = 1, TF_OBJECT_USER = 4, TF_OBJECT_FUNCTION = 6, TF_OBJECT_VARIABLE = 7, TF_OBJECT_CONSTANT = 9 };
enum { TF_CHILD_ID = 1, TF_CHILD_NAME = 2 };
enum { TF_SAVED_FUNCTION_TRACE = 1, TF_SAVED_FUNCTION_SPEC = 2 };
enum { TF_INFO_TAG = 4, TF_INFO_VERSION = 5 };
enum { TF_SAVER_RESTORE_OP = 3 };
enum { TF_SIGNATURE_INPUT = 1, TF_SIGNATURE_OUTPUT = 2 };
enum { TF_PORT_NAME = 1, TF_PORT_DTYPE = 2, TF_PORT_SHAPE = 3 };
enum { TF_GRAPH_NODE = 1, TF_GRAPH_LIBRARY = 2, TF_GRAPH_VERSIONS = 4 };
enum { TF_VERSIONS_PRODUCER = 1 };
enum { TF_LIBRARY_FUNCTION = 1 };
enum { TF_FUNCTION_SIGNATURE = 1, TF_FUNCTION_NODE = 3, TF_FUNCTION_RESULT = 4 };
enum { TF_OP_NAME = 1, TF_OP_INPUT = 2, TF_OP_OUTPUT = 3 };
enum { TF_ARGUMENT_NAME = 1 };
enum { TF_NODE_NAME = 1, TF_NODE_OP = 2, TF_NODE_INPUT = 3, TF_NODE_ATTRIBUTE = 5 };
// An attribute's value and its list number their members alike, except for functions.
enum { TF_ATTR_LIST = 1, TF_ATTR_STRING, TF_ATTR_INTEGER, TF_ATTR_REAL, TF_ATTR_BOOL, TF_ATTR_TYPE, TF_ATTR_SHAPE,
       TF_ATTR_TENSOR, TF_ATTR_PLACEHOLDER, TF_ATTR_FUNCTION, TF_LIST_FUNCTION = 9 };
enum { TF_CALLEE_NAME = 1 };
enum { TF_SHAPE_DIM = 2, TF_SHAPE_UNKNOWN_RANK = 3, TF_DIM_SIZE = 1 };
enum { TF_TENSOR_DTYPE = 1, TF_TENSOR_SHAPE = 2, TF_TENSOR_CONTENT = 4, TF_TENSOR_FLOATS, TF_TENSOR_DOUBLES,
       TF_TENSOR_INTS, TF_TENSOR_STRINGS, TF_TENSOR_COMPLEX64S, TF_TENSOR_INT64S, TF_TENSOR_BOOLS,
       TF_TENSOR_COMPLEX128S, TF_TENSOR_HALVES, TF_TENSOR_UINT32S = 16, TF_TENSOR_UINT64S };
enum { TF_CHECKPOINT_PATH = 1 };

// X(name, number). A variable's reference type is its value's type plus TF_REFERENCE.
#define TF_DATA_TYPES(X)                                                                                               \
  X(FLOAT, 1) X(DOUBLE, 2) X(INT32, 3) X(UINT8, 4) X(INT16, 5) X(INT8, 6) X(STRING, 7) X(COMPLEX64, 8) X(INT64, 9)     \
  X(BOOL, 10) X(QINT8, 11) X(QUINT8, 12) X(QINT32, 13) X(BFLOAT16, 14) X(QINT16, 15) X(QUINT16, 16) X(UINT16, 17)      \
  X(COMPLEX128, 18) X(HALF, 19) X(RESOURCE, 20) X(VARIANT, 21) X(UINT32, 22) X(UINT64, 23)
#define TF_ENUMERATOR(NAME, number) TF_##NAME = (number),
enum { TF_DATA_TYPES(TF_ENUMERATOR) TF_REFERENCE = 100 };
#undef TF_ENUMERATOR
// clang-format on

extern const ProtoSchema tf_saved_model_schema[], tf_meta_graph_schema[], tf_graph_schema[], tf_node_schema[];
extern const ProtoSchema tf_checkpoint_state_schema[];  // of the text file named "checkpoint"
extern const ProtoSchema tf_data_type_names[];

#endif
