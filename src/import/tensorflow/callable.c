// A TensorFlow 2 SavedModel that has no signature, as TF-Hub's have none, is used by calling the loaded object. The
// graph of objects lists the traces of that `__call__`, with their arguments, results and captured variables. From
// these this writes the placeholders, the call and the signature that an export would have had. Protobuf messages merge
// when they are joined, so they are simply appended to the file's.
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "formats/tensorflow_schema.h"
#include "import/tensorflow/model.h"

enum { CONSTANT_NODE = 1, SPEC_ARGUMENTS = 1, SPEC_IS_METHOD = 2 };
enum { TRACE_CAPTURES = 2, TRACE_ARGUMENTS = 3, TRACE_RESULTS = 4 };
// A StructuredValue is one of Python's nested values, with a TensorSpec for each tensor.
enum {
  VALUE_STRING = 13,
  VALUE_BOOL,
  VALUE_TENSOR = 33,
  VALUE_COMPOSITE,
  VALUE_LIST = 51,
  VALUE_TUPLE,
  VALUE_DICT,
  VALUE_NAMED_TUPLE
};
enum { ITEM = 1, NAMED_ITEM = 2, TENSOR_NAME = 1, TENSOR_SHAPE = 2, TENSOR_DTYPE = 3 };
enum { MOST_DICT_ITEMS = 256, LONGEST_PATH = 4096 };

typedef struct Object {
  Span message, name;  // the name is that of the attribute by which it is first reached
  const struct Object *parent;
} Object;

typedef struct Tensor {
  Span spec, key;  // the key is the one that it has in a dict, if any
} Tensor;

// A structure's tensors in TensorFlow's order, and all that tells it from another trace's.
typedef struct Flattened {
  LIST(Tensor) tensors;
  Writer identity;
} Flattened;

typedef struct Callable {
  Arena *arena;
  Span object_graph;
  Object *objects;
  size_t object_count;
  Span trace_name, trace;
  Flattened inputs, outputs;
} Callable;

// Objects are numbered breadth first, so the first to list a child is on the path that the checkpoint names it by.
static kiln_status list_objects(Callable *callable) {
  const size_t count = callable->object_count = proto_count(callable->object_graph, TF_OBJECT_GRAPH_NODE);
  Object *objects = callable->objects = ARENA_NEW(callable->arena, Object, count);
  if (!objects) return error_status();
  Reader reader = {callable->object_graph};
  for (size_t i = 0; i < count && proto_next_bytes(&reader, TF_OBJECT_GRAPH_NODE, &objects[i].message); i++) {
    Reader children = {objects[i].message};
    for (Span child; proto_next_bytes(&children, TF_OBJECT_CHILD, &child);) {
      const uint64_t id = (uint64_t)proto_integer(child, TF_CHILD_ID);
      if (id > i && id < count && !objects[id].parent)
        objects[id] = (Object){.name = proto_bytes(child, TF_CHILD_NAME), .parent = &objects[i]};
    }
  }
  return KILN_OK;
}

static Span find_call(const Callable *callable) {
  Reader children = {callable->object_count ? callable->objects[0].message : (Span){0}};
  for (Span child; proto_next_bytes(&children, TF_OBJECT_CHILD, &child);) {
    const uint64_t id = (uint64_t)proto_integer(child, TF_CHILD_ID);
    if (id < callable->object_count && span_equals(proto_bytes(child, TF_CHILD_NAME), "__call__"))
      return proto_bytes(callable->objects[id].message, TF_OBJECT_FUNCTION);
  }
  return (Span){0};
}

// ---- Choosing the trace

static Span item_at(Span sequence, int64_t index) {
  Reader reader = {sequence};
  for (Span item; index >= 0 && proto_next_bytes(&reader, ITEM, &item);)
    if (index-- == 0) return item;
  return (Span){0};
}

// The place of `training` among the positional arguments, or -1.
static int64_t training_position(Span function) {
  const Span spec = proto_bytes(function, TF_SAVED_FUNCTION_SPEC);
  Span names = {0};
  proto_map_find(proto_bytes(proto_bytes(spec, SPEC_ARGUMENTS), VALUE_NAMED_TUPLE), NAMED_ITEM, "args", &names);
  Reader reader = {proto_bytes(names, VALUE_LIST)};
  int64_t position = proto_integer(spec, SPEC_IS_METHOD) ? -1 : 0;
  for (Span name; proto_next_bytes(&reader, ITEM, &name); position++)
    if (span_equals(proto_bytes(name, VALUE_STRING), "training")) return position;
  return -1;
}

