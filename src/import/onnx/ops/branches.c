// If. A condition that is known takes its branch here, and any other becomes a branch in the graph.
#include "base/callbacks.h"
#include "import/onnx/ops/lowering.h"
#include "ops/control_flow.h"

// Both lists are indexed by the condition's value, so the "else" comes first.
typedef struct Choice {
  OnnxCall *call;
  Node *condition;
  const OnnxGraph *graphs[2];
  Node *bodies[2];
  OnnxValue *results[2];
  size_t earlier_layers;
} Choice;

static Node *taken_when(const Choice *choice, int side) {
  return side ? choice->condition : op_not(choice->call->graph, choice->condition);
}

static kiln_status take_known(const Choice *choice, int side) {
  const OnnxScope *scope = choice->call->scope;
  return onnx_run_subgraph(choice->call, choice->graphs[side], scope->body, scope->only_if, NULL,
                           choice->call->results);
}

static kiln_status check(const Choice *choice, int side, OnnxValue *result) {
  Node *checked = op_checked(choice->call->graph, result->tensor, taken_when(choice, side), CHECKED_ASSERTION,
                             choice->call->scope->only_if);
  *result = (OnnxValue){ONNX_TENSOR, result->type, checked};
  return checked ? KILN_OK : error_status();
}

// Takes one branch whatever the condition is, and fails the runs in which it chooses the other. The results that are
// computed carry the check, and one that is known does only if there is no other, so that shapes stay known.
static kiln_status take_only(const Choice *choice, int side) {
  OnnxCall *call = choice->call;
  OnnxValue *known = NULL;
  bool is_checked = false;
  call->scope->evaluator->importer->layers.count = choice->earlier_layers;  // those of both branches are dropped
  TRY(take_known(choice, side));
  for (int i = 0; i < call->result_count; i++) {
    OnnxValue *result = &call->results[i];
    if (!result->tensor || !onnx_wants(call, i)) continue;
    if (node_is_known(result->tensor)) {
      known = result;
    } else {
      TRY(check(choice, side, result));
      is_checked = true;
    }
  }
  if (is_checked) return KILN_OK;
  return known ? check(choice, side, known) : fail(KILN_ERROR_UNSUPPORTED, "its branches give no tensors");
}

static kiln_status run_side(Choice *choice, int side) {
  OnnxCall *call = choice->call;
  Graph *graph = call->graph;
  choice->bodies[side] = op_body(graph, call->scope->body);
  choice->results[side] = ARENA_NEW(&call->scope->evaluator->arena, OnnxValue, call->result_count);
  Node *only_if = op_capture(graph, choice->bodies[side], taken_when(choice, side));
  if (!choice->bodies[side] || !choice->results[side] || !only_if) return error_status();
  return onnx_run_subgraph(call, choice->graphs[side], choice->bodies[side], only_if, NULL, choice->results[side]);
}

// The branch whose results have fewer axes, or -1 if they have as many.
static int side_of_lower_rank(const Choice *choice) {
  for (int i = 0; i < choice->call->result_count; i++) {
    const Node *no = choice->results[0][i].tensor, *yes = choice->results[1][i].tensor;
    if (onnx_wants(choice->call, i) && no && yes && no->shape.rank != yes->shape.rank)
      return yes->shape.rank < no->shape.rank;
  }
  return -1;
}

// PyTorch writes the squeeze of a free size as a branch on whether it is 1. The rest of the model is made for one rank,
// and whoever squeezes expects that to be the lower.
static kiln_status join_sides(const Choice *choice) {
  OnnxCall *call = choice->call;
  const int lower = side_of_lower_rank(choice);
  if (lower >= 0 && node_is_known(choice->condition)) return take_only(choice, lower);
  if (lower >= 0)
    return fail(KILN_ERROR_UNSUPPORTED,
                "its branches give results of different ranks, and the data chooses between them");
  Node *branch = op_branch(call->graph, choice->condition, choice->bodies, 2);
  for (int i = 0; i < call->result_count; i++) {
    if (!onnx_wants(call, i)) continue;
    Node *values[] = {choice->results[0][i].tensor, choice->results[1][i].tensor};
    if (!values[0] || !values[1])
      return fail(KILN_ERROR_UNSUPPORTED, "a branch on the data must give tensors, and no sequences or optionals");
    onnx_declare_type(call, i, choice->results[1][i].type);
    TRY(onnx_give(call, i, op_branch_result(call->graph, branch, values)));
  }
  return KILN_OK;
}

// A model may hold a network for each of two sizes of input, and then only one of them fits the sizes at hand.
static kiln_status branch_at_run_time(Choice *choice) {
  OnnxCall *call = choice->call;
  OnnxEvaluator *evaluator = call->scope->evaluator;
  const size_t earlier_problems = evaluator->problems.count;
  bool has_failed[2];
  choice->earlier_layers = evaluator->importer->layers.count;
  for (int side = 0; side < 2; side++) {
    call->has_failed = false;
    const kiln_status status = run_side(choice, side);
    if (!(has_failed[side] = call->has_failed)) TRY(status);
  }
  if (!has_failed[0] && !has_failed[1]) return join_sides(choice);
  const char *misfit = has_failed[0] == has_failed[1] ? NULL : onnx_forget_misfits(evaluator, earlier_problems);
  call->has_failed = !misfit;
  if (!misfit) return KILN_ERROR_UNSUPPORTED;
  report(evaluator->importer->options->callbacks, KILN_LOG_NOTICE,
         "the %s branch of %.200s does not fit these sizes, so a run that takes it fails (%.300s)",
         has_failed[0] ? "else" : "then", call->node->name, misfit);
  return take_only(choice, has_failed[0]);
}

static kiln_status step_if(OnnxCall *call) {
  if (!call->in[0]) return fail(KILN_ERROR_FORMAT, "its condition must be a tensor");
  Choice choice = {call,
                   op_cast(call->graph, onnx_scalar(call->graph, call->in[0]), KILN_BOOL),
                   {attr_graph(call, "else_branch"), attr_graph(call, "then_branch")}};
  if (!choice.condition || !choice.graphs[0] || !choice.graphs[1]) return error_status();
  for (int side = 0; side < 2; side++)
    if (choice.graphs[side]->inputs.count || choice.graphs[side]->outputs.count != (size_t)call->result_count)
      return fail(KILN_ERROR_FORMAT, "a branch has other inputs or outputs than it should");
  if (node_is_constant(choice.condition)) return take_known(&choice, constant_at(choice.condition, 0) != 0);
  if (node_holds_batch_size(call->graph->sizes, choice.condition))
    return fail_needs_fixed_batch("a branch on the batch size");
  return branch_at_run_time(&choice);
}

const OnnxOp onnx_branch_ops[] = {{"If", 7, 1, 1, .attributes = "then_branch else_branch", .step = step_if}, {0}};
