// What follows a failed check.
//
// A run that is complete on return is simply run again on the fallback, so only such runs pay for it. A run in the
// caller's stream has returned before its checks are known, and its buffers may have been reused. So its failure is an
// error of a later call, and after an overflow the context moves to the fallback for good, so that a repeat succeeds.
#include "engine/checked_run.h"

static const char no_fp32_kernels[] = "there are no fp32 kernels for this GPU, which need NVRTC and memory";

static FailedChecks take_failures(const Runner *runner, Executor *executor) {
  FailedChecks failed = executor->failed;
  executor->failed = (FailedChecks){0};
  if (runner->accepts_indices) failed.nodes[CHECK_INDEX] = 0;
  return failed;
}

static const Node *failing_node(const Runner *runner, const FailedChecks *failed, Check check) {
  return runner->current->graph->nodes.items[failed->nodes[check] - 1];
}

static const char *name_of(const Node *node) { return node->layer ? node->layer : "the network"; }

static kiln_status fail_for_index(const Runner *runner, const FailedChecks *failed) {
  const Node *gather = failing_node(runner, failed, CHECK_INDEX);
  if (gather->as.gather.checked != CHECKED_LOOK_UP)
    return fail(KILN_ERROR_ARGUMENT, "%s got %s", name_of(gather), checked_fault(gather->as.gather.checked));
  const long long entries = gather->inputs[0]->shape.dims[gather->as.gather.axis];
  return fail(KILN_ERROR_ARGUMENT, "%s got an index out of range; the axis that it indexes has %lld entries",
              name_of(gather), entries);
}

// Puts the overflow, and how to avoid it, before the reason for which there is no float32 result.
static kiln_status fail_for_overflow(const Runner *runner, const FailedChecks *failed, const char *outcome) {
  const Node *node = failing_node(runner, failed, CHECK_FP16_RANGE);
  if (node->op == OP_INPUT)
    return fail(KILN_ERROR_ACCURACY, "an input lies outside the range of fp16; %s. Build with --precision fp32",
                outcome);
  return fail(KILN_ERROR_ACCURACY,
              "a value overflowed in fp16 at or just before %s; %s. Build with --calibrate and data like this, or with "
              "--precision fp32",
              name_of(node), outcome);
}

kiln_status runner_collect(Runner *runner, bool wait) {
  const Backend *backend = runner->engine->device.backend;
  if (!backend->collect || !runner->executor) return KILN_OK;
  TRY(backend->collect(runner->executor, wait));
  const FailedChecks failed = take_failures(runner, runner->executor);
  if (!any_check_failed(&failed)) return KILN_OK;
  if (!check_failed(&failed, CHECK_FP16_RANGE)) {
    fail_for_index(runner, &failed);
  } else if (runner_open_fallback(runner) == KILN_OK && runner->fallback_backend == backend) {
    runner->executor = runner->fallback;
    runner->stays_in_fp32 = true;
    fail_for_overflow(runner, &failed, "this context now computes in fp32, so repeat the run");
  } else {
    fail_for_overflow(runner, &failed, no_fp32_kernels);
  }
  return error_context("the results of an earlier run in the stream are wrong");
}

static bool has_device_buffer(const Graph *graph, const RunRequest *request) {
  bool found = false;
  for (size_t i = 0; i < graph->inputs.count; i++) found |= request->inputs[i].place == KILN_DEVICE;
  for (size_t i = 0; i < graph->outputs.count; i++) found |= request->outputs[i].place == KILN_DEVICE;
  return found;
}

static kiln_status run_fallback(Runner *runner, const RunRequest *request, FailedChecks *failed) {
  if (runner_open_fallback(runner) != KILN_OK)
    return fail(KILN_ERROR_ACCURACY, "this input needs plain fp32 arithmetic, which cannot be had: %s",
                kiln_error_message());
  if (runner->fallback_backend != runner->engine->device.backend &&
      has_device_buffer(runner->engine->plan.graph, request))
    return fail_for_overflow(runner, failed, no_fp32_kernels);
  TRY(runner->fallback_backend->run(runner->fallback, request));
  *failed = take_failures(runner, runner->fallback);
  return KILN_OK;
}

kiln_status runner_run(Runner *runner, const RunRequest *request) {
  TRY(runner_collect(runner, !run_is_deferred(runner->engine->plan.graph, request)));
  TRY(runner->engine->device.backend->run(runner->executor, request));
  FailedChecks failed = take_failures(runner, runner->executor);
  // An index may be computed from a value that went wrong, so only the fallback's verdict on it counts.
  if (check_failed(&failed, CHECK_FP16_RANGE) || check_failed(&failed, CHECK_OUTLIER))
    TRY(run_fallback(runner, request, &failed));
  return check_failed(&failed, CHECK_INDEX) ? fail_for_index(runner, &failed) : KILN_OK;
}