static bool is_for_training(Span trace, int64_t position) {
  const Span both = proto_bytes(proto_bytes(trace, TRACE_ARGUMENTS), VALUE_TUPLE);
  Span value = item_at(proto_bytes(item_at(both, 0), VALUE_TUPLE), position);
  proto_map_find(proto_bytes(item_at(both, 1), VALUE_DICT), ITEM, "training", &value);
  return proto_integer(value, VALUE_BOOL) != 0;
}

static int compare_keys(const void *a, const void *b) {
  const Span first = proto_bytes(*(const Span *)a, PROTO_KEY), second = proto_bytes(*(const Span *)b, PROTO_KEY);
  const size_t common = first.size < second.size ? first.size : second.size;
  const int order = common ? memcmp(first.data, second.data, common) : 0;
  return order ? order : (first.size > second.size) - (first.size < second.size);
}

static kiln_status flatten(Span value, Span key, int depth, Flattened *flat);

static kiln_status flatten_entries(Span message, uint32_t field, int depth, Flattened *flat) {
  const size_t count = proto_count(message, field);
  if (count > MOST_DICT_ITEMS) return fail(KILN_ERROR_LIMIT, "a dict is over the limit of %d items", MOST_DICT_ITEMS);
  Span *entries = HEAP_NEW(Span, count);
  if (!entries) return error_status();
  Reader reader = {message};
  for (size_t i = 0; i < count; i++) proto_next_bytes(&reader, field, &entries[i]);
  if (field != NAMED_ITEM) qsort(entries, count, sizeof *entries, compare_keys);
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < count && status == KILN_OK; i++)
    status = flatten(proto_bytes(entries[i], PROTO_VALUE), proto_bytes(entries[i], PROTO_KEY), depth, flat);
  free(entries);
  return status;
}

static kiln_status flatten(Span value, Span key, int depth, Flattened *flat) {
  ProtoField kind = {0};
  proto_next(&(Reader){value}, &kind);
  if (depth > LIMIT_NESTING)
    return fail(KILN_ERROR_LIMIT, "its values nest deeper than the limit of %d", LIMIT_NESTING);
  proto_write_bytes(&flat->identity, PROTO_KEY, key);
  Reader items = {kind.bytes};
  switch (kind.number) {
    case VALUE_COMPOSITE: return fail(KILN_ERROR_UNSUPPORTED, "Kiln has no sparse or ragged tensors");
    case VALUE_DICT: return flatten_entries(kind.bytes, ITEM, depth + 1, flat);
    case VALUE_NAMED_TUPLE: return flatten_entries(kind.bytes, NAMED_ITEM, depth + 1, flat);
    case VALUE_LIST:
    case VALUE_TUPLE:
      for (Span item; proto_next_bytes(&items, ITEM, &item);) TRY(flatten(item, (Span){0}, depth + 1, flat));
      return KILN_OK;
    case VALUE_TENSOR:
      proto_write_bytes(&flat->identity, TENSOR_SHAPE, proto_bytes(kind.bytes, TENSOR_SHAPE));
      proto_write_integer(&flat->identity, TENSOR_DTYPE, proto_integer(kind.bytes, TENSOR_DTYPE));
      return LIST_PUSH(&flat->tensors, (Tensor){kind.bytes, key});
    default: write_bytes(&flat->identity, value.data, value.size); return writer_status(&flat->identity);
  }
}

static void flattened_free(Flattened *flat) {
  free(flat->tensors.items);
  writer_free(&flat->identity);
}

// Keras traces a model once more for each name that its input goes by, so those count as one.
static kiln_status check_same_arguments(const Callable *callable, Span trace) {
  Flattened other = {0};
  kiln_status status = flatten(proto_bytes(trace, TRACE_ARGUMENTS), (Span){0}, 0, &other);
  const Span chosen = writer_span(&callable->inputs.identity);
  if (status == KILN_OK &&
      (other.identity.size != chosen.size || !span_starts_with(chosen, other.identity.data, chosen.size)))
    status = fail(KILN_ERROR_UNSUPPORTED,
                  "it was traced for several kinds of arguments; choose one with the `signatures` argument of "
                  "tf.saved_model.save");
  flattened_free(&other);
  return status;
}

