// Lowers one NodeDef whose operands are at hand.
#include "import/tensorflow/single_op.h"
#include "import/tensorflow/evaluator.h"
#include "ops/checked.h"

#include <string.h>

#include "base/numbers.h"
#include "import/tensorflow/op_table.h"

static int count_results(const TfNode *node, int input_count) {
  if (!node->row->results) return 1;
  if (strcmp(node->row->results, TF_LIST_OF_RESULTS) == 0)
    return (int)tf_integer(node, "num_split", tf_integer(node, "num", tf_integer(node, "num_partitions", input_count)));
  int count = 1;
  for (const char *letter = node->row->results; *letter; letter++) count += *letter == ' ';
  return count;
}

static Node *checked_identity(const TfCall *call) {
  Checked kind;
  Node *holds = tf_assertion_condition(call, call->in[0], &kind);
  return op_checked(call->graph, call->in[0], holds, kind, NULL);
}

static kiln_status lower_node(TfCall *call, Node **results, int capacity, int *result_count) {
  const TfNode *node = call->node;
  TRY(tf_check_call(call));
  const bool checks = tf_is_one_of(node->op, "CheckNumerics CheckNumericsV2 EnsureShape");
  const bool is_identity = checks || tf_is_one_of(node->op, "Identity StopGradient Snapshot");
  if (!is_identity && !node->row->lower) return fail(KILN_ERROR_UNSUPPORTED, "Kiln runs this op only inside a graph");
  *result_count = (int)min64(count_results(node, call->count), capacity);
  for (; call->result < *result_count; call->result++) {
    results[call->result] = checks ? checked_identity(call) : is_identity ? call->in[0] : node->row->lower(call);
    if (!results[call->result]) return error_status();
  }
  return KILN_OK;
}

kiln_status tensorflow_node_def(Importer *importer, Span node_def, Node *const *inputs, int input_count, Node **results,
                                int capacity, int *result_count) {
  const Span op = proto_bytes(node_def, TF_NODE_OP);
  TfNode node = {"", arena_copy(&importer->arena, op.data, op.size), .input_count = input_count};
  if (!node.op) return error_status();
  TRY(tf_parse_attributes(&importer->arena, node_def, &node));
  node.row = tf_find_op(node.op);
  Node *shared[TF_MOST_NAMED_RESULTS] = {0};
  TfCall call = {importer->graph,      &node,           node.row ? node.row->variant : 0, .in = (Node **)inputs,
                 .count = input_count, .shared = shared};
  return lower_node(&call, results, capacity, result_count);
}

kiln_status tensorflow_single_op(Importer *importer, struct json_object *node_def, Node *const *inputs, int input_count,
                                 Node **results, int capacity, int *result_count) {
  for (int i = 0; i < input_count; i++)
    if (!inputs[i]) return error_status();
  Writer wire = {0};
  kiln_status status = proto_from_json(node_def, tf_node_schema, &wire);
  const Span message = writer_span(&wire), op = proto_bytes(message, TF_NODE_OP);
  if (status == KILN_OK &&
      tensorflow_node_def(importer, message, inputs, input_count, results, capacity, result_count) != KILN_OK)
    status = error_context("op %.*s", (int)op.size, op.size ? (const char *)op.data : "");
  writer_free(&wire);
  return status;
}
