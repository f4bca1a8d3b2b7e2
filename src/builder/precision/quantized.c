// The build of a model that is quantised already, which takes its file's scales and needs no data.
#include <math.h>

#include "base/callbacks.h"
#include "builder/build.h"
#include "builder/comparison.h"
#include "passes/passes.h"
#include "passes/quantized_model.h"

// Calibrating is how to ask for the layers that the file left in floats to be quantised too, and --symmetric asks for
// other zero points than the file's. Both are approximations, so they go through the accuracy check.
kiln_status build_adopt_quantization(Build *build) {
  kiln_build_options *options = &build->options;
  const bool calibrates =
      options->precision == KILN_PRECISION_INT8 && (options->calibrate || options->calibration_data);
  if (calibrates || options->symmetric || !model_is_quantized(build->plan.graph)) return KILN_OK;
  if (options->precision != KILN_PRECISION_FP32 && options->precision != KILN_PRECISION_INT8)
    report(options->callbacks, KILN_LOG_NOTICE,
           "--precision %s has no effect, since the model is quantised already and runs in int8",
           precision_name(options->precision));
  build->is_quantized = true;
  build->plan.precision = options->precision = KILN_PRECISION_INT8;
  return KILN_OK;
}

static kiln_status expect_from_simulator(Build *build) {
  Simulator simulator;
  kiln_status status = simulator_open(build->plan.graph, SIMULATE_ROUNDING, &simulator);
  if (status == KILN_OK) status = build_expect_from(build, &simulator);
  simulator_close(&simulator);
  return status;
}

kiln_status build_lower_quantized_model(Build *build) {
  Plan *plan = &build->plan;
  if (!build->is_quantized) return KILN_OK;
  TRY(precision_lower_quantized_model(plan->graph));
  TRY(passes_dump(plan->graph, PASSES_LAST_DUMP, precision_name(plan->precision)));
  TRY(graph_verify(plan->graph));
  if (!build->knows_expected) TRY(expect_from_simulator(build));
  // A value midway between two steps may round either way on a device, and moves those after it.
  if (isfinite(plan->self_test.tolerance)) plan->self_test.tolerance = (float)(2 * default_tolerance(plan->precision));
  return build_exempt_selected_outputs(build);
}
