// Prints a layer's constants and its epilogue.
#include "backends/cuda/compile/tactics/epilogue.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/compile/tactics/range_checks.h"
#include "base/types.h"
#include "graph/convolution.h"

typedef struct EpiloguePrinter {
  Kernel *kernel;
  const Network *network;
  const Layer *layer;
  const SharedTensors *shared;
} EpiloguePrinter;

static bool is_in_shared(const EpiloguePrinter *printer, const Node *node) {
  return printer->shared && printer->shared->contains(printer->shared->user, node);
}

// What the part's values are, as a multiple of their real values.
static float unit_of(const EpiloguePrinter *printer, const LayerPart *part) {
  if (!part->gain) return 1;
  return part->gain * (is_in_shared(printer, part_result(part)) ? printer->shared->quantum : 1);
}

// Whether some window may leave the input along the axis.
static bool overhangs(const Layer *layer, const KSegment *segment, int axis) {
  const Window *window = &segment->window;
  const Size inputs = image_side(segment->image, axis), results = image_side(layer->result, axis);
  if (size_is_free(inputs) || size_is_free(results)) return window->before[axis] || window->after[axis];
  return window->before[axis] || (results - 1) * window->stride[axis] + window_extent(window, axis) > inputs;
}

static void emit_segment(const EpiloguePrinter *printer, const KSegment *segment, const char *name) {
  Kernel *kernel = printer->kernel;
  const Layer *layer = printer->layer;
  const Window *window = &segment->window;
  const ImageSizes input = segment->image.sizes, result = layer->result.sizes;
  emit(kernel, "  struct %s {\n    enum { CHANNELS = %d, PITCH = %d, GROUPS = %d,\n", name, segment->image.channels,
       (int)placement_of(printer->network, segment->input)->pitch, segment->groups);
  emit(
      kernel, "           ROWS = %d, COLUMNS = %d, STRIDE_Y = %d, STRIDE_X = %d, DILATION_Y = %d, DILATION_X = %d };\n",
      window->size[0], window->size[1], window->stride[0], window->stride[1], window->dilation[0], window->dilation[1]);
  emit(
      kernel, "    static constexpr bool OVERHANGS_Y = %d, OVERHANGS_X = %d, SAME_PIXELS = %d;\n",
      overhangs(layer, segment, 0), overhangs(layer, segment, 1),
      window->stride[0] == 1 && window->stride[1] == 1 && input.height == result.height && input.width == result.width);
  EMIT_SIZES(kernel, {"height", input.height}, {"width", input.width}, {"top", window->before[0]},
             {"left", window->before[1]});
  emit(kernel, "    typedef %s Element;\n", element_type_name(segment->input->type));
  const bool is_int8 = segment->input->type == KILN_INT8;
  emit(kernel, "    enum { ZERO_POINT = %d };\n    static DEVICE float scale() { return %s; }\n",
       is_int8 ? segment->input->quantization.zero_point : 0, is_int8 ? scale_text(segment->input).text : "1");
  if (!is_in_shared(printer, segment->input)) {
    emit(kernel, "    static DEVICE const Element *input(const Arguments &a) { return a.p%d; }\n",
         kernel_read(kernel, segment->input));
    emit_range_check(kernel, "check_input", segment->input,
                     printer->layer->is_fp16 && input_may_overflow(printer->network, segment->input));
  }
  emit(kernel, "  };\n");
}

// A pointer to the operand's pixel.
static void emit_operand_pixel(const EpiloguePrinter *printer, const EpilogueOperand *operand) {
  Kernel *kernel = printer->kernel;
  const ImageSizes image = image_of(printer->network, operand->source).sizes;
  const int pitch = (int)placement_of(printer->network, operand->source)->pitch;
  emit(kernel, "a.p%d + ", kernel_read(kernel, operand->source));
  if (operand->kind == OPERAND_TENSOR && operand->source == operand->node) {
    emit(kernel, "at.pixel * %d", pitch);
    return;
  }
  emit(kernel, "((at.n * %s + at.y * %d + %d) * ", SIZE_CODE(kernel, image.batch != 1 ? image.height : 0),
       image.height != 1 ? operand->step[0] : 0, operand->start[0]);
  emit(kernel, "%s + at.x * %d + %d) * %d", SIZE_CODE(kernel, image.width), image.width != 1 ? operand->step[1] : 0,
       operand->start[1], pitch);
}

