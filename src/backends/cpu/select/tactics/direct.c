// Convolutions and matrix products as they are defined, through the product kernel. The kernel reads each window where
// it lies; only an input that needs padding, or that comes from a ring, is first copied, a block of rows at a time.
#include "backends/cpu/select/tactics/runs.h"
#include "backends/cpu/select/tactics/variants.h"

typedef struct Direct {
  Runs runs;
  // A block of rows stays in the cache while the panels pass over it, each in pieces: some runs, or part of one.
  int32_t block_rows, piece_runs, piece_length;
} Direct;

static bool accepts(const Planner *planner, const Node *node) {
  Convolution shape;
  (void)planner;
  return layer_convolution_of(node, &shape);
}

static void multiply_panel(const Layer *layer, const Direct *direct, Product product) {
  const Runs *runs = &direct->runs;
  const float *input = product.input, *weights = product.weights;
  const Finish finish = product.finish;
  for (int32_t run = 0; run < runs->count; run += direct->piece_runs) {
    for (int32_t at = 0; at < runs->elements; at += direct->piece_length) {
      product.input = input + at;
      product.run_offsets = runs->offsets + run;
      product.run_count = (int32_t)min64(direct->piece_runs, runs->count - run);
      product.run_length = (int32_t)min64(direct->piece_length, runs->elements - at);
      const bool last = run + product.run_count == runs->count && at + product.run_length == runs->elements;
      product.finish = finish_of_piece(finish, run == 0 && at == 0, last);
      const size_t floats = (size_t)product.run_count * (size_t)product.run_length * (size_t)product.columns;
      product.weights = weights;
      product.upcoming = weights += floats;
      product.upcoming_bytes = floats * sizeof(float);
      layer->kernels->product->multiply(&product);
    }
  }
}

static void compute(const Step *step, const Strip *strip) {
  const Layer *layer = step->layer;
  const Direct *direct = step->plan;
  const int64_t total = strip->rows.end - strip->rows.first,
                group_channels = layer->shape.channels / layer->shape.groups;
  const int64_t block_rows = divide_up(total, divide_up(total, direct->block_rows));
  for (int64_t y = strip->rows.first, rows; y < strip->rows.end; y += rows) {
    Product product = {.far_output = !step->host};
    rows = min64(block_rows, strip->rows.end - y);
    runs_aim(layer, &direct->runs, strip, y, &rows, &product);
    const float *input = product.input;
    for (int64_t i = strip->panels.first; i < strip->panels.end; i++) {
      const Panel panel = panel_at(&layer->panels, i);
      product.input = input + panel.group * group_channels;
      product.columns = panel.columns;
      product.weights =
          (const float *)layer->packed->weights + (int64_t)panel.first * direct->runs.count * direct->runs.elements;
      product.finish = layer_finish(layer, strip, y, panel.first);
      multiply_panel(layer, direct, product);
    }
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(variant_claim(planner, step, &shape, VARIANT_DIRECT));
  step->layer->compute = compute;
  return KILN_OK;
}

static kiln_status prepare(Planner *planner, Step *step) {
  Layer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const Window *window = &shape->window;
  Direct *direct = step->plan = ARENA_NEW(&planner->program->arena, Direct, 1);
  if (!direct) return error_status();
  TRY(layer_prepare(planner, step));
  layer->panels = panels_for(layer->kernels, shape->groups, shape->filters / shape->groups,
                             shape->groups > 1 ? 1 : layer->filter_parts);
  TRY(panels_pack(planner->program, shape->kernel, &layer->panels, layer->packed));

  Runs *runs = &direct->runs;
  runs->element_size = sizeof(float);
  TRY(runs_plan(planner, step, window_is_padded(window) || (layer->feeder && !window_is_pointwise(window)), runs));
  const int64_t piece = (int64_t)(planner->settings->cache_bytes / 8 / sizeof(float));
  const int64_t depth = max64(1, piece / panel_at(&layer->panels, 0).columns);
  direct->piece_length = (int32_t)divide_up(runs->elements, divide_up(runs->elements, depth));
  direct->piece_runs = (int32_t)divide_up(runs->count, divide_up(runs->count, max64(1, depth / runs->elements)));
  direct->block_rows = runs_block_rows(planner, layer, runs);
  step->scratch_bytes = runs_copy_bytes(layer, runs, direct->block_rows);
  return KILN_OK;
}

const Tactic cpu_tactic_direct = {"direct", accepts, claim, prepare, cpu_chain_run};
