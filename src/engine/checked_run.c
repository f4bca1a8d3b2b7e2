// What follows a failed check.
//
// A run that is complete on return is simply run again on the fallback, so only such runs pay for it. A run in the
// caller's stream has returned before its checks are known, and its buffers may have been reused. So its failure is an
// error of a later call, and if the precision was at fault the context moves to the fallback for good, so that a repeat
// succeeds.
#include "engine/checked_run.h"

#include "graph/input_limits.h"

static const char no_fp32_kernels[] = "there are no fp32 kernels for this GPU, which need NVRTC and memory";

// For each kind of check, a node that failed it, or NULL.
typedef struct Failures {
  const Node *of[CHECK_COUNT];
} Failures;

static Failures take_failures(const Runner *runner, Executor *executor) {
  const Graph *graph = executor == runner->fallback ? runner->fallback_graph : runner->current->graph;
  Failures failures = {0};
  for (int check = 0; check < CHECK_COUNT; check++)
    if (executor->failed.nodes[check]) failures.of[check] = graph->nodes.items[executor->failed.nodes[check] - 1];
  executor->failed = (FailedChecks){0};
  if (runner->accepts_indices) failures.of[CHECK_INDEX] = failures.of[CHECK_INPUT_RANGE] = NULL;
  return failures;
}

static bool needs_fallback(const Failures *failures) {
  return failures->of[CHECK_FP16_RANGE] || failures->of[CHECK_OUTLIER] || failures->of[CHECK_INPUT_RANGE];
}

static const char *name_of(const Node *node) { return node->layer ? node->layer : "the network"; }

kiln_status fail_for_index(const Node *gather, int64_t entries) {
  if (gather->as.gather.checked != CHECKED_LOOK_UP)
    return fail(KILN_ERROR_ARGUMENT, "%s got %s", name_of(gather), checked_fault(gather->as.gather.checked));
  return fail(KILN_ERROR_ARGUMENT, "%s got an index out of range; the axis that it indexes has %lld entries",
              name_of(gather), (long long)entries);
}

static const char *input_name(const Runner *runner, const Node *input) {
  return runner->engine->plan.graph->inputs.items[input->index].name;
}

// For the failures that the fallback cannot mend. It succeeds if there are none.
static kiln_status fail_for_data(const Runner *runner, const Failures *failures) {
  const Node *input = failures->of[CHECK_INPUT_RANGE], *gather = failures->of[CHECK_INDEX];
  if (!input) return gather ? fail_for_index(gather, gather->inputs[0]->shape.dims[gather->as.gather.axis]) : KILN_OK;
  return fail(KILN_ERROR_ACCURACY,
              "input %s holds a value far beyond the data that int8 was calibrated on. Scale it as "
              "that data was, and replace values that stand for missing ones; or build with --calibrate and data like "
              "this, or with --precision fp16",
              input_name(runner, input));
}

// Puts what the reduced precision could not hold, and how to avoid that, before the reason for which there is no
// float32 result.
static kiln_status fail_for_range(const Runner *runner, const Failures *failures, const char *outcome) {
  static const char fix[] = "Build with --calibrate and data like this, or with --precision fp32";
  const Node *input = failures->of[CHECK_INPUT_RANGE], *node = failures->of[CHECK_FP16_RANGE];
  const char *name = input ? input_name(runner, input) : NULL;
  if (input && input_has_range(input))
    return fail(KILN_ERROR_ACCURACY,
                "input %s holds a NaN, or a value far outside what int8 was calibrated for; %s. %s", name, outcome,
                fix);
  if (input) return fail(KILN_ERROR_ACCURACY, "a sample of input %s is too small for fp16; %s. %s", name, outcome, fix);
  if (node->op == OP_INPUT)
    return fail(KILN_ERROR_ACCURACY, "an input lies outside the range of fp16; %s. Build with --precision fp32",
                outcome);
  return fail(KILN_ERROR_ACCURACY, "a value overflowed in fp16 at or just before %s; %s. %s", name_of(node), outcome,
              fix);
}

