// Reads the graphs and functions of an ONNX file, and resolves their names.
#include "import/onnx/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

// One graph or function while it is read.
typedef struct Reading {
  OnnxModel *model;
  OnnxGraph *graph;
  Table *names;
  struct Reading *outer;      // the graph whose node holds this one
  const OnnxNode *node;       // that is being read
  LIST(OnnxName *) captures;  // of that node, so far
} Reading;

static void *new_items(OnnxModel *model, size_t count, size_t size) {
  model->items += count;
  if (model->items <= LIMIT_ONNX_ITEMS) return arena_array(&model->arena, count, size);
  return fail_null(KILN_ERROR_LIMIT, "its nodes, attributes and tensors are over the limit of %d", LIMIT_ONNX_ITEMS);
}

static const char *text_of(OnnxModel *model, Span text) {
  return text.size ? arena_copy(&model->arena, text.data, text.size) : "";
}

static bool is_standard_domain(Span domain) { return !domain.size || span_equals(domain, "ai.onnx"); }

static const char *kind_of(OnnxModel *model, Span domain, Span op) {
  const char *name = text_of(model, op), *prefix = is_standard_domain(domain) ? "" : text_of(model, domain);
  if (!name || !prefix) return NULL;
  return *prefix ? arena_printf(&model->arena, "%s.%s", prefix, name) : name;
}

// ---- Names

static OnnxName *find_own(const Reading *reading, Span text) {
  return text.size ? table_find(reading->names, text.data, text.size) : NULL;
}

static OnnxName *define(Reading *reading, Span text) {
  OnnxModel *model = reading->model;
  if (!text.size) return fail_null(KILN_ERROR_FORMAT, "an input or an initializer has no name");
  const OnnxName *earlier = find_own(reading, text);
  if (earlier) return fail_null(KILN_ERROR_FORMAT, "two tensors are named %s", earlier->text);
  OnnxName *name = new_items(model, 1, sizeof *name);
  if (!name) return NULL;
  *name = (OnnxName){text_of(model, text), reading->graph, reading->graph->name_count++};
  if (!name->text || table_store(reading->names, text.data, text.size, name) != KILN_OK) return NULL;
  return reading->graph != &model->graph || LIST_PUSH(&model->texts, name->text) == KILN_OK ? name : NULL;
}

// A name from an outer graph becomes a capture of the node there that holds this graph.
static OnnxName *resolve(Reading *reading, Span text) {
  for (Reading *owner = reading; owner; owner = owner->outer) {
    OnnxName *name = find_own(owner, text);
    if (!name) continue;
    if (owner == reading || name->captor == owner->node) return name;
    name->captor = owner->node;
    return LIST_PUSH(&owner->captures, name) == KILN_OK ? name : NULL;
  }
  const char *missing = text_of(reading->model, text);
  return missing ? fail_null(KILN_ERROR_FORMAT, "the tensor %s is read, but nothing makes it", missing) : NULL;
}

// A repeated field of texts, of which an empty one is an optional input or output that is left out.
static kiln_status read_names(Reading *reading, Span message, uint32_t field, OnnxName *(*find)(Reading *, Span),
                              OnnxNames *names) {
  if (!(names->items = new_items(reading->model, proto_count(message, field), sizeof(OnnxName *))))
    return error_status();
  Reader reader = {message};
  for (Span text; proto_next_bytes(&reader, field, &text); names->count++)
    if (text.size && !(names->items[names->count] = find(reading, text))) return error_status();
  return KILN_OK;
}

// The same for a field of ValueInfoProto.
static kiln_status read_ports(Reading *reading, Span message, uint32_t field, OnnxName *(*find)(Reading *, Span),
                              OnnxNames *names) {
  if (!(names->items = new_items(reading->model, proto_count(message, field), sizeof(OnnxName *))))
    return error_status();
  Reader reader = {message};
  for (Span info; proto_next_bytes(&reader, field, &info);) {
    OnnxName *name = names->items[names->count++] = find(reading, proto_bytes(info, ONNX_VALUE_NAME));
    if (!name) return error_status();
    if (name->graph == reading->graph && !name->type.size) name->type = proto_bytes(info, ONNX_VALUE_TYPE);
  }
  return KILN_OK;
}

// Old files list their initializers as inputs too, and some repeat one.
static kiln_status read_initializers(Reading *reading, Span message, bool is_sparse) {
  Reader reader = {message};
  for (Span tensor;
       proto_next_bytes(&reader, is_sparse ? ONNX_GRAPH_SPARSE_INITIALIZER : ONNX_GRAPH_INITIALIZER, &tensor);) {
    const Span text = proto_bytes(is_sparse ? proto_bytes(tensor, ONNX_SPARSE_VALUES) : tensor, ONNX_TENSOR_NAME);
    OnnxName *name = find_own(reading, text);
    const Span earlier = name ? name->initializer : (Span){0};
    if (earlier.size && (earlier.size != tensor.size || !span_starts_with(earlier, tensor.data, tensor.size)))
      return fail(KILN_ERROR_FORMAT, "two different initializers are named %s", name->text);
    if (!name && !(name = define(reading, text))) return error_status();
    name->initializer = tensor;
    name->is_sparse = is_sparse;
  }
  return KILN_OK;
}