// Whole vectors are fetched ahead, as they are stored. The rest is read where it is used.
static bool is_fetched(const Layer *layer, const EpilogueOperand *operand) {
  return operand->kind == OPERAND_TENSOR && layer->part_count == 1 && layer->result.channels % 8 == 0;
}

static void emit_fetch(const EpiloguePrinter *printer) {
  Kernel *kernel = printer->kernel;
  const LayerPart *part = printer->layer->parts;
  emit(kernel, "  template <int N> struct Operands {");
  for (int i = 0; i < part->operand_count; i++)
    if (is_fetched(printer->layer, &part->operands[i]) && !is_in_shared(printer, part->operands[i].source))
      emit(kernel, " Stored<%s, N> operand%d;", element_type_name(part->operands[i].source->type), i);
  emit(kernel,
       " };\n  template <int N, class At> static DEVICE Operands<N> fetch(const Arguments &a, const At &at) {\n"
       "    Operands<N> fetched;\n");
  for (int i = 0; i < part->operand_count; i++) {
    const EpilogueOperand *operand = &part->operands[i];
    if (!is_fetched(printer->layer, operand) || is_in_shared(printer, operand->source)) continue;
    emit(kernel, "    fetched.operand%d = *(const Stored<%s, N> *)(", i, element_type_name(operand->source->type));
    emit_operand_pixel(printer, operand);
    emit(kernel, " + at.channel);\n");
  }
  emit(kernel,
       "    return fetched;\n  }\n  template <class At> static DEVICE void prefetch_operands(const Arguments &a, const "
       "At &at) "
       "{\n");
  for (int i = 0; i < part->operand_count; i++) {
    if (!is_fetched(printer->layer, &part->operands[i]) || is_in_shared(printer, part->operands[i].source)) continue;
    emit(kernel, "    prefetch(");
    emit_operand_pixel(printer, &part->operands[i]);
    emit(kernel, " + at.channel);\n");
  }
  emit(kernel, "  }\n");
}

static void emit_operand_elements(const EpiloguePrinter *printer, const LayerPart *part, int index) {
  Kernel *kernel = printer->kernel;
  const EpilogueOperand *operand = &part->operands[index];
  if (is_in_shared(printer, operand->source)) {
    printer->shared->emit_read(printer->shared->user, part, operand);
  } else if (is_fetched(printer->layer, operand)) {
    emit(kernel, operand->source->type == KILN_INT8 ? "fetched.operand%d" : "fetched.operand%d.get()", index);
  } else if (shape_last(&operand->source->shape) == 1) {
    emit(kernel, "splat<N>(to_float(*(");
    emit_operand_pixel(printer, operand);
    emit(kernel, ")))");
  } else {
    emit(kernel, "load_channels<N, %d>(", part->filters);
    emit_operand_pixel(printer, operand);
    emit(kernel, ", channel)");
  }
}

static void emit_operand(const EpiloguePrinter *printer, const LayerPart *part, int index) {
  Kernel *kernel = printer->kernel;
  const EpilogueOperand *operand = &part->operands[index];
  const bool in_shared = is_in_shared(printer, operand->source);
  emit(kernel, "      const Floats<N> operand%d = ", index);
  if (operand->kind == OPERAND_SCALAR) {
    emit(kernel, "splat<N>(%s)", float_text((float)constant_at(operand->node, 0)).text);
  } else if (operand->source->type == KILN_INT8 && !(in_shared && operand->kind == OPERAND_CHANNELS)) {
    const Quantization *quantization = &operand->source->quantization;
    const float scale = quantization->scales[0] * unit_of(printer, part) / (in_shared ? printer->shared->quantum : 1);
    emit(kernel, "dequantize<%d>(", in_shared ? 0 : quantization->zero_point);
    emit_operand_elements(printer, part, index);
    emit(kernel, ", %s)", float_text(scale).text);
  } else {
    emit_operand_elements(printer, part, index);
  }
  emit(kernel, ";\n");
}