static kiln_status choose_trace(Callable *callable, Span function) {
  if (proto_count(function, TF_SAVED_FUNCTION_TRACE) > MOST_DICT_ITEMS)
    return fail(KILN_ERROR_LIMIT, "it is over the limit of %d traces", MOST_DICT_ITEMS);
  const int64_t position = training_position(function);
  Reader names = {function};
  for (Span name, trace; proto_next_bytes(&names, TF_SAVED_FUNCTION_TRACE, &name);) {
    const char *key = arena_copy(callable->arena, name.data, name.size);
    if (!key) return error_status();
    if (!proto_map_find(callable->object_graph, TF_OBJECT_GRAPH_TRACE, key, &trace) || is_for_training(trace, position))
      continue;
    if (callable->trace.size) {
      TRY(check_same_arguments(callable, trace));
      continue;
    }
    callable->trace_name = name;
    callable->trace = trace;
    TRY(flatten(proto_bytes(trace, TRACE_ARGUMENTS), (Span){0}, 0, &callable->inputs));
    TRY(flatten(proto_bytes(trace, TRACE_RESULTS), (Span){0}, 0, &callable->outputs));
  }
  return callable->trace.size ? KILN_OK
                              : fail(KILN_ERROR_UNSUPPORTED,
                                     "it was not traced for inference; call it with training=False before saving");
}

// ---- Writing

static void write_source(Writer *graph, const char *name, const char *op) {
  const size_t node = proto_begin(graph, TF_GRAPH_NODE);
  proto_write_string(graph, TF_NODE_NAME, name);
  proto_write_string(graph, TF_NODE_OP, op);
  proto_end(graph, node);
}

static const char *checkpoint_key(Arena *arena, const Object *object) {
  const char *key = ".ATTRIBUTES/VARIABLE_VALUE";
  for (; key && object->parent; object = object->parent) {
    if (strlen(key) + object->name.size > LONGEST_PATH)
      return fail_null(KILN_ERROR_LIMIT, "a variable's path is over the limit of %d bytes", LONGEST_PATH);
    Writer name = {0};
    for (size_t i = 0; i < object->name.size; i++) {
      const char letter = (char)object->name.data[i];
      write_string(&name, letter == '.' ? ".." : letter == '/' ? ".S" : (char[]){letter, 0});
    }
    key = writer_status(&name) == KILN_OK ? arena_printf(arena, "%s/%s", writer_text(&name), key) : NULL;
    writer_free(&name);
  }
  return key;
}

// A variable that no op restores is found in the checkpoint under its node's name.
static kiln_status write_captures(const Callable *callable, Writer *graph, Writer *call) {
  ProtoNumbers captures = proto_numbers(callable->trace, TRACE_CAPTURES, WIRE_VARINT);
  const char **keys = ARENA_NEW(callable->arena, const char *, callable->object_count);
  if (!keys) return error_status();
  for (uint64_t id; proto_next_number(&captures, &id);) {
    if (id >= callable->object_count || keys[id])
      return fail(KILN_ERROR_FORMAT, "its list of captured objects is damaged");
    const Object *object = &callable->objects[id];
    const Span constant = proto_bytes(proto_bytes(object->message, TF_OBJECT_CONSTANT), CONSTANT_NODE);
    if (!constant.size && !proto_find(object->message, TF_OBJECT_VARIABLE, &(ProtoField){0}))
      return fail(KILN_ERROR_UNSUPPORTED,
                  "it uses a table or a file, which Kiln finds only through a signature; give tf.saved_model.save the "
                  "`signatures` argument");
    keys[id] = constant.size ? arena_copy(callable->arena, constant.data, constant.size)
                             : checkpoint_key(callable->arena, object);
    if (!keys[id]) return error_status();
    if (!constant.size) write_source(graph, keys[id], "VarHandleOp");
    proto_write_string(call, TF_NODE_INPUT, keys[id]);
  }
  return KILN_OK;
}

// A port is named by its key in a dict, or else as its TensorSpec is, or else by its position.
static const char *port_name(Arena *arena, const Tensor *tensor, bool is_input, size_t index) {
  const Span name = tensor->key.size || !is_input ? tensor->key : proto_bytes(tensor->spec, TENSOR_NAME);
  return name.size ? arena_copy(arena, name.data, name.size)
                   : arena_printf(arena, "%s_%zu", is_input ? "input" : "output", index);
}

