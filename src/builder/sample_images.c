// Reads images, and preprocesses them as a run would.
#include "builder/sample_images.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "graph/bind.h"
#include "plan/ports.h"

// For the sizes that the graph is bound at.
static kiln_status prepare_resampler(Samples *samples) {
  const Port *input = &samples->graph->inputs.items[0];
  resampler_free(&samples->resampler);
  free(samples->pixels);
  samples->resampler = (Resampler){0};
  samples->pixels = NULL;
  if (resampler_init(&samples->resampler, &samples->plan->preprocess, &input->node->shape, input->node->type) !=
      KILN_OK)
    return error_context("%s: input %s cannot take images", samples->name, input->name);
  samples->pixels = HEAP_NEW(float, node_elements(input->node));
  return samples->pixels ? KILN_OK : error_status();
}

const char *sample_images_path(const Samples *samples, int64_t index, int32_t row) {
  return samples->images.paths[(size_t)(index * samples->images_per_run + row) % samples->images.count];
}

// They are the picture's own, padded as the preprocessing says, just as in a run.
static kiln_status sizes_of_picture(const Plan *plan, const kiln_frame *frame, SymbolValues *sizes) {
  const Node *input = plan->graph->inputs.items[0].node;
  ImageInput image;
  Cutter cutter;
  TRY(preprocess_image_input(&plan->preprocess, &input->shape, &image));
  TRY(cutter_init(&cutter, &plan->preprocess, &input->shape, input->type));
  const kiln_status status = cutter_fit(&cutter, frame, NULL);
  const int32_t sides[] = {cutter.recipe.height, cutter.recipe.width};
  cutter_free(&cutter);
  TRY(status);
  const Size *axes = input->shape.dims + image.height_axis;
  if (size_is_free(axes[0]) && axes[0] == axes[1] && sides[0] != sides[1])
    return fail(KILN_ERROR_SHAPE, "it is %dx%d, but the model takes square pictures", sides[1], sides[0]);
  for (int i = 0; i < 2; i++)
    if (size_is_free(axes[i])) sizes->of[size_symbol_number(plan->graph->sizes, axes[i])] = sides[i];
  return KILN_OK;
}

static kiln_status bind_to_image(Samples *samples, const kiln_frame *image) {
  const Graph *graph = samples->plan->graph;
  if (!graph_has_free_sizes(graph)) return KILN_OK;
  SymbolValues sizes = samples->sizes;
  TRY(sizes_of_picture(samples->plan, image, &sizes));
  TRY(samples_bind(samples, &sizes));
  return prepare_resampler(samples);
}

// The first image of a run gives it its sizes.
static kiln_status read_images(Samples *samples, int64_t index) {
  for (int32_t row = 0; row < samples->images_per_run; row++) {
    kiln_frame image;
    TRY(kiln_image_read(sample_images_path(samples, index, row), &image));
    kiln_status status = row ? KILN_OK : bind_to_image(samples, &image);
    if (status == KILN_OK)
      status = resampler_run(&samples->resampler, &image, NULL, 1,
                             samples->pixels + (size_t)row * samples->resampler.sample_floats);
    kiln_image_free(&image);
    if (status != KILN_OK) return error_context("%s", sample_images_path(samples, index, row));
  }
  return KILN_OK;
}

kiln_status sample_images_open(Samples *samples) {
  const Graph *graph = samples->graph;
  TRY(kiln_image_list_add(&samples->images, samples->name));
  if (ports_fed(graph) != 1)
    return fail(KILN_ERROR_ARGUMENT, "%s: the model has %d inputs, so it needs a .npz file and not images",
                samples->name, ports_fed(graph));
  TRY(samples_bind_given(samples, NULL));
  TRY(prepare_resampler(samples));
  const Node *input = samples->graph->inputs.items[0].node;
  samples->images_per_run = (int32_t)((size_t)node_elements(input) / samples->resampler.sample_floats);
  samples->count = divide_up((int64_t)samples->images.count, samples->images_per_run);
  return samples->bound ? read_images(samples, 0) : KILN_OK;
}

kiln_status sample_images_load(Samples *samples, int64_t index, Simulator *simulator) {
  TRY(read_images(samples, index));
  TRY(simulator_bind(simulator, &samples->sizes));
  const kiln_buffer *input = simulator->inputs;
  elements_convert(KILN_FLOAT32, samples->pixels, input->type, input->data, input->bytes / type_size(input->type));
  return KILN_OK;
}