// Whether the node is a clamp whose bounds round to the ends of its int8 range, as a ReLU's do.
static bool saturation_clamps(const Node *node) {
  if (!node_is_map(node, MAP_CLAMP) || node->type != KILN_INT8) return false;
  const double scale = node->quantization.scales[0], zero = node->quantization.zero_point;
  return rint(node->as.map.a / scale) + zero <= INT8_MIN && rint(node->as.map.b / scale) + zero >= INT8_MAX;
}

// The commonest activations have cheaper forms than their formulas; those of the sigmoid and GELU are exact enough only
// for a narrow type.
static void emit_function(Kernel *kernel, const Node *node, Map map, const char *const *operands) {
  if (saturation_clamps(node)) {
    emit(kernel, "%s", operands[0]);
  } else if (map.function == MAP_CLAMP && map.b == INFINITY) {
    emit(kernel, "at_least(%s, %s)", operands[0], float_text(map.a).text);
  } else if (map.function == MAP_CLAMP && map.a <= map.b) {
    emit(kernel, "at_most(at_least(%s, %s), %s)", operands[0], float_text(map.a).text, float_text(map.b).text);
  } else if ((map.function == MAP_SIGMOID || map.function == MAP_SWISH) && node->type != KILN_FLOAT32) {
    emit(kernel, "quick_sigmoid(%s) * %s", operands[0], map.function == MAP_SWISH ? operands[0] : "1");
  } else if ((map.function == MAP_GELU || map.function == MAP_GELU_TANH) && node->type != KILN_FLOAT32) {
    emit(kernel, "quick_%s(%s)", function_info(map.function)->name, operands[0]);
  } else {
    emit_map(kernel, map, ARITHMETIC_FLOAT, operands);
  }
}

static bool is_read_inside(const LayerPart *part, const Node *value) {
  for (int i = 1; i < part->value_count; i++)
    for (int j = 0; j < part->values[i]->input_count; j++)
      if (part->values[i]->inputs[j] == value) return true;
  return false;
}

static void emit_value(const EpiloguePrinter *printer, const LayerPart *part, int index) {
  const Node *node = part->values[index];
  char vectors[3][24] = {""}, names[3][32] = {""};
  for (int i = 0; i < node->input_count; i++) {
    const int value = part_value_index(part, node->inputs[i]);
    int operand = 0;
    while (value < 0 && part->operands[operand].node != node->inputs[i]) operand++;
    const char *name = value < 0 ? "operand" : node->inputs[i]->type == KILN_INT8 ? "rounded" : "value";
    snprintf(vectors[i], sizeof vectors[i], "%s%d", name, value < 0 ? operand : value);
    snprintf(names[i], sizeof names[i], "%.23s.at[i]", vectors[i]);
  }
  Map map = node->as.map;
  if (part->gain) map = (Map){map.function, map.a * unit_of(printer, part), map.b * unit_of(printer, part)};

  if (node_is_map(node, MAP_CLAMP) && map.a <= map.b && !is_read_inside(part, node) && node->type != KILN_INT8) {
    emit(printer->kernel, "      const Clamped<N> value%d = {%s, %s, %s};\n", index, vectors[0], float_text(map.a).text,
         float_text(map.b).text);
    return;
  }
  emit(printer->kernel, "      Floats<N> value%d;\n      UNROLL for (int i = 0; i < N; i++) value%d.at[i] = ", index,
       index);
  if (node->op == OP_MAP) {
    emit_function(printer->kernel, node, map, (const char *[]){names[0], names[1], names[2]});
  } else {
    emit(printer->kernel, "%s", names[0]);
  }
  emit(printer->kernel, ";\n");
}

// Later values see an int8 one as it would be stored.
static void emit_rounding(Kernel *kernel, const Node *node, int index) {
  emit(kernel, "      Floats<N> rounded%d;\n      UNROLL for (int i = 0; i < N; i++) rounded%d.at[i] = ", index, index);
  emit(kernel, "fake_quantize<%d>(value%d.at[i], %s, %s);\n", node->quantization.zero_point, index,
       inverse_scale_text(node).text, scale_text(node).text);
}

