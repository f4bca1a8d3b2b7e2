// The fields of ONNX's messages that Kiln reads, so that damage to any of them is found before they are used.
#include "formats/onnx_schema.h"

OnnxType onnx_type_number(kiln_type type) {
  static const OnnxType numbers[] = {
      [KILN_FLOAT32] = ONNX_FLOAT,  [KILN_UINT8] = ONNX_UINT8,   [KILN_INT8] = ONNX_INT8,
      [KILN_UINT16] = ONNX_UINT16,  [KILN_INT16] = ONNX_INT16,   [KILN_INT32] = ONNX_INT32,
      [KILN_INT64] = ONNX_INT64,    [KILN_BOOL] = ONNX_BOOL,     [KILN_FLOAT16] = ONNX_FLOAT16,
      [KILN_FLOAT64] = ONNX_DOUBLE, [KILN_UINT32] = ONNX_UINT32, [KILN_UINT64] = ONNX_UINT64};
  return numbers[type];
}

static const ProtoSchema entry[] = {{"key", PROTO_KEY, PROTO_STRING}, {"value", PROTO_VALUE, PROTO_STRING}, {0}};
static const ProtoSchema tensor[] = {{"dims", ONNX_TENSOR_DIM, PROTO_INTEGER},
                                     {"data_type", ONNX_TENSOR_TYPE, PROTO_INTEGER},
                                     {"float_data", ONNX_TENSOR_FLOATS, PROTO_FLOAT},
                                     {"int32_data", ONNX_TENSOR_INT32S, PROTO_INTEGER},
                                     {"int64_data", ONNX_TENSOR_INT64S, PROTO_INTEGER},
                                     {"name", ONNX_TENSOR_NAME, PROTO_STRING},
                                     {"raw_data", ONNX_TENSOR_DATA, PROTO_BYTES},
                                     {"double_data", ONNX_TENSOR_DOUBLES, PROTO_DOUBLE},
                                     {"uint64_data", ONNX_TENSOR_UINT64S, PROTO_INTEGER},
                                     {"external_data", ONNX_TENSOR_EXTERNAL, PROTO_MAP, entry},
                                     {"data_location", ONNX_TENSOR_IS_EXTERNAL, PROTO_INTEGER},
                                     {0}};
static const ProtoSchema sparse_tensor[] = {{"values", ONNX_SPARSE_VALUES, PROTO_MESSAGE, tensor},
                                            {"indices", ONNX_SPARSE_INDICES, PROTO_MESSAGE, tensor},
                                            {"dims", ONNX_SPARSE_DIM, PROTO_INTEGER},
                                            {0}};

static const ProtoSchema dim[] = {
    {"dim_value", ONNX_DIM_SIZE, PROTO_INTEGER}, {"dim_param", ONNX_DIM_NAME, PROTO_STRING}, {0}};
static const ProtoSchema shape[] = {{"dim", ONNX_SHAPE_DIM, PROTO_MESSAGE, dim}, {0}};
static const ProtoSchema tensor_type[] = {
    {"elem_type", ONNX_TYPE_ELEMENT, PROTO_INTEGER}, {"shape", ONNX_TYPE_SHAPE, PROTO_MESSAGE, shape}, {0}};
static const ProtoSchema type[] = {{"tensor_type", ONNX_TYPE_TENSOR, PROTO_MESSAGE, tensor_type}, {0}};
static const ProtoSchema value_info[] = {
    {"name", ONNX_VALUE_NAME, PROTO_STRING}, {"type", ONNX_VALUE_TYPE, PROTO_MESSAGE, type}, {0}};

