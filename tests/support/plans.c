// Makes plans for tests.
#include "support/plans.h"

#include <math.h>

#include "graph/bind.h"
#include "graph/counts.h"

static kiln_status flatten(kiln_status status, PlanImage *image, Writer *bytes) {
  for (size_t i = 0; status == KILN_OK && i < image->parts.count; i++)
    write_bytes(bytes, image->parts.items[i].data, image->parts.items[i].size);
  plan_image_free(image);
  return status == KILN_OK ? writer_status(bytes) : status;
}

kiln_status sections_to_bytes(const Sections *sections, Writer *bytes) {
  PlanImage image = {0};
  return flatten(sections_write(sections, &image), &image, bytes);
}

kiln_status plan_to_bytes(const Plan *plan, Writer *bytes) {
  PlanImage image = {0};
  return flatten(plan_write(plan, NULL, &image), &image, bytes);
}

kiln_status plan_around(Graph *graph, Plan *plan) {
  *plan = (Plan){graph, .backend = "cpu", .batches = {1}, .batch_count = 1};
  if (!graph) return error_status();
  TRY(preprocess_from_options(&(kiln_build_options){.preprocess = "unit"}, &plan->preprocess));
  Graph *estimate = graph_has_counts(graph) ? graph_bind_symbols(graph, &plan->self_test.sizes, 0) : NULL;
  const kiln_status created = self_test_create(estimate ? estimate : graph, &plan->arena, &plan->self_test);
  graph_free(estimate);
  TRY(created);
  plan->self_test.tolerance = INFINITY;
  for (size_t i = 0; i < graph->inputs.count; i++) plan->self_test.ranges[i] = (ValueRange){-2, 2};
  return KILN_OK;
}