// ---- Nodes

static kiln_status read_subgraph(Reading *outer, Span message, OnnxGraph *graph);

static kiln_status read_attribute(Reading *reading, Span message, OnnxAttribute *attribute) {
  OnnxModel *model = reading->model;
  const int64_t kind = proto_integer(message, ONNX_ATTRIBUTE_KIND);
  *attribute = (OnnxAttribute){text_of(model, proto_bytes(message, ONNX_ATTRIBUTE_NAME)),
                               kind >= 0 && kind <= ONNX_KIND_SPARSE ? (OnnxKind)kind : 0, message,
                               text_of(model, proto_bytes(message, ONNX_ATTRIBUTE_REFERENCE))};
  if (!attribute->name || !attribute->reference) return error_status();
  if (kind != ONNX_KIND_GRAPH || *attribute->reference) return KILN_OK;
  OnnxGraph *graph = new_items(model, 1, sizeof *graph);
  attribute->graph = graph;
  return graph ? read_subgraph(reading, proto_bytes(message, ONNX_KIND_GRAPH + 1), graph) : error_status();
}

static kiln_status read_attributes(Reading *reading, Span message, uint32_t field, OnnxAttributes *attributes) {
  const size_t count = proto_count(message, field);
  if (count > LIMIT_ONNX_ATTRIBUTES)
    return fail(KILN_ERROR_LIMIT, "it is over the limit of %d attributes", LIMIT_ONNX_ATTRIBUTES);
  if (!(attributes->items = new_items(reading->model, count, sizeof(OnnxAttribute)))) return error_status();
  Reader reader = {message};
  for (Span attribute; proto_next_bytes(&reader, field, &attribute);)
    TRY(read_attribute(reading, attribute, &attributes->items[attributes->count++]));
  return KILN_OK;
}

static kiln_status declare_node(Reading *reading, Span message, OnnxNode *node) {
  OnnxModel *model = reading->model;
  node->name = text_of(model, proto_bytes(message, ONNX_NODE_NAME));
  node->kind = kind_of(model, proto_bytes(message, ONNX_NODE_DOMAIN), proto_bytes(message, ONNX_NODE_OP));
  node->overload = text_of(model, proto_bytes(message, ONNX_NODE_OVERLOAD));
  if (!node->name || !node->kind || !node->overload) return error_status();
  TRY(read_names(reading, message, ONNX_NODE_OUTPUT, define, &node->outputs));
  for (size_t i = 0; i < node->outputs.count; i++) {
    if (!node->outputs.items[i]) continue;
    node->outputs.items[i]->producer = node;
    if (!*node->name) node->name = node->outputs.items[i]->text;
  }
  return KILN_OK;
}

static kiln_status connect_node(Reading *reading, Span message, OnnxNode *node) {
  reading->node = node;
  reading->captures.count = 0;
  TRY(read_names(reading, message, ONNX_NODE_INPUT, resolve, &node->inputs));
  TRY(read_attributes(reading, message, ONNX_NODE_ATTRIBUTE, &node->attributes));
  const size_t count = reading->captures.count;
  if (!count) return KILN_OK;
  node->captures =
      (OnnxNames){arena_copy(&reading->model->arena, reading->captures.items, count * sizeof(OnnxName *)), count};
  return node->captures.items ? KILN_OK : error_status();
}

// All outputs are defined before any input is looked up, since the nodes may come in any order.
static kiln_status read_nodes(Reading *reading, Span message, uint32_t field) {
  OnnxGraph *graph = reading->graph;
  graph->node_count = proto_count(message, field);
  OnnxNode *nodes = new_items(reading->model, graph->node_count, sizeof *nodes), *next = nodes;
  if (!nodes || !(graph->nodes = ARENA_NEW(&reading->model->arena, OnnxNode *, graph->node_count)))
    return error_status();
  Span node;
  for (Reader reader = {message}; proto_next_bytes(&reader, field, &node);) TRY(declare_node(reading, node, next++));
  next = nodes;
  for (Reader reader = {message}; proto_next_bytes(&reader, field, &node); next++)
    if (connect_node(reading, node, next) != KILN_OK) return error_context("node %s (%s)", next->name, next->kind);
  return onnx_sort_nodes(graph, nodes);
}

// ---- Graphs

