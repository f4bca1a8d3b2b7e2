// Parses a GraphDef's nodes and functions, and joins them by name.
#include "import/tensorflow/graph_def.h"

#include <ctype.h>
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/op_table.h"
#include "import/tensorflow/schema.h"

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

bool tf_is_one_of(const char *word, const char *words) { return tf_word_index(tf_span(word), words) >= 0; }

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

// Where a result of that name comes among a node's results.
static int named_result(const TfGraphDef *graph_def, const TfNode *node, Span name) {
  const TfBody *callee = table_get(&graph_def->functions_by_name, node->op);
  if (!callee) return tf_op_result_index(node->row, name);
  Reader reader = {proto_bytes(callee->definition, TF_FUNCTION_SIGNATURE)};
  Span output;
  for (int index = 0; proto_next_bytes(&reader, TF_OP_OUTPUT, &output); index++) {
    const Span found = proto_bytes(output, TF_ARGUMENT_NAME);
    if (found.size == name.size && span_starts_with(found, name.data, name.size)) return index;
  }
  return -1;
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

static kiln_status link_node(TfGraphDef *graph_def, const TfBody *body, TfNode *node) {
  const size_t count = proto_count(node->definition, TF_NODE_INPUT);
  if (count > LIMIT_NODES) return fail(KILN_ERROR_LIMIT, "it has more inputs than the limit of %d", LIMIT_NODES);
  node->inputs = ARENA_NEW(&graph_def->arena, TfEdge, count);
  node->controls = ARENA_NEW(&graph_def->arena, const TfNode *, count);
  if (!node->inputs || !node->controls) return error_status();
  Reader reader = {node->definition};
  for (Span text; proto_next_bytes(&reader, TF_NODE_INPUT, &text);) {
    if (!span_starts_with(text, "^", 1)) {
      TRY(resolve_edge(graph_def, body, text, &node->inputs[node->input_count++]));
      continue;
    }
    // Tools that prune graphs leave control edges dangling, and nothing is lost with them.
    const TfNode *control = find_node(body, (Span){text.data + 1, text.size - 1});
    if (control) node->controls[node->control_count++] = control;
  }
  return KILN_OK;
}

static kiln_status add_node(TfGraphDef *graph_def, TfBody *body, Span name, Span op, Span definition) {
  TfNode *node = &body->nodes[body->node_count];
  *node = (TfNode){.definition = definition, .index = body->node_count++};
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
  if (count > LIMIT_NODES) return fail(KILN_ERROR_LIMIT, "it has more nodes than the limit of %d", LIMIT_NODES);
  body->nodes = ARENA_NEW(&graph_def->arena, TfNode, count);
  if (!body->nodes) return error_status();
  Span message;
  for (Reader reader = {signature}; proto_next_bytes(&reader, TF_OP_INPUT, &message);) {
    TRY(add_node(graph_def, body, proto_bytes(message, TF_ARGUMENT_NAME), tf_span(tf_argument_op.name), (Span){0}));
    body->nodes[body->argument_count++].row = &tf_argument_op;
  }
  for (Reader reader = {body->definition}; proto_next_bytes(&reader, field, &message);)
    TRY(add_node(graph_def, body, proto_bytes(message, TF_NODE_NAME), proto_bytes(message, TF_NODE_OP), message));
  for (int i = 0; i < body->node_count; i++)
    if (link_node(graph_def, body, &body->nodes[i]) != KILN_OK) return error_context("node %s", body->nodes[i].name);
  return KILN_OK;
}

static kiln_status parse_function(TfGraphDef *graph_def, TfBody *body) {
  const Span signature = proto_bytes(body->definition, TF_FUNCTION_SIGNATURE);
  table_free(&body->by_name);
  body->node_count = body->argument_count = body->result_count = 0;
  TRY(parse_nodes(graph_def, body, TF_FUNCTION_NODE, signature));
  body->results = ARENA_NEW(&graph_def->arena, TfEdge, proto_count(signature, TF_OP_OUTPUT));
  if (!body->results) return error_status();
  Reader reader = {signature};
  for (Span output, source; proto_next_bytes(&reader, TF_OP_OUTPUT, &output);) {
    const Span bytes = proto_bytes(output, TF_ARGUMENT_NAME);
    const char *name = arena_copy(&graph_def->arena, bytes.data, bytes.size);
    if (!name) return error_status();
    if (!proto_map_find(body->definition, TF_FUNCTION_RESULT, name, &source))
      return fail(KILN_ERROR_FORMAT, "nothing computes its result %s", name);
    TRY(resolve_edge(graph_def, body, source, &body->results[body->result_count++]));
  }
  return KILN_OK;
}

const TfBody *tf_function(TfGraphDef *graph_def, Span name) {
  TfBody *body = name.size ? table_find(&graph_def->functions_by_name, name.data, name.size) : NULL;
  if (!body) return fail_null(KILN_ERROR_FORMAT, "the function '%.*s' is not in the graph's library", SPAN_TEXT(name));
  if (!body->is_parsed && parse_function(graph_def, body) != KILN_OK) {
    error_prefix("function %s", body->name);
    return NULL;
  }
  body->is_parsed = true;
  return body;
}

static kiln_status index_library(TfGraphDef *graph_def, Span library) {
  Reader reader = {library};
  for (Span definition; proto_next_bytes(&reader, TF_LIBRARY_FUNCTION, &definition);) {
    const Span name = proto_bytes(proto_bytes(definition, TF_FUNCTION_SIGNATURE), TF_OP_NAME);
    TfBody *body = ARENA_NEW(&graph_def->arena, TfBody, 1);
    if (!body) return error_status();
    *body = (TfBody){arena_copy(&graph_def->arena, name.data, name.size), definition, .next = graph_def->functions};
    graph_def->functions = body;
    TRY(body->name ? table_set(&graph_def->functions_by_name, body->name, body) : error_status());
  }
  return KILN_OK;
}

kiln_status tf_graph_def_parse(Span message, TfGraphDef *graph_def) {
  *graph_def = (TfGraphDef){.main = {.name = "", .definition = message, .is_parsed = true}};
  graph_def->producer = proto_integer(proto_bytes(message, TF_GRAPH_VERSIONS), TF_VERSIONS_PRODUCER);
  Reader reader = {message};
  for (Span library; proto_next_bytes(&reader, TF_GRAPH_LIBRARY, &library);) TRY(index_library(graph_def, library));
  return parse_nodes(graph_def, &graph_def->main, TF_GRAPH_NODE, (Span){0});
}

void tf_graph_def_free(TfGraphDef *graph_def) {
  for (TfBody *body = graph_def->functions; body; body = body->next) table_free(&body->by_name);
  table_free(&graph_def->main.by_name);
  table_free(&graph_def->functions_by_name);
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
