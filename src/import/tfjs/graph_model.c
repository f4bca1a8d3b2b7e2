// Makes the GraphDef whole again, for the TensorFlow importer.
#include "import/tfjs/graph_model.h"

#include <stdlib.h>
#include <string.h>

#include "formats/tensorflow_writer.h"
#include "import/tensorflow/attributes.h"
#include "import/tensorflow/model.h"

typedef struct Filler {
  const TfjsWeights *weights;
  Table unused;  // the arrays by name, until a node takes them
  Writer graph_def;
} Filler;

// A constant with no value would pass for zeros. The converter leaves those of small ones in functions where they are.
static kiln_status check_has_value(const Filler *filler, Span node, Span name) {
  Span value = {0};
  proto_map_find(node, TF_NODE_ATTRIBUTE, "value", &value);
  const Span tensor = proto_bytes(value, TF_ATTR_TENSOR);
  const int64_t dtype = proto_integer(tensor, TF_TENSOR_DTYPE);
  const DeclaredShape shape = tf_declared_shape(proto_bytes(tensor, TF_TENSOR_SHAPE));
  bool has_value = dtype == TF_STRING;
  for (int axis = 0; axis < shape.rank && axis < MAX_RANK; axis++) has_value |= shape.dims[axis] == 0;
  ProtoField field;
  for (Reader reader = {tensor}; proto_next(&reader, &field);) has_value |= field.number >= TF_TENSOR_CONTENT;
  if (has_value) return KILN_OK;
  if (table_find(&filler->weights->others, name.data, name.size))
    return fail(KILN_ERROR_UNSUPPORTED, "the weight %.*s is complex, which Kiln does not read", (int)name.size,
                name.data);
  return fail(KILN_ERROR_FORMAT, "the constant %.*s is not among its weights", (int)name.size, name.data);
}

// Of two attributes with one name the later counts, so the value is written after what the node has.
static kiln_status fill_node(Filler *filler, Span node, bool is_in_function) {
  const Span name = proto_bytes(node, TF_NODE_NAME);
  write_bytes(&filler->graph_def, node.data, node.size);
  if (!name.size || !span_equals(proto_bytes(node, TF_NODE_OP), "Const")) return KILN_OK;
  const Hdf5Object *array = table_find(&filler->unused, name.data, name.size);
  if (!array) return is_in_function ? KILN_OK : check_has_value(filler, node, name);
  const kiln_type type = array->type;
  if (type != KILN_FLOAT32 && type != KILN_INT32 && type != KILN_BOOL)
    return fail(KILN_ERROR_FORMAT, "the weight %.200s is of a type that TensorFlow.js does not have", array->path);
  const Span content = {array->elements, (size_t)shape_elements(&array->shape) * type_size(type)};
  tf_write_value(&filler->graph_def,
                 type == KILN_FLOAT32 ? TF_FLOAT
                 : type == KILN_INT32 ? TF_INT32
                                      : TF_BOOL,
                 array->shape.dims, array->shape.rank, content);
  return table_store(&filler->unused, name.data, name.size, NULL);
}

typedef enum Level { IN_GRAPH, IN_LIBRARY, IN_FUNCTION } Level;

// Copies a message, all of whose fields are messages too, and fills in the nodes that lie in it at any depth.
static kiln_status fill(Filler *filler, Span message, Level level) {
  static const uint32_t nodes[] = {[IN_GRAPH] = TF_GRAPH_NODE, [IN_FUNCTION] = TF_FUNCTION_NODE};
  static const uint32_t inner[] = {
      [IN_GRAPH] = TF_GRAPH_LIBRARY, [IN_LIBRARY] = TF_LIBRARY_FUNCTION, [IN_FUNCTION] = 0};
  ProtoField field;
  for (Reader reader = {message}; proto_next(&reader, &field);) {
    const size_t begun = proto_begin(&filler->graph_def, field.number);
    if (field.number == nodes[level])
      TRY(fill_node(filler, field.bytes, level == IN_FUNCTION));
    else if (field.number == inner[level])
      TRY(fill(filler, field.bytes, level + 1));
    else
      write_bytes(&filler->graph_def, field.bytes.data, field.bytes.size);
    proto_end(&filler->graph_def, begun);
  }
  return writer_status(&filler->graph_def);
}

static kiln_status write_graph_def(Filler *filler, const Json *topology) {
  for (size_t i = 0; i < filler->weights->arrays.count; i++)
    TRY(table_set(&filler->unused, filler->weights->arrays.items[i].path, &filler->weights->arrays.items[i]));
  Writer bare = {0};
  kiln_status status = proto_from_json((Json *)topology, tf_graph_schema, &bare);
  if (status == KILN_OK) status = fill(filler, writer_span(&bare), IN_GRAPH);
  writer_free(&bare);
  return status == KILN_OK ? proto_check(writer_span(&filler->graph_def), tf_graph_schema) : status;
}

static int compare_names(const void *a, const void *b) {
  return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

// The signature is a map, in no order, while the names Identity, Identity_1 and so on have the model's. Old files have
// no signature, and then the list is empty.
static const char **list_outputs(Arena *arena, const Json *root) {
  const Json *signature =
      json_get(json_has(root, "signature") ? root : json_get(root, "userDefinedMetadata"), "signature");
  const Json *outputs = json_get(signature, "outputs");
  size_t count = 0;
  for (JsonMember output = json_first(outputs); output.key; output = json_next(output)) count++;
  const char **names = ARENA_NEW(arena, const char *, count + 1), **next = names;
  for (JsonMember output = json_first(outputs); names && output.key; output = json_next(output)) {
    const char *name = json_text(json_get(output.value, "name"));
    if (!name) name = output.key;
    const size_t length = strlen(name);
    if (!(*next++ = arena_copy(arena, name, length > 2 && strcmp(name + length - 2, ":0") == 0 ? length - 2 : length)))
      return NULL;
  }
  if (names) qsort(names, count, sizeof *names, compare_names);
  return names;
}

kiln_status tfjs_import_graph(Importer *importer, const Json *root, TfjsWeights *weights) {
  Filler filler = {weights};
  const char **outputs = list_outputs(&importer->arena, root);
  kiln_status status = outputs ? write_graph_def(&filler, json_get(root, "modelTopology")) : error_status();
  table_free(&filler.unused);
  arena_free(&weights->arena);
  if (status == KILN_OK)
    status = tf_import_model(importer, &(TfModel){.graph = writer_span(&filler.graph_def), .outputs = outputs});
  writer_free(&filler.graph_def);
  return status;
}
