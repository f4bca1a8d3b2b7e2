// Loads, element-wise functions, rounding and stores.
#include "backends/cuda/compile/general/expression.h"

#include <stdio.h>
#include <string.h>

#include "backends/cuda/compile/input_checks.h"
#include "backends/cuda/compile/magnitudes.h"
#include "graph/op_table.h"

const char *expression_type(const Node *node) {
  return node_is_narrow_real(node)            ? "float"
         : type_holds(KILN_INT32, node->type) ? "int"
                                              : element_type_name(node->type);
}

int expression_declare(Generator *generator, const Node *node, int width) {
  emit(generator->kernel, "Pack<%s, %d> v%d;\n", expression_type(node), width, generator->names);
  return generator->names++;
}

// Declares a value, and opens the statement that sets its element `lane`.
static int begin_value(Generator *generator, const Node *node, int width) {
  const int value = expression_declare(generator, node, width);
  emit(generator->kernel, "EACH_LANE(%d) v%d.at[lane] = ", width, value);
  return value;
}

// `element` is of the node's type, which is not a narrow real.
static int uniform_element(Generator *generator, const Node *node, const void *element, int width) {
  const int value = begin_value(generator, node, width);
  int64_t bits;
  if (node_is_real(node))
    memcpy(&bits, element, sizeof bits);
  else
    elements_to_integers(node->type, element, 1, &bits);
  emit(generator->kernel, node_is_real(node) ? "(%s)__longlong_as_double(0x%llxull);\n" : "(%s)0x%llxull;\n",
       expression_type(node), (unsigned long long)bits);
  return value;
}

int expression_uniform(Generator *generator, const Node *node, double number, int width) {
  if (node_is_narrow_real(node)) {
    const int value = begin_value(generator, node, width);
    emit(generator->kernel, "%s;\n", float_text((float)number).text);
    return value;
  }
  int64_t element;
  node_store(node, &number, 0, 1, &element);
  return uniform_element(generator, node, &element, width);
}

Index expression_index(Generator *generator, int width, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  emit(generator->kernel, "const u32 i%d = ", generator->names);
  write_format_list(&generator->kernel->source, format, arguments);
  emit(generator->kernel, ";\n");
  va_end(arguments);
  return (Index){generator->names++, width};
}

Index expression_begin_lanes(Generator *generator, int value, Index index) {
  emit(generator->kernel, "UNROLL for (int k%d = 0; k%d < %d; k%d++) {\n", value, value, index.width, value);
  return expression_index(generator, 1, "i%d + k%d", index.name, value);
}

int expression_end_lanes(Generator *generator, int value, int element) {
  emit(generator->kernel, "v%d.at[k%d] = v%d.at[0];\n}\n", value, value, element);
  return value;
}

int expression_by_lanes(Generator *generator, const Node *node, Index index, Computation compute) {
  const int value = expression_declare(generator, node, index.width);
  const Index lane = expression_begin_lanes(generator, value, index);
  return expression_end_lanes(generator, value, compute(generator, node, lane));
}

void expression_conversion(Kernel *kernel, const Node *node, bool wraps) {
  if (node_is_real(node))
    emit(kernel, "(%s)", expression_type(node));
  else if (node->type == KILN_BOOL)
    emit(kernel, "to_bool");
  else
    emit(kernel, "%s<%s>", wraps ? "wrapped" : "saturated", element_type_name(node->type));
}

// Only a dense tensor has rows of a free length, and then they may as well have one element each.
static int fixed_channels(const Node *node) {
  return size_is_free(shape_last(&node->shape)) ? 1 : (int)shape_last(&node->shape);
}

static int fixed_pitch(const Generator *generator, const Node *node) {
  return is_dense(generator->network, node) ? fixed_channels(node) : (int)placement_of(generator->network, node)->pitch;
}

static void check_loaded_input(Generator *generator, const Node *input, int value, int width) {
  char element[24];
  snprintf(element, sizeof element, "v%d.at[lane]", value);
  emit(generator->kernel, "{\nbool failed = false;\nEACH_LANE(%d) failed |= ", width);
  emit_leaves_range(generator->kernel, input, element);
  emit(generator->kernel, ";\nfail_check_if(failed, a.p%d);\n}\n",
       kernel_check(generator->kernel, CHECK_INPUT_RANGE, input));
}