static kiln_status read_graph(Reading *reading, Span message) {
  OnnxGraph *graph = reading->graph;
  TRY(read_ports(reading, message, ONNX_GRAPH_INPUT, define, &graph->inputs));
  for (size_t i = 0; i < graph->inputs.count; i++) graph->inputs.items[i]->is_input = true;
  TRY(read_initializers(reading, message, false));
  TRY(read_initializers(reading, message, true));
  TRY(read_nodes(reading, message, ONNX_GRAPH_NODE));
  TRY(read_ports(reading, message, ONNX_GRAPH_OUTPUT, resolve, &graph->outputs));
  Reader reader = {message};
  for (Span info; proto_next_bytes(&reader, ONNX_GRAPH_VALUE_INFO, &info);) {
    OnnxName *name = find_own(reading, proto_bytes(info, ONNX_VALUE_NAME));
    if (name && !name->type.size) name->type = proto_bytes(info, ONNX_VALUE_TYPE);
  }
  return KILN_OK;
}

static kiln_status read_subgraph(Reading *outer, Span message, OnnxGraph *graph) {
  Table names = {0};
  Reading reading = {outer->model, graph, &names, outer};
  const kiln_status status = read_graph(&reading, message);
  free(reading.captures.items);
  table_free(&names);
  return status;
}

// Leaves `*opset` as it is where the message imports no standard ops.
static kiln_status read_opset(Span message, uint32_t field, int64_t *opset) {
  Reader reader = {message};
  for (Span entry; proto_next_bytes(&reader, field, &entry);) {
    if (!is_standard_domain(proto_bytes(entry, ONNX_OPSET_DOMAIN))) continue;
    *opset = proto_integer(entry, ONNX_OPSET_VERSION);
    if (*opset < 1 || *opset > ONNX_NEWEST_OPSET)
      return fail(KILN_ERROR_UNSUPPORTED,
                  "its opset is %lld, and Kiln reads those up to %d; export it with an older one", (long long)*opset,
                  ONNX_NEWEST_OPSET);
  }
  return KILN_OK;
}

static uint64_t function_key(const char *kind, const char *overload) {
  return hash_bytes(overload, strlen(overload), hash_bytes(kind, strlen(kind), 0));
}

static kiln_status read_function_body(Reading *reading, Span message, OnnxFunction *function) {
  function->opset = reading->model->opset;
  TRY(read_opset(message, ONNX_FUNCTION_OPSET, &function->opset));
  TRY(read_attributes(reading, message, ONNX_FUNCTION_DEFAULT, &function->defaults));
  TRY(read_names(reading, message, ONNX_FUNCTION_INPUT, define, &function->body.inputs));
  TRY(read_nodes(reading, message, ONNX_FUNCTION_NODE));
  return read_names(reading, message, ONNX_FUNCTION_OUTPUT, resolve, &function->body.outputs);
}

static kiln_status read_function(OnnxModel *model, Span message) {
  const char *kind =
      kind_of(model, proto_bytes(message, ONNX_FUNCTION_DOMAIN), proto_bytes(message, ONNX_FUNCTION_NAME));
  const char *overload = text_of(model, proto_bytes(message, ONNX_FUNCTION_OVERLOAD));
  OnnxFunction *function = kind && overload ? new_items(model, 1, sizeof *function) : NULL;
  if (!function) return error_status();
  const uint64_t key = function_key(kind, overload);
  if (table_find(&model->functions, &key, sizeof key))
    return fail(KILN_ERROR_FORMAT, "two functions are named %s", kind);
  Table names = {0};
  Reading reading = {model, &function->body, &names};
  const kiln_status status = read_function_body(&reading, message, function);
  free(reading.captures.items);
  table_free(&names);
  return status == KILN_OK ? table_store(&model->functions, &key, sizeof key, function)
                           : error_context("function %s", kind);
}

kiln_status onnx_model_read(Span content, OnnxModel *model) {
  *model = (OnnxModel){0};
  TRY(proto_check(content, onnx_model_schema));
  // Writers put the graph before the opsets, so a file that lacks either has most likely lost its end.
  if (proto_count(content, ONNX_MODEL_GRAPH) != 1 || !proto_count(content, ONNX_MODEL_OPSET))
    return fail(KILN_ERROR_FORMAT, "it is cut short or damaged: it needs one graph, and the opset of its ops");
  TRY(read_opset(content, ONNX_MODEL_OPSET, &model->opset));
  Reader reader = {content};
  for (Span function; proto_next_bytes(&reader, ONNX_MODEL_FUNCTION, &function);) TRY(read_function(model, function));
  Reading reading = {model, &model->graph, &model->names};
  const kiln_status status = read_graph(&reading, proto_bytes(content, ONNX_MODEL_GRAPH));
  free(reading.captures.items);
  return status;
}

void onnx_model_free(OnnxModel *model) {
  table_free(&model->names);
  table_free(&model->functions);
  free(model->texts.items);
  arena_free(&model->arena);
}

const OnnxFunction *onnx_find_function(const OnnxModel *model, const OnnxNode *node) {
  const uint64_t key = function_key(node->kind, node->overload);
  return table_find(&model->functions, &key, sizeof key);
}
