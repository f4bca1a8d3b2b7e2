// What the accuracy check tells the user, and what it records in the plan.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/hash.h"
#include "builder/precision/check.h"
#include "plan/ports.h"

enum { NAMES_REPORTED = 12 };

void report_fallback(const AccuracyCheck *check, const bool *kept_before, const char *reason) {
  Writer names = {0};
  const char *last = "";
  int count = 0;
  for (size_t i = 0; i < check->graph->nodes.count; i++) {
    const char *layer = check->graph->nodes.items[i]->layer;
    if (!check->keep_float[i] || kept_before[i] || !layer || strcmp(layer, last) == 0) continue;
    if (count++ < NAMES_REPORTED) write_format(&names, count > 1 ? ", %.100s" : "%.100s", layer);
    last = layer;
  }
  if (count > NAMES_REPORTED) write_format(&names, " and %d more", count - NAMES_REPORTED);
  if (count) report(check->build->options.callbacks, KILN_LOG_NOTICE, "%s: %s", reason, writer_text(&names));
  writer_free(&names);
}

void report_excess(const AccuracyCheck *check, const bool *kept_before, const Limits *limits,
                   const Measurement *measurement) {
  static const char *const errors[] = {[METRIC_ERROR] = "the error",
                                       [METRIC_SPREAD_ERROR] = "the error against the spread",
                                       [METRIC_LOGIT_ERROR] = "the error in the logits"};
  const Metric metric = limits_find_excess(limits, measurement);
  const char *precision = precision_name(check->build->plan.precision), *output = measurement->outputs[metric];
  const double value = measurement->worst[metric], limit = limits->most[metric];
  const bool generated = check->samples.generated;
  char reason[512];
  if (metric == METRIC_DISAGREEMENT)
    snprintf(reason, sizeof reason,
             "in %s the top-1 agreement of %.200s would be %.1f%%, below %g%%, so these layers stay in fp32", precision,
             output, 100 * (1 - value), 100 * (1 - limit));
  else
    snprintf(reason, sizeof reason,
             "in %s %s of %.200s would be %.2g, above the %s of %g%s, so these layers stay in fp32", precision,
             errors[metric], output, value, generated ? "limit" : "tolerance", limit,
             generated ? " for generated samples" : "");
  report_fallback(check, kept_before, reason);
}

static kiln_status list_kept_layers(const AccuracyCheck *check, Table *listed) {
  Plan *plan = &check->build->plan;
  const char **names = ARENA_NEW(&plan->arena, const char *, check->graph->nodes.count);
  if (!names) return error_status();
  plan->accuracy_check.kept = names;
  for (size_t i = 0; i < check->graph->nodes.count; i++) {
    const char *layer = check->graph->nodes.items[i]->layer;
    if (!check->keep_float[i] || !layer || table_get(listed, layer)) continue;
    names[plan->accuracy_check.kept_count++] = layer;
    TRY(table_set(listed, layer, names));
  }
  return KILN_OK;
}

kiln_status report_record(const AccuracyCheck *check, const Measurement *measurement) {
  const double disagreement = measurement->worst[METRIC_DISAGREEMENT];
  check->build->plan.accuracy_check = (kiln_accuracy_check){
      .samples = check->test_count,
      .generated = check->samples.generated,
      .own_ranges = check->has_own_ranges,
      .error = fmax(measurement->worst[METRIC_ERROR], 0),
      .top1_agreement = disagreement < 0 ? -1 : 1 - disagreement,
      .held_out_samples = check_is_int8(check) ? check->held_out_count : -1,
      .spread_error = measurement->worst[METRIC_SPREAD_ERROR],
      .logit_error = measurement->worst[METRIC_LOGIT_ERROR],
  };
  Table listed = {0};
  const kiln_status status = list_kept_layers(check, &listed);
  table_free(&listed);
  return status;
}

static void write_samples(const AccuracyCheck *check, Writer *text) {
  const Plan *plan = &check->build->plan;
  const bool generated = check->samples.generated;
  write_format(text, "on %lld %s sample%s", (long long)check->test_count, generated ? "generated" : "given",
               check->test_count == 1 ? "" : "s");
  if (generated && ports_fed(plan->graph) == 1)
    write_format(text, " from %g to %g", plan->self_test.ranges[0].low, plan->self_test.ranges[0].high);
  if (!generated && check->held_out_count) write_format(text, " (%lld held out)", (long long)check->held_out_count);
}

void report_summary(const AccuracyCheck *check) {
  const Plan *plan = &check->build->plan;
  const kiln_accuracy_check *info = &plan->accuracy_check;
  Writer text = {0};
  write_format(&text, "%s: the error against fp32 is %.2g ", precision_name(plan->precision), info->error);
  write_samples(check, &text);
  if (info->logit_error >= 0 && !check_is_int8(check)) write_format(&text, ", %.2g in the logits", info->logit_error);
  if (info->spread_error >= 0) write_format(&text, ", %.2g against the spread", info->spread_error);
  if (info->top1_agreement >= 0 && !info->generated)
    write_format(&text, ", with top-1 agreement %.1f%%", info->top1_agreement * 100);
  write_format(&text, "; %.1f%% of the multiply-adds are in %s", info->reduced_share * 100,
               precision_name(plan->precision));
  if (info->generated)
    write_string(&text, check_is_for_timing_only(check)
                            ? ". With no --calibrate data, this engine is good for timing only"
                            : ". --calibrate checks it on real data");
  report(check->build->options.callbacks, KILN_LOG_NOTICE, "%s", writer_text(&text));
  writer_free(&text);
}
