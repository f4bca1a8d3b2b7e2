// Reads signatures, and finds tensors by name.
#include "import/tensorflow/signatures.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef LIST(const char *) Names;

static kiln_status list_signatures(TfEvaluator *evaluator, Span meta_graph, Names *names) {
  Reader reader = {meta_graph};
  for (Span entry; proto_next_bytes(&reader, TF_META_SIGNATURE, &entry);) {
    const Span key = proto_bytes(entry, PROTO_KEY);
    if (tf_is_internal_signature(key)) continue;
    const char *name = arena_copy(&evaluator->arena, key.data, key.size);
    TRY(name ? LIST_PUSH(names, name) : error_status());
  }
  return KILN_OK;
}

static kiln_status choose_signature(const char *wanted, const Names *names, Span meta_graph, Span *definition) {
  static const char *const usual[] = {"serving_default", "serve", "predict", "default"};
  if (wanted)
    return proto_map_find(meta_graph, TF_META_SIGNATURE, wanted, definition)
               ? KILN_OK
               : import_unknown_name("signature", wanted, names->items, names->count);
  for (size_t i = 0; i < COUNT_OF(usual); i++)
    if (proto_map_find(meta_graph, TF_META_SIGNATURE, usual[i], definition)) return KILN_OK;
  if (names->count == 1) proto_map_find(meta_graph, TF_META_SIGNATURE, names->items[0], definition);
  if (names->count <= 1) return KILN_OK;
  (void)import_unknown_name("signature", usual[0], names->items, names->count);
  return error_context("choose one with --signature");
}

static int compare_keys(const void *a, const void *b) {
  return strcmp((*(const TfPort *const *)a)->feed.name, (*(const TfPort *const *)b)->feed.name);
}

static int compare_positions(const void *a, const void *b) {
  const TfPort *first = a, *second = b;
  return first->position != second->position ? first->position - second->position : compare_keys(&first, &second);
}

static kiln_status sort_ports(TfEvaluator *evaluator, TfPorts *ports) {
  qsort(ports->items, ports->count, sizeof *ports->items, compare_positions);
  ports->by_key = ARENA_NEW(&evaluator->arena, TfPort *, ports->count);
  if (!ports->by_key) return error_status();
  for (size_t i = 0; i < ports->count; i++) ports->by_key[i] = &ports->items[i];
  qsort(ports->by_key, ports->count, sizeof(TfPort *), compare_keys);
  return KILN_OK;
}

static kiln_status read_ports(TfEvaluator *evaluator, Span definition, uint32_t field, TfPorts *ports) {
  const size_t count = proto_count(definition, field);
  TRY(tf_spend(evaluator, (int64_t)(count * sizeof(TfPort) / TF_BYTES_PER_STEP)));
  ports->items = ARENA_NEW(&evaluator->arena, TfPort, count);
  if (!ports->items) return error_status();
  Reader reader = {definition};
  for (Span entry; proto_next_bytes(&reader, field, &entry);) {
    const Span key = proto_bytes(entry, PROTO_KEY), about = proto_bytes(entry, PROTO_VALUE);
    TfPort *port = &ports->items[ports->count++];
    port->feed.name = arena_copy(&evaluator->arena, key.data, key.size);
    if (!port->feed.name) return error_status();
    port->position = INT_MAX;
    port->edge = tf_find_tensor(evaluator->root.body, proto_bytes(about, TF_PORT_NAME));
    if (!port->edge.node) continue;
    // Signatures that were written by hand often lack the type or the shape, which the node then has.
    port->feed = tf_describe_tensor(evaluator->graph_def, port->feed.name, port->edge);
    const DeclaredShape shape = tf_declared_shape(proto_bytes(about, TF_PORT_SHAPE));
    if (shape.rank > 0 && (port->feed.shape.rank < 0 || shape.rank == port->feed.shape.rank)) port->feed.shape = shape;
    if (proto_integer(about, TF_PORT_DTYPE)) port->feed.dtype = proto_integer(about, TF_PORT_DTYPE);
  }
  return KILN_OK;
}

