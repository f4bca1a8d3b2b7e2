// Parses a GraphDef's nodes and functions, and joins them by name.
#include "import/tensorflow/graph_def.h"

#include <ctype.h>
#include <string.h>

#include "base/limits.h"
#include "formats/tensorflow_schema.h"
#include "import/tensorflow/op_table.h"

#define SPAN_TEXT(span) (int)((span).size < 300 ? (span).size : 300), (span).size ? (const char *)(span).data : ""

Span tf_span(const char *string) { return (Span){(const uint8_t *)string, strlen(string)}; }

int tf_word_index(Span word, const char *words) {
  for (int index = 0; *words; index++) {
    const size_t length = strcspn(words, " ");
    if (length == word.size && span_starts_with(word, words, length)) return index;
    words += length + (words[length] == ' ');
  }
  return -1;
}

bool tf_is_one_of(const char *word, const char *words) {
  for (const char *found = words; *word && (found = strstr(found, word)); found++) {
    const char after = found[strlen(word)];
    if ((found == words || found[-1] == ' ') && (after == ' ' || after == '\0')) return !strchr(word, ' ');
  }
  return false;
}

static kiln_status check_count(size_t count, const char *what) {
  return count > LIMIT_NODES ? fail(KILN_ERROR_LIMIT, "it has more %s than the limit of %d", what, LIMIT_NODES)
                             : KILN_OK;
}

// Splits "node:2" into the node's name and the result.
static Span split_tensor_name(Span name, int *result) {
  size_t end = name.size;
  while (end > 0 && name.size - end < 6 && isdigit(name.data[end - 1])) end--;
  *result = 0;
  if (end == 0 || end == name.size || name.data[end - 1] != ':') return name;
  for (size_t i = end; i < name.size; i++) *result = *result * 10 + (name.data[i] - '0');
  return (Span){name.data, end - 1};
}

static const TfNode *find_node(const TfBody *body, Span name) {
  return name.size ? table_find(&body->by_name, name.data, name.size) : NULL;
}

TfEdge tf_find_tensor(const TfBody *body, Span name) {
  TfEdge edge;
  edge.node = find_node(body, split_tensor_name(name, &edge.result));
  return edge;
}

typedef struct ResultKey {
  const TfBody *function;
  uint64_t name;  // its hash
} ResultKey;

static ResultKey result_key(const TfBody *function, Span name) {
  return (ResultKey){function, hash_bytes(name.data, name.size, 0)};
}

// Where a result of that name comes among a function's results, or -1.
static int function_result(const TfGraphDef *graph_def, const TfBody *function, Span name) {
  const ResultKey key = result_key(function, name);
  const TfEdge *result = table_find(&graph_def->results, &key, sizeof key);
  return result ? (int)(result - function->results) : -1;
}

static int named_result(const TfGraphDef *graph_def, const TfNode *node, Span name) {
  const TfBody *callee = table_get(&graph_def->functions_by_name, node->op);
  return callee ? function_result(graph_def, callee, name) : tf_op_result_index(node->row, name);
}

// The main graph says "node:2". A function says "node:result:2", or gives an argument's bare name.
static kiln_status resolve_edge(const TfGraphDef *graph_def, const TfBody *body, Span text, TfEdge *edge) {
  Span name = split_tensor_name(text, &edge->result);
  const uint8_t *colon = body != &graph_def->main && name.size ? memchr(name.data, ':', name.size) : NULL;
  const size_t length = colon ? (size_t)(colon - name.data) : name.size;
  edge->node = find_node(body, (Span){name.data, length});
  const int first =
      edge->node && colon ? named_result(graph_def, edge->node, (Span){colon + 1, name.size - length - 1}) : 0;
  if (!edge->node || first < 0)
    return fail(KILN_ERROR_FORMAT, "it reads %.*s, which is not in the graph", SPAN_TEXT(text));
  edge->result += first;
  return KILN_OK;
}

// The lists that have an entry for each result are not read each time, and a constant's elements are read only once.
static bool is_read_each_time(const TfAttribute *attribute) {
  return attribute->value.number != TF_ATTR_TENSOR && !span_equals(attribute->name, "output_shapes") &&
         attribute->name.data[0] != '_' && !isupper(attribute->name.data[0]);
}

