// Hash tables of integers, and the hashing of integers.
//
// A table's contents are no operand of its lookups. An initialiser, which no output depends on, puts them in when the
// model is loaded, so that node is searched for.
#include <string.h>

#include "import/tensorflow/evaluator.h"
#include "ops/categories.h"
#include "ops/fingerprint.h"

enum { DEEPEST_INITIALIZER_CALL = 3 };

static bool reads_table(TfScope *scope, const TfNode *node, const TfNode *table) {
  for (int i = 0; i < node->input_count; i++)
    if (tf_trace(scope, node->inputs[i]).edge.node == table) return true;
  return false;
}

static kiln_status find_initializer(TfEvaluator *evaluator, TfScope *scope, const TfNode *table, TfPlace *found) {
  TRY(tf_spend(evaluator, scope->body->node_count));
  for (int i = 0; i < scope->body->node_count && !found->scope; i++) {
    const TfNode *node = &scope->body->nodes[i];
    const bool fills =
        tf_is_one_of(node->op, "LookupTableImport LookupTableImportV2 InitializeTable InitializeTableV2");
    if (fills && node->input_count == 3 && reads_table(scope, node, table)) *found = (TfPlace){scope, {node, 0}};
    if (!tf_is_call(node) || scope->depth >= DEEPEST_INITIALIZER_CALL || !reads_table(scope, node, table)) continue;
    TfScope *callee = tf_new_scope(evaluator, scope, node, tf_function(evaluator->graph_def, tf_callee_name(node)));
    TRY(callee ? find_initializer(evaluator, callee, table, found) : error_status());
  }
  return KILN_OK;
}

static const TfPlace *initializer_of(TfCall *call) {
  TfEvaluator *evaluator = call->evaluator;
  const TfNode *table = tf_trace(call->scope, call->node->inputs[0]).edge.node;
  if (!tf_is_numeric(tf_dtype(call->node, "Tin", TF_INT64)) || !tf_is_numeric(tf_dtype(call->node, "Tout", TF_INT64)))
    return fail_null(KILN_ERROR_UNSUPPORTED, "its table holds strings, and Kiln has no strings");
  if (!tf_is_one_of(table->op, "HashTable HashTableV2"))
    return fail_null(KILN_ERROR_UNSUPPORTED, "its table is a %.80s, and Kiln has no lookup tables but static ones",
                     table->op);
  TfPlace *place = tf_memo(evaluator, NULL, table, MEMO_TABLE, sizeof *place);
  if (!place || (!place->scope && find_initializer(evaluator, &evaluator->root, table, place) != KILN_OK)) return NULL;
  return place->scope ? place
                      : fail_null(KILN_ERROR_UNSUPPORTED,
                                  "the graph does not hold its table's contents: they are in a text file, or freezing "
                                  "left the initialiser out");
}

static kiln_status step_find(TfCall *call) {
  const TfPlace *filler = initializer_of(call);
  if (!filler) return error_status();
  const TfEdge *own = call->node->inputs, *contents = filler->edge.node->inputs;
  const TfValue *values[] = {tf_need(call, call->scope, own[1]), tf_need(call, filler->scope, contents[1]),
                             tf_need(call, filler->scope, contents[2]), tf_need(call, call->scope, own[2])};
  for (size_t i = 0; i < COUNT_OF(values); i++)
    if (!values[i]) return KILN_OK;
  for (size_t i = 0; i < COUNT_OF(values); i++) {
    if (values[i]->kind == TF_FAILED || values[i]->kind == TF_DEAD) {
      call->value->kind = values[i]->kind;
      return KILN_OK;
    }
    TRY(tf_check_tensor(values[i]));
  }
  TRY(tf_give_tensor(
      call, op_find_in_table(call->graph, values[0]->tensor, values[1]->tensor, values[2]->tensor, values[3]->tensor)));
  call->value->guard = values[0]->guard;
  return KILN_OK;
}

// TensorFlow hashes an integer by way of its decimal text, which is never made here.
static kiln_status step_hash(TfCall *call) {
  const TfEdge text = call->node->inputs[0];
  if (strcmp(text.node->op, "AsString") != 0 || text.node->input_count != 1 || tf_integer(text.node, "width", -1) >= 0)
    return fail(KILN_ERROR_UNSUPPORTED, "it hashes strings, and Kiln has no strings");
  if (!tf_need_operands(call, text.node->inputs, 1)) return KILN_OK;
  TRY(tf_check_tensor(call->operands[0]));
  return tf_give_tensor(
      call, op_hash_bucket(call->graph, call->operands[0]->tensor, tf_integer(call->node, "num_buckets", 0)));
}

const TfOp tf_table_ops[] = {
    {"LookupTableFind", 3, TF_LAZY(step_find)},
    {"LookupTableFindV2", 3, TF_LAZY(step_find)},
    {"StringToHashBucketFast", 1, TF_LAZY(step_hash)},
    {0},
};