// TensorFlow 2 puts a wrapper round the function that it exports, which takes and gives dictionaries, in the order of
// their keys. This follows an output through any wrappers to the result of the call within them. It leaves `*place`
// with no node if there is no such call.
static kiln_status find_wrapped_result(TfEvaluator *evaluator, TfEdge output, TfPlace *place) {
  static const char wrapper[] = "__inference_signature_wrapper";
  *place = output.node ? tf_trace(&evaluator->root, output) : (TfPlace){0};
  while (place->edge.node && tf_is_call(place->edge.node) &&
         span_starts_with(tf_callee_name(place->edge.node), wrapper, strlen(wrapper))) {
    const TfNode *call = place->edge.node;
    TfScope *scope =
        tf_new_scope(evaluator, place->scope, call, tf_function(evaluator->graph_def, tf_callee_name(call)));
    if (!scope) return error_status();
    if (place->edge.result >= scope->body->result_count)
      return fail(KILN_ERROR_FORMAT, "the function of %s has no result number %d", call->name, place->edge.result);
    *place = tf_trace(scope, scope->body->results[place->edge.result]);
  }
  const TfNode *call = place->edge.node;
  if (call && (!tf_is_call(call) || (place->scope == &evaluator->root && strcmp(call->name, TF_ADDED_CALL) != 0)))
    place->edge.node = NULL;
  return KILN_OK;
}

static kiln_status place_inputs(TfEvaluator *evaluator, TfPlace call, TfPorts *inputs) {
  for (int k = 0; k < call.edge.node->input_count; k++) {
    const TfNode *source = tf_trace(call.scope, call.edge.node->inputs[k]).edge.node;
    TRY(tf_spend(evaluator, (int64_t)inputs->count));
    for (size_t i = 0; i < inputs->count; i++)
      if (inputs->items[i].edge.node == source) inputs->items[i].position = k;
  }
  return KILN_OK;
}

static kiln_status order_ports(TfEvaluator *evaluator, TfSignature *signature) {
  TfPlace call = {0};
  for (size_t i = 0; i < signature->outputs.count; i++) {
    TfPort *output = &signature->outputs.items[i];
    TfPlace result;
    TRY(find_wrapped_result(evaluator, output->edge, &result));
    if (!result.edge.node) continue;
    output->position = result.edge.result;
    call = result;
  }
  if (call.edge.node) TRY(place_inputs(evaluator, call, &signature->inputs));
  TRY(sort_ports(evaluator, &signature->inputs));
  return sort_ports(evaluator, &signature->outputs);
}

// The list counts only for the signature that has just those keys.
static kiln_status order_as_listed(TfEvaluator *evaluator, const char *const *keys, TfPorts *ports) {
  size_t count = 0;
  for (; keys && keys[count]; count++)
    if (!tf_find_port(ports, keys[count])) return KILN_OK;
  if (count != ports->count) return KILN_OK;
  for (size_t i = 0; i < count; i++) ports->items[tf_find_port(ports, keys[i]) - ports->items].position = (int)i;
  return sort_ports(evaluator, ports);
}

// A layer that only hands on its input leaves no node in some traces, so each is tried.
static kiln_status order_as_traced(TfEvaluator *evaluator, Span meta_graph, TfPorts *outputs) {
  Reader traces = tf_keras_traces(meta_graph);
  for (Span name; outputs->count > 1 && tf_next_keras_trace(&traces, &name);) {
    TRY(tf_spend(evaluator, (int64_t)(outputs->count * sizeof(TfPort))));
    const TfBody *trace = tf_function(evaluator->graph_def, name);
    // A function that is missing or damaged is refused only if the signature needs it.
    if (!trace && error_status() == KILN_ERROR_FORMAT) continue;
    const char **keys = trace ? tf_keras_outputs_of_trace(&evaluator->arena, trace, outputs->count) : NULL;
    TRY(keys ? order_as_listed(evaluator, keys, outputs) : error_status());
  }
  return KILN_OK;
}