static const ProtoSchema graph[7];  // which an attribute may hold
static const ProtoSchema attribute[] = {{"name", ONNX_ATTRIBUTE_NAME, PROTO_STRING},
                                        {"f", ONNX_KIND_REAL + 1, PROTO_FLOAT},
                                        {"i", ONNX_KIND_INTEGER + 1, PROTO_INTEGER},
                                        {"s", ONNX_KIND_TEXT + 1, PROTO_BYTES},
                                        {"t", ONNX_KIND_TENSOR + 1, PROTO_MESSAGE, tensor},
                                        {"g", ONNX_KIND_GRAPH + 1, PROTO_MESSAGE, graph},
                                        {"floats", ONNX_KIND_REALS + 1, PROTO_FLOAT},
                                        {"ints", ONNX_KIND_INTEGERS + 1, PROTO_INTEGER},
                                        {"strings", ONNX_KIND_TEXTS + 1, PROTO_BYTES},
                                        {"type", ONNX_ATTRIBUTE_KIND, PROTO_INTEGER},
                                        {"ref_attr_name", ONNX_ATTRIBUTE_REFERENCE, PROTO_STRING},
                                        {"sparse_tensor", ONNX_ATTRIBUTE_SPARSE, PROTO_MESSAGE, sparse_tensor},
                                        {0}};
static const ProtoSchema node[] = {{"input", ONNX_NODE_INPUT, PROTO_STRING},
                                   {"output", ONNX_NODE_OUTPUT, PROTO_STRING},
                                   {"name", ONNX_NODE_NAME, PROTO_STRING},
                                   {"op_type", ONNX_NODE_OP, PROTO_STRING},
                                   {"attribute", ONNX_NODE_ATTRIBUTE, PROTO_MESSAGE, attribute},
                                   {"domain", ONNX_NODE_DOMAIN, PROTO_STRING},
                                   {"overload", ONNX_NODE_OVERLOAD, PROTO_STRING},
                                   {0}};
static const ProtoSchema graph[7] = {
    {"node", ONNX_GRAPH_NODE, PROTO_MESSAGE, node},
    {"initializer", ONNX_GRAPH_INITIALIZER, PROTO_MESSAGE, tensor},
    {"input", ONNX_GRAPH_INPUT, PROTO_MESSAGE, value_info},
    {"output", ONNX_GRAPH_OUTPUT, PROTO_MESSAGE, value_info},
    {"value_info", ONNX_GRAPH_VALUE_INFO, PROTO_MESSAGE, value_info},
    {"sparse_initializer", ONNX_GRAPH_SPARSE_INITIALIZER, PROTO_MESSAGE, sparse_tensor},
    {0}};

static const ProtoSchema opset[] = {
    {"domain", ONNX_OPSET_DOMAIN, PROTO_STRING}, {"version", ONNX_OPSET_VERSION, PROTO_INTEGER}, {0}};
static const ProtoSchema function[] = {{"name", ONNX_FUNCTION_NAME, PROTO_STRING},
                                       {"input", ONNX_FUNCTION_INPUT, PROTO_STRING},
                                       {"output", ONNX_FUNCTION_OUTPUT, PROTO_STRING},
                                       {"node", ONNX_FUNCTION_NODE, PROTO_MESSAGE, node},
                                       {"opset_import", ONNX_FUNCTION_OPSET, PROTO_MESSAGE, opset},
                                       {"domain", ONNX_FUNCTION_DOMAIN, PROTO_STRING},
                                       {"attribute_proto", ONNX_FUNCTION_DEFAULT, PROTO_MESSAGE, attribute},
                                       {"overload", ONNX_FUNCTION_OVERLOAD, PROTO_STRING},
                                       {0}};

const ProtoSchema onnx_model_schema[] = {{"ir_version", ONNX_MODEL_IR_VERSION, PROTO_INTEGER},
                                         {"producer_name", ONNX_MODEL_PRODUCER, PROTO_STRING},
                                         {"graph", ONNX_MODEL_GRAPH, PROTO_MESSAGE, graph},
                                         {"opset_import", ONNX_MODEL_OPSET, PROTO_MESSAGE, opset},
                                         {"functions", ONNX_MODEL_FUNCTION, PROTO_MESSAGE, function},
                                         {0}};