kiln_status runner_collect(Runner *runner, bool wait) {
  const Backend *backend = runner->engine->device.backend;
  if (!backend->collect || !runner->executor) return KILN_OK;
  TRY(backend->collect(runner->executor, wait));
  if (!any_check_failed(&runner->executor->failed)) return KILN_OK;
  const Failures failures = take_failures(runner, runner->executor);
  if (!needs_fallback(&failures) || runner->executor == runner->fallback) {
    if (fail_for_data(runner, &failures) == KILN_OK) return KILN_OK;
  } else if (runner_open_fallback(runner) == KILN_OK && runner->fallback_backend == backend) {
    runner->executor = runner->fallback;
    runner->stays_in_fp32 = true;
    fail_for_range(runner, &failures, "this context now computes in fp32, so repeat the run");
  } else {
    fail_for_range(runner, &failures, no_fp32_kernels);
  }
  return error_context("the results of an earlier run in the stream are wrong");
}

static bool has_device_buffer(const Graph *graph, const RunRequest *request) {
  bool found = false;
  for (size_t i = 0; i < graph->inputs.count; i++) found |= request->inputs[i].place == KILN_DEVICE;
  for (size_t i = 0; i < graph->outputs.count; i++) found |= request->outputs[i].place == KILN_DEVICE;
  return found;
}

static kiln_status run_fallback(Runner *runner, const RunRequest *request, Failures *failures) {
  if (runner_open_fallback(runner) != KILN_OK)
    return fail(KILN_ERROR_ACCURACY, "this input needs plain fp32 arithmetic, which cannot be had: %s",
                kiln_error_message());
  if (runner->fallback_backend != runner->engine->device.backend &&
      has_device_buffer(runner->engine->plan.graph, request))
    return fail_for_range(runner, failures, no_fp32_kernels);
  TRY(runner->fallback_backend->run(runner->fallback, request));
  *failures = take_failures(runner, runner->fallback);
  return KILN_OK;
}

static kiln_status run_fast_kernels(Runner *runner, const RunRequest *request, Failures *failures) {
  TRY(runner_collect(runner, !run_is_deferred(runner->engine->plan.graph, request)));
  TRY(runner->engine->device.backend->run(runner->executor, request));
  *failures = take_failures(runner, runner->executor);
  return KILN_OK;
}

kiln_status runner_try(Runner *runner, const RunRequest *request, bool *passed) {
  Failures failures;
  TRY(run_fast_kernels(runner, request, &failures));
  *passed = !needs_fallback(&failures);
  return *passed ? fail_for_data(runner, &failures) : KILN_OK;
}

kiln_status runner_run(Runner *runner, const RunRequest *request) {
  Failures failures;
  TRY(run_fast_kernels(runner, request, &failures));
  // An index may be computed from a value that went wrong, so only the fallback's verdict on it counts.
  if (needs_fallback(&failures)) TRY(run_fallback(runner, request, &failures));
  return fail_for_data(runner, &failures);
}

// Kernels stop at counts that break a rule, so whatever else failed may follow from that.
static kiln_status check_counts(const Runner *runner, const RunRequest *request, const Failures *failures) {
  const kiln_engine *engine = runner->engine;
  const Node *binder = failures->of[CHECK_SIZE_RULE];
  sizes_evaluate_with(&engine->sizes, &runner->current->sizes, request->counts, runner->size_values);
  TRY(size_rules_check_counts(&engine->sizes, &engine->rules, NULL, runner->size_values));
  return binder ? fail(KILN_ERROR_SHAPE, "the size that %s gives does not suit the network", name_of(binder)) : KILN_OK;
}

kiln_status runner_run_partition(Runner *runner, const RunRequest *request, const Node **wayward_input) {
  Failures failures = {.of[CHECK_FP16_RANGE] = *wayward_input};
  if (!*wayward_input) {
    TRY(runner->engine->device.backend->run(runner->executor, request));
    failures = take_failures(runner, runner->executor);
    const Node *input = failures.of[CHECK_INPUT_RANGE];
    if (input) *wayward_input = runner->engine->plan.graph->nodes.items[input->index];
  }
  if (needs_fallback(&failures)) TRY(run_fallback(runner, request, &failures));
  if (engine_binds_counts(runner->engine)) {
    TRY(check_counts(runner, request, &failures));
    const Node *gather = failures.of[CHECK_INDEX];
    if (gather && !failures.of[CHECK_INPUT_RANGE]) {
      const Node *table = runner->engine->plan.graph->nodes.items[gather->index]->inputs[0];
      return fail_for_index(gather, size_value(runner->size_values, table->shape.dims[gather->as.gather.axis]));
    }
  }
  return fail_for_data(runner, &failures);
}
