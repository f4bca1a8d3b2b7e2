// What a plan stores beside its network: how pixels become its input.
#include <math.h>

#include "base/callbacks.h"
#include "builder/build.h"
#include "builder/own_scaling.h"
#include "graph/bind.h"
#include "passes/layout.h"
#include "plan/ports.h"

enum { FEWEST_LEVELS = 16 };  // that a picture may be left with in an input of integers

// The ops that read the input say where its channels are. Only where none does is that left to the sizes.
static kiln_status find_image_input(Plan *plan, const Shape *shape) {
  ImageLayout layout;
  ImageInput image;
  TRY(layout_of_input(plan->graph, 0, &layout));
  if (layout != IMAGE_LAYOUT_UNKNOWN) plan->preprocess.planar = layout == IMAGE_LAYOUT_PLANAR;
  TRY(preprocess_image_input(&plan->preprocess, shape, &image));
  if (layout == IMAGE_LAYOUT_UNKNOWN || image.planar == plan->preprocess.planar) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "the model reads %s as having %lld channels, and an image has one or three",
              shape_text(shape).text, (long long)shape->dims[shape->rank - (image.planar ? 1 : 3)]);
}

// An input of uint8 takes pixels as they are, as it does in LiteRT's own libraries.
static void adopt_own_normalization(Build *build) {
  Preprocess *preprocess = &build->plan.preprocess;
  const ModelMetadata *own = &build->metadata;
  const kiln_type type = build->plan.graph->inputs.items[0].node->type;
  if (preprocess->scaling_known || !own->has_normalization || type == KILN_UINT8) return;
  preprocess->scaling_known = true;
  for (int c = 0; c < 3; c++) {
    preprocess->mean[c] = own->mean[c];
    preprocess->deviation[c] = own->deviation[c];
  }
}

// The scaling says what values the model was trained on, and is made to give the integers that stand for those. Some
// may lie beyond the input's range, which came from calibration, and they saturate as they did there.
static kiln_status quantize_scaling(Preprocess *preprocess, const ModelMetadata *own, const Port *input) {
  const TypeTraits *traits = type_traits(input->node->type);
  const double least = (double)traits->least, greatest = (double)traits->greatest, slack = (greatest - least) / 4;
  const PixelRange given = preprocess_range(preprocess, preprocess_white(preprocess));
  for (int c = 0; c < 3; c++) {
    preprocess->deviation[c] *= own->input_scale;
    preprocess->mean[c] -= own->input_zero_point * preprocess->deviation[c];
  }
  const PixelRange range = preprocess_range(preprocess, preprocess_white(preprocess));
  if (preprocess_is_sound(preprocess) && range.high - range.low >= FEWEST_LEVELS && range.low >= least - slack &&
      range.high <= greatest + slack)
    return KILN_OK;
  return fail(
      KILN_ERROR_ARGUMENT,
      "input %s is quantised for values from %.4g to %.4g, but the preprocessing gives %.4g to %.4g; choose the "
      "--preprocess that the model was trained with",
      input->name, (least - own->input_zero_point) * own->input_scale,
      (greatest - own->input_zero_point) * own->input_scale, given.low, given.high);
}

static kiln_status check_integer_input(const Preprocess *preprocess, const Port *input) {
  const TypeTraits *traits = type_traits(input->node->type);
  if (!type_is_integer(input->node->type) || !preprocess_changes_levels(preprocess)) return KILN_OK;
  const PixelRange range = preprocess_range(preprocess, preprocess_white(preprocess));
  if (range.high - range.low >= FEWEST_LEVELS && rint(range.low) >= (double)traits->least &&
      rint(range.high) <= (double)traits->greatest)
    return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT,
              "input %s holds %s, but the preprocessing gives fractions from %.4g to %.4g; use --preprocess raw",
              input->name, traits->name, range.low, range.high);
}