static void emit_shared_store(const EpiloguePrinter *printer, const LayerPart *part, int index) {
  const Node *node = part->values[index];
  char value[160];
  snprintf(value, sizeof value, "value%d", index);
  if (node->type == KILN_INT8 && !part->gain)
    snprintf(value, sizeof value, "dequantize<0>(value%d, %s * %s)", index, inverse_scale_text(node).text,
             float_text(printer->shared->quantum).text);
  printer->shared->emit_write(printer->shared->user, node, value);
}

static void emit_store(const EpiloguePrinter *printer, const LayerPart *part, int index) {
  Kernel *kernel = printer->kernel;
  const Node *node = part->values[index];
  const PixelShuffle *shuffle = &part->pixel_shuffle;
  const bool shuffled = shuffle->phases[0] && node == part_result(part);
  const ImageShape image = image_of(printer->network, node);
  const int channels = shuffled ? image.channels : part->filters;
  const int pitch = is_dense(printer->network, node) ? channels : (int)placement_of(printer->network, node)->pitch;
  if (shuffled) {
    emit(kernel, "      const Coord to = interleaved<%d, %d, %d, %d, %d>(at, channel, %s, ", shuffle->phases[0],
         shuffle->phases[1], shuffle->skipped[0], shuffle->skipped[1], channels, SIZE_CODE(kernel, image.sizes.height));
    emit(kernel, "%s);\n      if (to.pixel >= 0)", SIZE_CODE(kernel, image.sizes.width));
  }
  char arguments[96];
  snprintf(arguments, sizeof arguments, "a.p%d + %s.pixel * %d, %s, value%d", kernel_write(kernel, node),
           shuffled ? "to" : "at", pitch, shuffled ? "to.channel" : "channel", index);
  if (node->type == KILN_INT8) {
    const FloatText requantize_scale =
        part->gain ? float_text(part->gain / unit_of(printer, part)) : inverse_scale_text(node);
    emit(kernel, "      store_requantized<N, %d, %d>(%s, %s);\n", channels, node->quantization.zero_point, arguments,
         requantize_scale.text);
  } else {
    emit(kernel, "      store_channels<N, %d>(%s);\n", channels, arguments);
  }
}

static void emit_check(const EpiloguePrinter *printer, const LayerPart *part, int index, bool may_be_infinite) {
  Kernel *kernel = printer->kernel;
  emit(kernel, "      Fp16Range<N, %d, %d>::check(", part->filters, may_be_infinite);
  if (printer->shared)
    emit(kernel, "at.amax");
  else
    emit(kernel, "a.p%d", kernel_check(kernel, CHECK_FP16_RANGE, part->values[index]));
  emit(kernel, ", channel, value%d);\n", index);
}

static bool is_quantized_mean(const Layer *layer) {
  const Node *input = layer->segments[0].input;
  return layer->kind == LAYER_POOL && layer->reduction == REDUCE_MEAN && input->type == KILN_INT8 &&
         stored_alike(input, layer->parts->values[0]);
}

static void emit_epilogue(const EpiloguePrinter *printer) {
  Kernel *kernel = printer->kernel;
  const Layer *layer = printer->layer;
  emit(kernel,
       "  template <int N, class At>\n"
       "  static DEVICE void epilogue(const Arguments &a, const At &at, const Operands<N> &fetched, const Floats<N> "
       "&%s) {\n    ",
       layer_only_maps(layer)     ? ""
       : is_quantized_mean(layer) ? "mean"
                                  : "value0");
  if (is_quantized_mean(layer))
    emit(kernel, "const Floats<N> value0 = snap_mean(mean, %s, %s);\n    ",
         inverse_scale_text(layer->segments[0].input).text, scale_text(layer->segments[0].input).text);
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    const bool last = part == layer->parts + layer->part_count - 1;
    if (!last) emit(kernel, "if (at.channel < %d) ", part->first_filter + part->filters);
    emit(kernel, "{\n      const int channel = at.channel - %d;\n", part->first_filter);
    for (int i = 0; i < part->operand_count; i++) emit_operand(printer, part, i);
    const EpilogueRange range =
        epilogue_range(printer->network, layer, part, printer->shared && printer->shared->accumulates_in_fp16);
    for (int i = 0; i < part->value_count; i++) {
      if (i > 0 || layer_only_maps(layer)) emit_value(printer, part, i);
      if (part->values[i]->type == KILN_INT8 && is_read_inside(part, part->values[i]))
        emit_rounding(kernel, part->values[i], i);
      if (!part->escapes[i]) continue;
      const bool in_shared = is_in_shared(printer, part->values[i]);
      if (in_shared) emit_shared_store(printer, part, i);
      if (!in_shared || part->values[i] == printer->shared->exposed) emit_store(printer, part, i);
      if (range.needs_check[i]) emit_check(printer, part, i, range.may_be_infinite);
    }
    emit(kernel, last ? "    }\n" : "    } else ");
  }
  emit(kernel, "  }\n");
}