static int load(Generator *generator, const Node *node, Index index) {
  Kernel *kernel = generator->kernel;
  if (node->op == OP_CONSTANT && node_elements(node) == 1)
    return node_is_narrow_real(node) ? expression_uniform(generator, node, constant_at(node, 0), index.width)
                                     : uniform_element(generator, node, node->data, index.width);
  const int channels = fixed_channels(node), width = index.width;
  const bool has_scales = node_is_quantized(node) && node->quantization.scale_count > 1;
  if ((has_scales || !is_dense(generator->network, node)) && channels % width)
    return expression_by_lanes(generator, node, index, load);

  const int value = generator->names++;
  emit(kernel, "auto v%d = read<%s, %d>(a.p%d + place<%d, %d>(i%d));\n", value, expression_type(node), width,
       kernel_read(kernel, node), channels, fixed_pitch(generator, node), index.name);
  const Node *input = ranged_input_of(generator->network, node);
  if (input) check_loaded_input(generator, input, value, width);
  if (!node_is_quantized(node)) return value;
  emit(kernel, "EACH_LANE(%d) v%d.at[lane] = (v%d.at[lane] - (%d)) * ", width, value, value,
       node->quantization.zero_point);
  if (has_scales) {
    Writer scales = {0};
    write_bytes(&scales, node->quantization.scales, (size_t)channels * sizeof(float));
    emit(kernel, "((const float *)a.p%d)[i%d %% %d + lane];\n", kernel_data(kernel, &scales), index.name, channels);
  } else {
    emit(kernel, "%s;\n", scale_text(node).text);
  }
  return value;
}

static int compute_map(Generator *generator, const Node *node, Index index) {
  char texts[3][24];
  for (int i = 0; i < node->input_count; i++)
    snprintf(texts[i], sizeof texts[i], "v%d.at[lane]",
             move_broadcast_operand(generator, node, node->inputs[i], index));
  const int value = begin_value(generator, node, index.width);
  expression_conversion(generator->kernel, node, true);
  emit(generator->kernel, "(");
  emit_map(generator->kernel, node->as.map, node_arithmetic(node->inputs[node->input_count - 1]),
           (const char *[]){texts[0], texts[1], texts[2]});
  emit(generator->kernel, ");\n");
  return value;
}

static int compute_cast(Generator *generator, const Node *node, Index index) {
  const int source = expression_value(generator, node->inputs[0], index),
            value = begin_value(generator, node, index.width);
  expression_conversion(generator->kernel, node, node->as.cast.wraps);
  emit(generator->kernel, "(v%d.at[lane]);\n", source);
  return value;
}

static int compute_reshape(Generator *generator, const Node *node, Index index) {
  return expression_value(generator, node->inputs[0], index);
}

static int compute_iota(Generator *generator, const Node *node, Index index) {
  const int value = begin_value(generator, node, index.width);
  emit(generator->kernel, "(int)i%d + lane;\n", index.name);
  return value;
}

static int compute_sizes(Generator *generator, const Node *node, Index index) {
  Kernel *kernel = generator->kernel;
  const int value = begin_value(generator, node, index.width);
  expression_conversion(kernel, node, false);
  emit(kernel, "(");
  for (int i = 0; i < node_elements(node); i++)
    emit(kernel, "i%d + lane == %d ? %s : ", index.name, i, kernel_real(kernel, node->sizes[i]).text);
  emit(kernel, "0.0);\n");
  return value;
}

// The anchor's elements are the argument of `epilogue`.
static int compute_anchor(Generator *generator, const Node *node, Index index) {
  const int value = begin_value(generator, node, index.width);
  expression_conversion(generator->kernel, node, true);
  emit(generator->kernel, "(x.at[lane]);\n");
  return value;
}