kiln_status tf_parse_attributes(Arena *arena, Span node_def, TfNode *node) {
  const size_t count = proto_count(node_def, TF_NODE_ATTRIBUTE);
  TRY(check_count(count, "attributes"));
  if (!(node->attributes = ARENA_NEW(arena, TfAttribute, count))) return error_status();
  size_t bytes = strlen(node->op);
  Reader reader = {node_def};
  for (Span entry; proto_next_bytes(&reader, TF_NODE_ATTRIBUTE, &entry);) {
    TfAttribute attribute = {proto_bytes(entry, PROTO_KEY)};
    if (attribute.name.size == 0) continue;
    Reader members = {proto_bytes(entry, PROTO_VALUE)};
    for (ProtoField member; proto_next(&members, &member);) attribute.value = member;
    node->attributes[node->attribute_count++] = attribute;
    bytes += is_read_each_time(&attribute) ? entry.size : TF_BYTES_PER_STEP / 2;
  }
  node->reading_steps = (int64_t)(bytes / TF_BYTES_PER_STEP);
  return KILN_OK;
}

static kiln_status link_node(TfGraphDef *graph_def, const TfBody *body, Span node_def, TfNode *node) {
  const size_t count = proto_count(node_def, TF_NODE_INPUT);
  TRY(check_count(count, "inputs"));
  node->inputs = ARENA_NEW(&graph_def->arena, TfEdge, count);
  node->controls = ARENA_NEW(&graph_def->arena, const TfNode *, count);
  if (!node->inputs || !node->controls) return error_status();
  Reader reader = {node_def};
  for (Span text; proto_next_bytes(&reader, TF_NODE_INPUT, &text);) {
    if (!span_starts_with(text, "^", 1)) {
      TRY(resolve_edge(graph_def, body, text, &node->inputs[node->input_count++]));
      continue;
    }
    // Tools that prune graphs leave control edges dangling, and nothing is lost with them.
    const TfNode *control = find_node(body, (Span){text.data + 1, text.size - 1});
    if (control) node->controls[node->control_count++] = control;
  }
  return tf_parse_attributes(&graph_def->arena, node_def, node);
}

static kiln_status add_node(TfGraphDef *graph_def, TfBody *body, Span name, Span op) {
  TfNode *node = &body->nodes[body->node_count];
  *node = (TfNode){.index = body->node_count++};
  node->name = arena_copy(&graph_def->arena, name.data, name.size);
  node->op = arena_copy(&graph_def->arena, op.data, op.size);
  if (!node->name || !node->op) return error_status();
  if (!*node->name || !*node->op) return fail(KILN_ERROR_FORMAT, "it is damaged: a node lacks its name or its op");
  if (table_get(&body->by_name, node->name)) return fail(KILN_ERROR_FORMAT, "two nodes are named %s", node->name);
  node->row = table_get(&graph_def->functions_by_name, node->op) ? &tf_direct_call_op : tf_find_op(node->op);
  return table_set(&body->by_name, node->name, node);
}

static kiln_status parse_nodes(TfGraphDef *graph_def, TfBody *body, uint32_t field, Span signature) {
  const size_t count = proto_count(signature, TF_OP_INPUT) + proto_count(body->definition, field);
  TRY(check_count(count, "nodes"));
  body->nodes = ARENA_NEW(&graph_def->arena, TfNode, count);
  if (!body->nodes) return error_status();
  Span message;
  for (Reader reader = {signature}; proto_next_bytes(&reader, TF_OP_INPUT, &message);) {
    TRY(add_node(graph_def, body, proto_bytes(message, TF_ARGUMENT_NAME), tf_span(tf_argument_op.name)));
    body->nodes[body->argument_count++].row = &tf_argument_op;
  }
  for (Reader reader = {body->definition}; proto_next_bytes(&reader, field, &message);)
    TRY(add_node(graph_def, body, proto_bytes(message, TF_NODE_NAME), proto_bytes(message, TF_NODE_OP)));
  TfNode *node = body->nodes + body->argument_count;
  for (Reader reader = {body->definition}; proto_next_bytes(&reader, field, &message); node++)
    if (link_node(graph_def, body, message, node) != KILN_OK) return error_context("node %s", node->name);
  return KILN_OK;
}

// ---- Functions

static kiln_status parse_function(TfGraphDef *graph_def, TfBody *body) {
  TRY(parse_nodes(graph_def, body, TF_FUNCTION_NODE, proto_bytes(body->definition, TF_FUNCTION_SIGNATURE)));
  Reader reader = {body->definition};
  for (Span entry; proto_next_bytes(&reader, TF_FUNCTION_RESULT, &entry);) {
    const int index = function_result(graph_def, body, proto_bytes(entry, PROTO_KEY));
    if (index >= 0) TRY(resolve_edge(graph_def, body, proto_bytes(entry, PROTO_VALUE), &body->results[index]));
  }
  for (int i = 0; i < body->result_count; i++)
    if (!body->results[i].node) return fail(KILN_ERROR_FORMAT, "nothing computes its result number %d", i);
  return KILN_OK;
}