void emit_layer(Kernel *kernel, const Network *network, const Layer *layer, const char *name,
                const SharedTensors *shared) {
  const EpiloguePrinter printer = {kernel, network, layer, shared};
  const ImageSizes result = layer->result.sizes;
  emit(kernel, "struct %s {\n  enum { FILTERS = %d, SEGMENTS = %d, IS_MEAN = %d };\n", name, layer->result.channels,
       layer->segment_count, layer->kind == LAYER_POOL && layer->reduction == REDUCE_MEAN);
  EMIT_SIZES(kernel, {"batch", result.batch}, {"height", result.height}, {"width", result.width},
             {"area", size_multiply(sizes_of(network), result.height, result.width)},
             {"pixels", image_pixel_count(network, layer->result)});
  emit_segment(&printer, &layer->segments[0], "First");
  if (layer->segment_count > 1) {
    emit_segment(&printer, &layer->segments[1], "Second");
  } else {
    emit(kernel, "  typedef First Second;\n");
  }
  emit_fetch(&printer);
  emit_epilogue(&printer);
  emit(kernel, "};\n");
}

int kernel_biases(Kernel *kernel, const Layer *layer, int64_t count) {
  Writer data = {0};
  for (int32_t filter = 0; filter < count; filter++) write_u32(&data, float_bits(layer_bias(layer, filter)));
  return kernel_data(kernel, &data);
}

int kernel_accumulator_biases(Kernel *kernel, const Layer *layer, int64_t count) {
  if (!layer->is_int8) return kernel_biases(kernel, layer, count);
  int64_t *totals = HEAP_NEW(int64_t, count);
  Writer data = {.failed = !totals};
  for (int segment = 0; totals && segment < layer->segment_count; segment++) {
    const int64_t zero = layer->segments[segment].input->quantization.zero_point;
    for (int64_t k = 0; k < segment_depth(&layer->segments[segment]); k++)
      for (int32_t filter = 0; filter < count; filter++)
        totals[filter] += zero * layer_int8_weight(layer, segment, k, filter);
  }
  for (int32_t filter = 0; totals && filter < count; filter++)
    write_u32(&data,
              float_bits((float)(layer_bias(layer, filter) - (double)totals[filter] * layer_scale(layer, filter))));
  for (int32_t filter = 0; filter < count; filter++) write_u32(&data, float_bits(layer_scale(layer, filter)));
  free(totals);
  return kernel_data(kernel, &data);
}

int32_t epilogue_registers(const Layer *layer) {
  int32_t registers = 0;
  for (int i = 0; i < layer->parts->operand_count; i++)
    if (is_fetched(layer, &layer->parts->operands[i]))
      registers += 2 * (int32_t)type_size(layer->parts->operands[i].source->type);
  return registers;
}

double epilogue_instructions(const Layer *layer) {
  const double clamp = 0.5;     // which takes a half2 at a time
  const double activation = 8;  // any other function of one operand
  const LayerPart *part = layer->parts;
  double instructions = part->operand_count + (part->gain ? part->operand_count : 0);
  for (int i = 0; i < part->value_count; i++) {
    const Node *node = part->values[i];
    instructions += part->escapes[i] + (node->type != KILN_INT8 ? 0 : part->gain ? 1 : 2);
    if (i == 0 || node->op != OP_MAP || saturation_clamps(node)) continue;
    instructions += node->input_count > 1 ? 1 : node->as.map.function == MAP_CLAMP ? clamp : activation;
  }
  return instructions;
}