// The node's elements before any rounding to int8.
static int compute(Generator *generator, const Node *node, Index index) {
  static const Computation computations[OP_COUNT] = {
      [OP_MAP] = compute_map,        [OP_CAST] = compute_cast,      [OP_RESHAPE] = compute_reshape,
      [OP_BROADCAST] = move_strided, [OP_TRANSPOSE] = move_strided, [OP_SLICE] = move_strided,
      [OP_PAD] = move_pad,           [OP_CONCAT] = move_concat,     [OP_GATHER] = move_gather,
      [OP_RESIZE] = move_resize,     [OP_IOTA] = compute_iota,      [OP_SIZES] = compute_sizes};
  Kernel *kernel = generator->kernel;
  bool listed = false;
  for (size_t i = 0; i < kernel->nodes.count; i++) listed |= kernel->nodes.items[i] == node->index;
  if (!listed) kernel_computes(kernel, node);
  return (node == generator->group->anchors[0] ? compute_anchor : computations[node->op])(generator, node, index);
}

// Whether the node's values are already quantised as its own are.
static bool is_already_quantized(const Node *node) {
  return op_info(node->op)->only_moves && node->op != OP_PAD && node->op != OP_CONCAT && node->op != OP_SCATTER &&
         node->inputs[0]->quantization.scale_count == 1 && stored_alike(node, node->inputs[0]);
}

static int compute_rounded(Generator *generator, const Node *node, Index index) {
  const int exact = compute(generator, node, index);
  if (!node_is_quantized(node) || is_already_quantized(node)) return exact;
  const int value = begin_value(generator, node, index.width);
  emit(generator->kernel, "fake_quantize<%d>(v%d.at[lane], %s, %s);\n", node->quantization.zero_point, exact,
       inverse_scale_text(node).text, scale_text(node).text);
  return value;
}

// Every branch and loop makes indices of its own, so a value that is known for an index is still in scope.
int expression_value(Generator *generator, const Node *node, Index index) {
  for (size_t i = 0; i < generator->known.count; i++) {
    const KnownValue *known = &generator->known.items[i];
    if (known->node == node && known->index == index.name) return known->value;
  }
  const int value = node_elements(node) == 0                      ? expression_uniform(generator, node, 0, index.width)
                    : !fusion_is_inlined(generator->fusion, node) ? load(generator, node, index)
                                                                  : compute_rounded(generator, node, index);
  generator->kernel->failed |= LIST_PUSH(&generator->known, (KnownValue){node, index.name, value}) != KILN_OK;
  return value;
}

void expression_operand(Generator *generator, const char *name, const Node *node, int width) {
  const Index index = {generator->names++, width};
  emit(generator->kernel, "static DEVICE Pack<%s, %d> %s(const Arguments &a, u32 i%d) {\n", expression_type(node),
       width, name, index.name);
  const int value = expression_value(generator, node, index);
  emit(generator->kernel, "return v%d;\n}\n", value);
}

void expression_epilogue(Generator *generator, int width) {
  Kernel *kernel = generator->kernel;
  const Node *result = group_root(generator->group);
  const Index index = {generator->names++, width};
  if (generator->group->anchors[0]) {
    emit(kernel,
         "template <class T>\nstatic DEVICE void epilogue(const Arguments &a, u32 i%d, const Pack<T, %d> &x) {\n",
         index.name, width);
  } else {
    emit(kernel, "static DEVICE void epilogue(const Arguments &a, u32 i%d) {\n", index.name);
  }
  int value = compute(generator, result, index);
  if (node_is_quantized(result)) {
    const int quantized = generator->names++;
    emit(kernel, "Pack<int, %d> v%d;\nEACH_LANE(%d) v%d.at[lane] = ", width, quantized, width, quantized);
    emit(kernel, "quantize<%d>(v%d.at[lane], %s);\n", result->quantization.zero_point, value,
         inverse_scale_text(result).text);
    value = quantized;
  }
  if (result->type == KILN_FLOAT16 && may_overflow_fp16(generator->network->magnitudes[result->index]))
    emit(kernel, "Fp16Range<%d, %d, true>::check(a.p%d, 0, v%d);\n", width, width,
         kernel_check(kernel, CHECK_FP16_RANGE, result), value);
  emit(kernel, "write<%d, %d>(a.p%d, i%d, v%d);\n}\n", fixed_channels(result), fixed_pitch(generator, result),
       kernel_write(kernel, result), index.name, value);
}