kiln_status tf_read_signature(TfEvaluator *evaluator, const TfModel *model, TfSignature *signature) {
  *signature = (TfSignature){0};
  if (!model->meta_graph.size) return KILN_OK;
  Names names = {0};
  Span definition = {0};
  kiln_status status = list_signatures(evaluator, model->meta_graph, &names);
  if (status == KILN_OK)
    status = choose_signature(evaluator->importer->options->signature, &names, model->meta_graph, &definition);
  free(names.items);
  TRY(status);
  TRY(read_ports(evaluator, definition, TF_SIGNATURE_INPUT, &signature->inputs));
  TRY(read_ports(evaluator, definition, TF_SIGNATURE_OUTPUT, &signature->outputs));
  TRY(order_ports(evaluator, signature));
  if (!model->keras_outputs || !*model->keras_outputs)
    return order_as_traced(evaluator, model->meta_graph, &signature->outputs);
  return order_as_listed(evaluator, model->keras_outputs, &signature->outputs);
}

const TfPort *tf_find_port(const TfPorts *ports, const char *key) {
  if (!ports->count) return NULL;
  const TfPort *wanted = &(TfPort){{key}};
  TfPort *const *found = bsearch(&wanted, ports->by_key, ports->count, sizeof(TfPort *), compare_keys);
  return found ? *found : NULL;
}

// ---- Finding tensors by name

typedef struct Search {
  LIST(TfScope *) scopes;
  Names names;  // all that were passed over
} Search;

static kiln_status add_callee(TfEvaluator *evaluator, TfScope *scope, const TfNode *node, Search *search) {
  if (!node || !tf_is_call(node)) return KILN_OK;
  TfScope *callee = tf_callee_scope(evaluator, scope, node);
  if (!callee) return error_status();
  const bool is_repeat = search->scopes.items[search->scopes.count - 1] == callee;
  return is_repeat ? KILN_OK : LIST_PUSH(&search->scopes, callee);
}

// Of the main graph's calls only the signature's are entered, since the others save and restore.
static kiln_status search_scopes(TfEvaluator *evaluator, const TfSignature *signature, const char *name, Search *search,
                                 TfPlace *place) {
  TRY(LIST_PUSH(&search->scopes, &evaluator->root));
  for (size_t next = 0; next < search->scopes.count; next++) {
    TfScope *scope = search->scopes.items[next];
    const size_t length = strlen(scope->prefix);
    *place = (TfPlace){scope};
    if (strncmp(name, scope->prefix, length) == 0) place->edge = tf_find_tensor(scope->body, tf_span(name + length));
    if (place->edge.node && place->edge.node->row != &tf_argument_op) return KILN_OK;
    for (size_t i = 0; next == 0 && i < signature->outputs.count; i++)
      TRY(add_callee(evaluator, scope, signature->outputs.items[i].edge.node, search));
    for (int i = scope->body->argument_count; i < scope->body->node_count; i++) {
      const TfNode *node = &scope->body->nodes[i];
      const char *full = tf_tensor_name(evaluator, scope, (TfEdge){node, 0});
      TRY(full ? LIST_PUSH(&search->names, full) : error_status());
      TRY(tf_spend(evaluator, (int64_t)strlen(full)));  // for comparing it with the name that was not found
      if (next > 0 || !signature->outputs.count) TRY(add_callee(evaluator, scope, node, search));
    }
  }
  return import_unknown_name("tensor", name, search->names.items, search->names.count);
}

kiln_status tf_find_named(TfEvaluator *evaluator, const TfSignature *signature, const TfPorts *ports, const char *name,
                          TfPlace *place) {
  const TfPort *port = tf_find_port(ports, name);
  if (port) {
    *place = (TfPlace){&evaluator->root, port->edge};
    return port->edge.node
               ? KILN_OK
               : fail(KILN_ERROR_UNSUPPORTED, "the signature's %s is not a dense tensor of the graph", name);
  }
  Search search = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < ports->count && status == KILN_OK; i++)
    status = LIST_PUSH(&search.names, ports->items[i].feed.name);
  if (status == KILN_OK) status = search_scopes(evaluator, signature, name, &search, place);
  free(search.scopes.items);
  free(search.names.items);
  return status;
}
