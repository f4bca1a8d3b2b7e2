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

static kiln_status lower_message(Importer *importer, Span message, TfCall call, Node **results, int capacity,
                                 int *result_count) {
  const Span op = proto_bytes(message, TF_NODE_OP);
  TfNode node = {"", arena_copy(&importer->arena, op.data, op.size), .input_count = call.count};
  if (!node.op) return error_status();
  TRY(tf_parse_attributes(&importer->arena, message, &node));
  node.row = tf_find_op(node.op);
  call.node = &node;
  call.variant = node.row ? node.row->variant : 0;
  return lower_node(&call, results, capacity, result_count) == KILN_OK ? KILN_OK : error_context("op %s", node.op);
}

kiln_status tensorflow_single_op(Importer *importer, struct json_object *node_def, Node *const *inputs, int input_count,
                                 Node **results, int capacity, int *result_count) {
  for (int i = 0; i < input_count; i++)
    if (!inputs[i]) return error_status();
  Node *shared[TF_MOST_NAMED_RESULTS] = {0};
  const TfCall call = {.graph = importer->graph, .in = (Node **)inputs, .count = input_count, .shared = shared};
  Writer wire = {0};
  kiln_status status = proto_from_json(node_def, tf_node_schema, &wire);
  if (status == KILN_OK) status = lower_message(importer, writer_span(&wire), call, results, capacity, result_count);
  writer_free(&wire);
  return status;
}
