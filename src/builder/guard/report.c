// What the guard tells the user, and what it records in the plan.
#include <string.h>

#include "base/callbacks.h"
#include "base/hash.h"
#include "builder/guard/guard.h"
#include "plan/ports.h"

enum { NAMES_REPORTED = 12 };

void guard_tell_kept(const Guard *guard, const bool *kept_before, const char *reason) {
  Writer names = {0};
  const char *last = "";
  int count = 0;
  for (size_t i = 0; i < guard->graph->nodes.count; i++) {
    const char *layer = guard->graph->nodes.items[i]->layer;
    if (!guard->keep_float[i] || kept_before[i] || !layer || strcmp(layer, last) == 0) continue;
    if (count++ < NAMES_REPORTED) write_format(&names, count > 1 ? ", %.100s" : "%.100s", layer);
    last = layer;
  }
  if (count > NAMES_REPORTED) write_format(&names, " and %d more", count - NAMES_REPORTED);
  if (count) report(guard->build->options.callbacks, KILN_LOG_NOTICE, "%s: %s", reason, writer_text(&names));
  writer_free(&names);
}

static kiln_status list_kept_layers(const Guard *guard, Table *listed) {
  Plan *plan = &guard->build->plan;
  const char **names = ARENA_NEW(&plan->arena, const char *, guard->graph->nodes.count);
  if (!names) return error_status();
  plan->guard.kept = names;
  for (size_t i = 0; i < guard->graph->nodes.count; i++) {
    const char *layer = guard->graph->nodes.items[i]->layer;
    if (!guard->keep_float[i] || !layer || table_get(listed, layer)) continue;
    names[plan->guard.kept_count++] = layer;
    TRY(table_set(listed, layer, names));
  }
  return KILN_OK;
}

kiln_status guard_record(const Guard *guard, const Measurement *measurement) {
  guard->build->plan.guard = (kiln_guard_info){guard->trial_count, guard->samples.generated, guard->has_own_ranges,
                                               measurement->error, measurement->top1_agreement};
  Table listed = {0};
  const kiln_status status = list_kept_layers(guard, &listed);
  table_free(&listed);
  return status;
}

void guard_tell(const Guard *guard) {
  const Plan *plan = &guard->build->plan;
  const kiln_guard_info *info = &plan->guard;
  Writer text = {0};
  write_format(&text, "%s: the error against fp32 is %.2g", precision_name(plan->precision), info->error);
  if (info->top1_agreement >= 0 && !info->generated)
    write_format(&text, ", and top-1 agreement %.1f%%,", info->top1_agreement * 100);
  const char *kind = info->generated ? "generated" : guard_is_int8(guard) ? "held-out" : "given";
  write_format(&text, " on %lld %s sample%s", (long long)info->samples, kind, info->samples == 1 ? "" : "s");
  if (info->generated && ports_fed(plan->graph) == 1)
    write_format(&text, " from %g to %g", plan->self_test.ranges[0].low, plan->self_test.ranges[0].high);
  write_format(&text, "; %.1f%% of the multiply-adds are in %s", info->reduced_share * 100,
               precision_name(plan->precision));
  if (info->generated)
    write_string(&text, guard_is_int8(guard) && !guard->has_own_ranges
                            ? ". With no --calibrate data, this engine is good for timing only"
                            : ". --calibrate checks it on real data");
  report(guard->build->options.callbacks, KILN_LOG_NOTICE, "%s", writer_text(&text));
  writer_free(&text);
}