static void write_port(Writer *signature, uint32_t field, const char *name, const char *tensor, Span spec) {
  const size_t entry = proto_begin(signature, field);
  proto_write_string(signature, PROTO_KEY, name);
  const size_t about = proto_begin(signature, PROTO_VALUE);
  proto_write_string(signature, TF_PORT_NAME, tensor);
  proto_write_integer(signature, TF_PORT_DTYPE, proto_integer(spec, TENSOR_DTYPE));
  proto_write_bytes(signature, TF_PORT_SHAPE, proto_bytes(spec, TENSOR_SHAPE));
  proto_end(signature, about);
  proto_end(signature, entry);
}

static kiln_status write_ports(const Callable *callable, bool are_inputs, Writer *signature, Writer *graph,
                               Writer *call) {
  const Flattened *flat = are_inputs ? &callable->inputs : &callable->outputs;
  Table names = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < flat->tensors.count && status == KILN_OK; i++) {
    const char *name = port_name(callable->arena, &flat->tensors.items[i], are_inputs, i);
    if (name && table_get(&names, name)) name = arena_printf(callable->arena, "%s_%zu", name, i);
    const char *tensor = arena_printf(callable->arena, are_inputs ? "__call__/input_%zu" : TF_ADDED_CALL ":%zu", i);
    status = name && tensor ? table_set(&names, name, signature) : error_status();
    if (status != KILN_OK) break;
    write_port(signature, are_inputs ? TF_SIGNATURE_INPUT : TF_SIGNATURE_OUTPUT, name, tensor,
               flat->tensors.items[i].spec);
    if (!are_inputs) continue;
    write_source(graph, tensor, "Placeholder");
    proto_write_string(call, TF_NODE_INPUT, tensor);
  }
  table_free(&names);
  return status;
}

static void write_callee(Writer *call, Span function) {
  proto_write_string(call, TF_NODE_NAME, TF_ADDED_CALL);
  proto_write_string(call, TF_NODE_OP, "StatefulPartitionedCall");
  const size_t attribute = proto_begin(call, TF_NODE_ATTRIBUTE);
  proto_write_string(call, PROTO_KEY, "f");
  const size_t value = proto_begin(call, PROTO_VALUE), callee = proto_begin(call, TF_ATTR_FUNCTION);
  proto_write_bytes(call, TF_CALLEE_NAME, function);
  proto_end(call, callee);
  proto_end(call, value);
  proto_end(call, attribute);
}

static kiln_status write_model(const Callable *callable, Writer *call, TfModel *model) {
  Writer *graph = &model->extended_graph, *meta_graph = &model->extended_meta_graph;
  write_bytes(graph, model->graph.data, model->graph.size);
  write_bytes(meta_graph, model->meta_graph.data, model->meta_graph.size);
  const size_t entry = proto_begin(meta_graph, TF_META_SIGNATURE);
  proto_write_string(meta_graph, PROTO_KEY, "__call__");
  const size_t signature = proto_begin(meta_graph, PROTO_VALUE);
  TRY(write_ports(callable, true, meta_graph, graph, call));
  TRY(write_ports(callable, false, meta_graph, graph, call));
  proto_end(meta_graph, signature);
  proto_end(meta_graph, entry);
  TRY(write_captures(callable, graph, call));
  write_callee(call, callable->trace_name);
  proto_write_bytes(graph, TF_GRAPH_NODE, writer_span(call));
  TRY(writer_status(call));
  TRY(writer_status(graph));
  TRY(writer_status(meta_graph));
  model->graph = writer_span(graph);
  model->meta_graph = writer_span(meta_graph);
  return proto_check(model->meta_graph, tf_meta_graph_schema);
}

static bool has_signature(Span meta_graph) {
  Reader reader = {meta_graph};
  for (Span entry; proto_next_bytes(&reader, TF_META_SIGNATURE, &entry);)
    if (!tf_is_internal_signature(proto_bytes(entry, PROTO_KEY))) return true;
  return false;
}

kiln_status tf_add_call_signature(Importer *importer, TfModel *model) {
  if (has_signature(model->meta_graph)) return KILN_OK;
  Callable callable = {&importer->arena, proto_bytes(model->meta_graph, TF_META_OBJECT_GRAPH)};
  TRY(list_objects(&callable));
  const Span function = find_call(&callable);
  if (!function.size) return KILN_OK;
  Writer call = {0};
  kiln_status status = choose_trace(&callable, function);
  if (status == KILN_OK) status = write_model(&callable, &call, model);
  writer_free(&call);
  flattened_free(&callable.inputs);
  flattened_free(&callable.outputs);
  return status == KILN_OK ? KILN_OK
                           : error_context("this SavedModel has no signature, and Kiln cannot use its __call__");
}
