// Branches.
#include "import/onnx/ops/lowering.h"
static kiln_status step_if(OnnxCall *call) {
  double condition;
  TRY(known_scalar(call->in[0], &condition));
  const OnnxGraph *branch = attr_graph(call, condition != 0 ? "then_branch" : "else_branch");
  if (!branch) return error_status();
  if (branch->inputs.count || branch->outputs.count != (size_t)call->result_count)
    return fail(KILN_ERROR_FORMAT, "its branch has other outputs than it has");
  return onnx_run_subgraph(call, branch, NULL, NULL, call->results);
}
const OnnxOp onnx_control_ops[] = {{"If", 7, 1, 1, .attributes = "then_branch else_branch", .step = step_if}, {0}};
