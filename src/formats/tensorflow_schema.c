// The schemas of TensorFlow's messages.
#include "formats/tensorflow_schema.h"

#define MAP_OF(kind, members)                                                          \
  PROTO_MAP, (const ProtoSchema[]) {                                                   \
    {"key", PROTO_KEY, PROTO_STRING}, {"value", PROTO_VALUE, (kind), (members)}, { 0 } \
  }
#define DATA_TYPE_ROWS(NAME, number) {"DT_" #NAME, (number)}, {"DT_" #NAME "_REF", TF_REFERENCE + (number)},

const ProtoSchema tf_data_type_names[] = {TF_DATA_TYPES(DATA_TYPE_ROWS){0}};

static const ProtoSchema dim[] = {{"size", TF_DIM_SIZE, PROTO_INTEGER}, {0}};

static const ProtoSchema shape[] = {
    {"dim", TF_SHAPE_DIM, PROTO_MESSAGE, dim},
    {"unknown_rank", TF_SHAPE_UNKNOWN_RANK, PROTO_INTEGER},
    {0},
};

static const ProtoSchema tensor[] = {
    {"dtype", TF_TENSOR_DTYPE, PROTO_ENUM, tf_data_type_names},
    {"tensor_shape", TF_TENSOR_SHAPE, PROTO_MESSAGE, shape},
    {"tensor_content", TF_TENSOR_CONTENT, PROTO_BYTES},
    {"float_val", TF_TENSOR_FLOATS, PROTO_FLOAT},
    {"double_val", TF_TENSOR_DOUBLES, PROTO_DOUBLE},
    {"int_val", TF_TENSOR_INTS, PROTO_INTEGER},
    {"string_val", TF_TENSOR_STRINGS, PROTO_BYTES},
    {"int64_val", TF_TENSOR_INT64S, PROTO_INTEGER},
    {"bool_val", TF_TENSOR_BOOLS, PROTO_INTEGER},
    {"half_val", TF_TENSOR_HALVES, PROTO_INTEGER},
    {"uint32_val", TF_TENSOR_UINT32S, PROTO_INTEGER},
    {"uint64_val", TF_TENSOR_UINT64S, PROTO_INTEGER},
    {0},
};

static const ProtoSchema callee[] = {{"name", TF_CALLEE_NAME, PROTO_STRING}, {0}};

static const ProtoSchema attribute_list[] = {
    {"s", TF_ATTR_STRING, PROTO_BYTES},
    {"i", TF_ATTR_INTEGER, PROTO_INTEGER},
    {"f", TF_ATTR_REAL, PROTO_FLOAT},
    {"b", TF_ATTR_BOOL, PROTO_INTEGER},
    {"type", TF_ATTR_TYPE, PROTO_ENUM, tf_data_type_names},
    {"shape", TF_ATTR_SHAPE, PROTO_MESSAGE, shape},
    {"func", TF_LIST_FUNCTION, PROTO_MESSAGE, callee},
    {0},
};

static const ProtoSchema attribute[] = {
    {"list", TF_ATTR_LIST, PROTO_MESSAGE, attribute_list},
    {"s", TF_ATTR_STRING, PROTO_BYTES},
    {"i", TF_ATTR_INTEGER, PROTO_INTEGER},
    {"f", TF_ATTR_REAL, PROTO_FLOAT},
    {"b", TF_ATTR_BOOL, PROTO_INTEGER},
    {"type", TF_ATTR_TYPE, PROTO_ENUM, tf_data_type_names},
    {"shape", TF_ATTR_SHAPE, PROTO_MESSAGE, shape},
    {"tensor", TF_ATTR_TENSOR, PROTO_MESSAGE, tensor},
    {"placeholder", TF_ATTR_PLACEHOLDER, PROTO_STRING},
    {"func", TF_ATTR_FUNCTION, PROTO_MESSAGE, callee},
    {0},
};

const ProtoSchema tf_node_schema[] = {
    {"name", TF_NODE_NAME, PROTO_STRING},
    {"op", TF_NODE_OP, PROTO_STRING},
    {"input", TF_NODE_INPUT, PROTO_STRING},
    {"attr", TF_NODE_ATTRIBUTE, MAP_OF(PROTO_MESSAGE, attribute)},
    {0},
};

static const ProtoSchema argument[] = {{"name", TF_ARGUMENT_NAME, PROTO_STRING}, {0}};

static const ProtoSchema op_definition[] = {
    {"name", TF_OP_NAME, PROTO_STRING},
    {"input_arg", TF_OP_INPUT, PROTO_MESSAGE, argument},
    {"output_arg", TF_OP_OUTPUT, PROTO_MESSAGE, argument},
    {0},
};

static const ProtoSchema function[] = {
    {"signature", TF_FUNCTION_SIGNATURE, PROTO_MESSAGE, op_definition},
    {"node_def", TF_FUNCTION_NODE, PROTO_MESSAGE, tf_node_schema},
    {"ret", TF_FUNCTION_RESULT, MAP_OF(PROTO_STRING, NULL)},
    {0},
};

static const ProtoSchema library[] = {{"function", TF_LIBRARY_FUNCTION, PROTO_MESSAGE, function}, {0}};
static const ProtoSchema versions[] = {{"producer", TF_VERSIONS_PRODUCER, PROTO_INTEGER}, {0}};

const ProtoSchema tf_graph_schema[] = {
    {"node", TF_GRAPH_NODE, PROTO_MESSAGE, tf_node_schema},
    {"library", TF_GRAPH_LIBRARY, PROTO_MESSAGE, library},
    {"versions", TF_GRAPH_VERSIONS, PROTO_MESSAGE, versions},
    {0},
};

static const ProtoSchema port[] = {
    {"name", TF_PORT_NAME, PROTO_STRING},
    {"dtype", TF_PORT_DTYPE, PROTO_ENUM, tf_data_type_names},
    {"tensor_shape", TF_PORT_SHAPE, PROTO_MESSAGE, shape},
    {0},
};

static const ProtoSchema signature[] = {
    {"inputs", TF_SIGNATURE_INPUT, MAP_OF(PROTO_MESSAGE, port)},
    {"outputs", TF_SIGNATURE_OUTPUT, MAP_OF(PROTO_MESSAGE, port)},
    {0},
};

static const ProtoSchema meta_info[] = {
    {"tags", TF_INFO_TAG, PROTO_STRING},
    {"tensorflow_version", TF_INFO_VERSION, PROTO_STRING},
    {0},
};

static const ProtoSchema saver[] = {{"restore_op_name", TF_SAVER_RESTORE_OP, PROTO_STRING}, {0}};

const ProtoSchema tf_meta_graph_schema[] = {
    {"meta_info_def", TF_META_INFO, PROTO_MESSAGE, meta_info},
    {"graph_def", TF_META_GRAPH, PROTO_MESSAGE, tf_graph_schema},
    {"saver_def", TF_META_SAVER, PROTO_MESSAGE, saver},
    {"signature_def", TF_META_SIGNATURE, MAP_OF(PROTO_MESSAGE, signature)},
    {0},
};

const ProtoSchema tf_saved_model_schema[] = {
    {"saved_model_schema_version", TF_SAVED_VERSION, PROTO_INTEGER},
    {"meta_graphs", TF_SAVED_META_GRAPH, PROTO_MESSAGE, tf_meta_graph_schema},
    {0},
};

const ProtoSchema tf_checkpoint_state_schema[] = {{"model_checkpoint_path", TF_CHECKPOINT_PATH, PROTO_STRING}, {0}};