// An input whose height and width are both free takes each picture as it is, so only padding can apply to it.
static kiln_status check_fit(const kiln_build_options *options, const Preprocess *preprocess, const Port *input) {
  ImageInput image;
  if (preprocess_image_input(preprocess, &input->node->shape, &image) != KILN_OK || image.height || image.width)
    return KILN_OK;
  if (!options->resize && (!options->fit || preprocess->fit == FIT_PAD)) return KILN_OK;
  return fail(
      KILN_ERROR_ARGUMENT,
      "input %s takes each picture at its own size, so --%s %s would do nothing; give the size to fit to with --shape",
      input->name, options->resize ? "resize" : "fit", options->resize ? options->resize : options->fit);
}

// An input of bytes takes levels from 0 to 255 whatever the model does with them, and one of int8 never can.
static kiln_status heed_own_scaling(Build *build) {
  Preprocess *preprocess = &build->plan.preprocess;
  const kiln_type type = build->plan.graph->inputs.items[0].node->type;
  OwnScaling own = type == KILN_UINT8 ? OWN_SCALING_8_BIT : OWN_SCALING_UNCLEAR;
  if (own == OWN_SCALING_UNCLEAR && type != KILN_INT8) TRY(own_scaling_of(build->plan.graph, &own));
  if (own == OWN_SCALING_UNCLEAR && type == KILN_UINT16) own = OWN_SCALING_DEEP;
  if (own == OWN_SCALING_8_BIT) preprocess->scaling_known = true;
  if (!preprocess_changes_levels(preprocess)) {
    if (own == OWN_SCALING_DEEP) preprocess->levels = LEVELS_STORED;
    if (type == KILN_UINT8) preprocess->levels = LEVELS_TO_255;
  } else if (own == OWN_SCALING_8_BIT && type != KILN_UINT8) {
    // Many such models were in fact trained on pixels that had been scaled already, and no file says which.
    report(build->options.callbacks, KILN_LOG_WARNING,
           "the model seems to take pixels from 0 to 255, so with this preprocessing they are scaled twice; "
           "--preprocess raw leaves them as they are");
  }
  return KILN_OK;
}

kiln_status build_attach_preprocessing(Build *build) {
  Plan *plan = &build->plan;
  const bool requested = preprocess_was_requested(&build->options);
  if (ports_fed(plan->graph) != 1) {
    if (!requested) return KILN_OK;
    return fail(KILN_ERROR_ARGUMENT, "preprocessing needs a model with one input, and this has %d",
                ports_fed(plan->graph));
  }
  const Port *input = &plan->graph->inputs.items[0];
  Graph *bound = graph_bind_symbols(plan->graph, &build->sizes, 0);
  const kiln_status status = bound ? find_image_input(plan, &bound->inputs.items[0].node->shape) : error_status();
  graph_free(bound);
  if (status == KILN_ERROR_MEMORY) return status;
  if (status != KILN_OK && requested && size_is_free(shape_last(&input->node->shape)))
    return fail(KILN_ERROR_SHAPE,
                "input %s cannot be preprocessed, since its shape is %s; fix its channels with --shape, as in NxHxWx3",
                input->name, shape_text_in(plan->graph->sizes, &input->node->shape).text);
  if (status != KILN_OK) return requested ? error_context("input %s cannot be preprocessed", input->name) : KILN_OK;
  TRY(check_fit(&build->options, &plan->preprocess, input));
  adopt_own_normalization(build);
  const bool takes_pixels = input->node->type == KILN_UINT8 && !preprocess_changes_levels(&plan->preprocess);
  if (build->metadata.input_scale > 0 && plan->preprocess.scaling_known && !takes_pixels) {
    TRY(quantize_scaling(&plan->preprocess, &build->metadata, input));
  } else {
    TRY(heed_own_scaling(build));
    TRY(check_integer_input(&plan->preprocess, input));
  }
  if (build->options.resize || !plan->preprocess.scaling_known) return KILN_OK;
  // A plan's settings are what later flags are compared with, and this default differs from format to format.
  return LIST_PUSH(&plan->settings, (kiln_setting){"resize", sampling_name(plan->preprocess.sampling)});
}
