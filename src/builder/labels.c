// The names of the classes that a plan stores for its outputs.
#include "formats/labels.h"

#include "builder/build.h"
#include "plan/ports.h"

static bool has_classes(const Node *output, int32_t count) {
  const Shape *shape = &output->shape;
  return shape->rank > 0 && shape_last(shape) == count && !shape_is_batched(shape, shape->rank - 1);
}

kiln_status build_attach_labels(Build *build) {
  if (!build->options.labels) return KILN_OK;
  Plan *plan = &build->plan;
  Labels labels;
  TRY(labels_read(build->options.labels, &plan->arena, &labels));
  plan->labels = ARENA_NEW(&plan->arena, ClassNames, plan->graph->outputs.count);
  if (!plan->labels) return error_status();
  Writer counts = {0};
  bool attached = false;
  for (int i = 0; i < ports_received(plan->graph); i++) {
    const Port *output = &plan->graph->outputs.items[i];
    write_format(&counts, "%s output %s has %lld", i ? " and" : "", output->name,
                 (long long)shape_last(&output->node->shape));
    if (!has_classes(output->node, labels.count)) continue;
    plan->labels[i] = (ClassNames){labels.names, labels.count};
    attached = true;
  }
  if (!attached)
    error_record(KILN_ERROR_SHAPE, "%s: it names %d class%s, but%s; give one name for each class",
                 build->options.labels, labels.count, labels.count == 1 ? "" : "es", writer_text(&counts));
  writer_free(&counts);
  return attached ? KILN_OK : KILN_ERROR_SHAPE;
}