const TfBody *tf_function(TfGraphDef *graph_def, Span name) {
  TfBody *body = name.size ? table_find(&graph_def->functions_by_name, name.data, name.size) : NULL;
  if (!body) return fail_null(KILN_ERROR_FORMAT, "the function '%.*s' is not in the graph's library", SPAN_TEXT(name));
  if (body->is_parsed) return body->problem ? fail_null(KILN_ERROR_FORMAT, "%s", body->problem) : body;
  body->is_parsed = true;
  if (parse_function(graph_def, body) == KILN_OK) return body;
  error_prefix("function %s", body->name);
  body->problem = arena_string(&graph_def->arena, kiln_internal_error()->message);
  if (!body->problem) body->problem = "out of memory";
  return NULL;
}

// A caller names the results that it reads, so those are needed before the function is parsed.
static kiln_status index_results(TfGraphDef *graph_def, Span signature, TfBody *body) {
  const size_t count = proto_count(signature, TF_OP_OUTPUT);
  TRY(check_count(count, "results of a function"));
  if (!(body->results = ARENA_NEW(&graph_def->arena, TfEdge, count))) return error_status();
  Reader reader = {signature};
  for (Span output; proto_next_bytes(&reader, TF_OP_OUTPUT, &output); body->result_count++) {
    const ResultKey key = result_key(body, proto_bytes(output, TF_ARGUMENT_NAME));
    TRY(table_store(&graph_def->results, &key, sizeof key, &body->results[body->result_count]));
  }
  return KILN_OK;
}

static kiln_status index_function(TfGraphDef *graph_def, Span definition) {
  const Span signature = proto_bytes(definition, TF_FUNCTION_SIGNATURE), name = proto_bytes(signature, TF_OP_NAME);
  TfBody *body = ARENA_NEW(&graph_def->arena, TfBody, 1);
  if (!body) return error_status();
  *body = (TfBody){arena_copy(&graph_def->arena, name.data, name.size), definition, .next = graph_def->functions};
  graph_def->functions = body;
  TRY(body->name ? table_set(&graph_def->functions_by_name, body->name, body) : error_status());
  return index_results(graph_def, signature, body);
}

static kiln_status index_library(TfGraphDef *graph_def, Span message) {
  size_t count = 0;
  Span library, definition;
  for (Reader reader = {message}; proto_next_bytes(&reader, TF_GRAPH_LIBRARY, &library);) {
    TRY(check_count(count += proto_count(library, TF_LIBRARY_FUNCTION), "functions"));
    for (Reader functions = {library}; proto_next_bytes(&functions, TF_LIBRARY_FUNCTION, &definition);)
      TRY(index_function(graph_def, definition));
  }
  return KILN_OK;
}

// ---- The whole

kiln_status tf_graph_def_parse(Span message, TfGraphDef *graph_def) {
  *graph_def = (TfGraphDef){.main = {.name = "", .definition = message, .is_parsed = true}};
  graph_def->producer = proto_integer(proto_bytes(message, TF_GRAPH_VERSIONS), TF_VERSIONS_PRODUCER);
  TRY(index_library(graph_def, message));
  return parse_nodes(graph_def, &graph_def->main, TF_GRAPH_NODE, (Span){0});
}

void tf_graph_def_free(TfGraphDef *graph_def) {
  for (TfBody *body = graph_def->functions; body; body = body->next) table_free(&body->by_name);
  table_free(&graph_def->main.by_name);
  table_free(&graph_def->functions_by_name);
  table_free(&graph_def->results);
  arena_free(&graph_def->arena);
}

static bool body_uses(const TfBody *body, uint32_t field, const char *op) {
  Reader reader = {body->definition};
  for (Span node; proto_next_bytes(&reader, field, &node);)
    if (span_equals(proto_bytes(node, TF_NODE_OP), op)) return true;
  return false;
}

bool tf_graph_def_uses(const TfGraphDef *graph_def, const char *op) {
  for (const TfBody *body = graph_def->functions; body; body = body->next)
    if (body_uses(body, TF_FUNCTION_NODE, op)) return true;
  return body_uses(&graph_def->main, TF_GRAPH_NODE, op);
}
