// What QKeras's quantisers compute at inference, where stochastic rounding is off.
#include "import/keras/quantizers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/quantization.h"

enum { SCALE_REFINEMENTS = 5, LONGEST_TEXT = 256 };
static const double epsilon = 1e-7;  // Keras's

// The parameters of all the quantisers. Those from USE_SIGMOID on must have their defaults.
#define PARAMETERS                                                                                             \
  "bits integer symmetric keep_negative alpha negative_slope threshold use_01 use_real_tanh use_real_sigmoid " \
  "use_stochastic_rounding number_of_unrolls relu_upper_bound use_sigmoid qnoise_factor"
enum {
  BITS,
  INTEGER,
  SYMMETRIC,
  KEEP_NEGATIVE,
  ALPHA,
  NEGATIVE_SLOPE,
  THRESHOLD,
  USE_01,
  USE_REAL_TANH,
  USE_REAL_SIGMOID,
  USE_STOCHASTIC_ROUNDING,
  NUMBER_OF_UNROLLS,
  RELU_UPPER_BOUND,
  USE_SIGMOID,
  QNOISE_FACTOR,
  PARAMETER_COUNT
};
static const double defaults[PARAMETER_COUNT] = {
    [BITS] = 8,         [KEEP_NEGATIVE] = 1, [ALPHA] = NAN, [THRESHOLD] = 0.33, [NUMBER_OF_UNROLLS] = SCALE_REFINEMENTS,
    [QNOISE_FACTOR] = 1};

typedef struct Quantizer {
  Graph *graph;
  double values[PARAMETER_COUNT];
  enum { SCALE_FIXED, SCALE_AUTO, SCALE_AUTO_PO2 } scaling;  // the last two fit a scale to each channel
} Quantizer;

// ---- Arithmetic

static Node *round_to_steps(Graph *g, Node *x, double step, double least, double greatest) {
  return op_quantize(g, (QuantizeAttributes){(int32_t)least, (int32_t)greatest, QUANTIZE_HALF_EVEN},
                     (Node *[]){x, op_real(g, step), op_real(g, 0)}, 3);
}

static double fixed_scale(const Quantizer *q) { return isnan(q->values[ALPHA]) ? 1 : q->values[ALPHA]; }

static Node *over_channel(Graph *g, Reduction reduction, Node *x) {
  return x ? op_reduce(g, reduction, x, (1u << (x->shape.rank - 1)) - 1, true) : NULL;
}

static Node *constrained(const Quantizer *q, Node *scale) {
  Graph *g = q->graph;
  if (q->scaling != SCALE_AUTO_PO2) return scale;
  Node *exponent = op_divide(g, op_unary(g, MAP_LOG, op_offset(g, scale, epsilon)), op_real(g, M_LN2));
  return op_binary(g, MAP_POWER, op_real(g, 2), op_unary(g, MAP_ROUND, exponent));
}

// The least-squares scale from the quantised values to x.
static Node *fitted_scale(const Quantizer *q, Node *x, Node *values) {
  Graph *g = q->graph;
  return constrained(q, op_divide(g, over_channel(g, REDUCE_MEAN, op_multiply(g, x, values)),
                                  op_offset(g, over_channel(g, REDUCE_MEAN, op_square(g, values)), epsilon)));
}

static Node *sign_or(Graph *g, Node *x, double negative) {
  return op_select(g, op_compare(g, x, MAP_LESS, 0), op_real(g, negative), op_real(g, 1));
}

static Node *scaled_bits(const Quantizer *q, Node *x) {
  Graph *g = q->graph;
  const double range = exp2(q->values[INTEGER]), greatest = exp2(q->values[BITS] - 1) - 1;
  x = op_scale(g, x, 1 / range);
  Node *magnitude = op_unary(g, MAP_ABS, x), *values = NULL;
  Node *scale = constrained(q, op_divide(g, over_channel(g, REDUCE_MAX, magnitude), op_real(g, greatest)));
  for (int i = 0; i < (q->scaling == SCALE_AUTO ? 1 : SCALE_REFINEMENTS); i++) {
    Node *steps = op_round_half_up(g, op_divide(g, magnitude, scale));
    values = op_multiply(g, op_unary(g, MAP_SIGN, x),
                         op_select(g, op_compare(g, steps, MAP_LESS, greatest), steps, op_real(g, greatest)));
    if (q->scaling == SCALE_AUTO_PO2) scale = fitted_scale(q, x, values);
  }
  return op_multiply(g, scale, op_scale(g, values, range));
}

static Node *quantized_bits(const Quantizer *q, Node *x) {
  Graph *g = q->graph;
  if (q->scaling != SCALE_FIXED) return scaled_bits(q, x);
  const bool is_signed = q->values[KEEP_NEGATIVE];
  const double count = exp2(q->values[BITS] - is_signed), least = is_signed ? q->values[SYMMETRIC] - count : 0;
  Node *y = count > 1 ? round_to_steps(g, x, exp2(q->values[INTEGER]) / count, least, count - 1) : sign_or(g, x, -1);
  return op_scale(g, y, fixed_scale(q));
}

static Node *quantized_relu(const Quantizer *q, Node *x) {
  Graph *g = q->graph;
  const double slope = q->values[NEGATIVE_SLOPE], count = exp2(q->values[BITS] - (slope != 0));
  const double range = exp2(q->values[INTEGER]), step = range / count;
  Node *y = round_to_steps(g, x, step, 0, count - 1);
  if (!slope) return y;
  return op_add(
      g, y, op_clamp(g, op_scale(g, op_unary(g, MAP_ROUND, op_scale(g, x, slope / step)), step), -range * slope, 0));
}

static Node *hard_sigmoid(Graph *g, Node *x) { return op_activate(g, (Map){MAP_HARD_SIGMOID, 0.5f, 0.5f}, x); }

static Node *quantized_tanh(const Quantizer *q, Node *x) {
  Graph *g = q->graph;
  const double count = exp2(q->values[BITS] - 1);
  Node *y = q->values[USE_REAL_TANH] ? op_unary(g, MAP_TANH, x) : op_offset(g, op_scale(g, hard_sigmoid(g, x), 2), -1);
  return round_to_steps(g, y, 1 / count, q->values[SYMMETRIC] - count, count - 1);
}

static Node *quantized_sigmoid(const Quantizer *q, Node *x) {
  Graph *g = q->graph;
  const double count = exp2(q->values[BITS]);
  Node *y = q->values[USE_REAL_SIGMOID] ? op_unary(g, MAP_SIGMOID, x) : hard_sigmoid(g, x);
  return round_to_steps(g, y, 1 / count, q->values[SYMMETRIC], count - 1);
}

static Node *binary(const Quantizer *q, Node *x) {
  Graph *g = q->graph;
  Node *values = sign_or(g, x, q->values[USE_01] ? 0 : -1);
  return op_multiply(g, values, q->scaling == SCALE_FIXED ? op_real(g, fixed_scale(q)) : fitted_scale(q, x, values));
}

static Node *ternary(const Quantizer *q, Node *x) {
  Graph *g = q->graph;
  Node *magnitude = op_unary(g, MAP_ABS, x), *sign = op_unary(g, MAP_SIGN, x), *zero = op_real(g, 0), *values = NULL;
  if (q->scaling == SCALE_FIXED)
    return op_scale(g, op_select(g, op_compare(g, magnitude, MAP_LESS, q->values[THRESHOLD]), zero, sign),
                    fixed_scale(q));
  if (q->values[NUMBER_OF_UNROLLS] != SCALE_REFINEMENTS)
    return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln takes only the default number_of_unrolls");
  Node *scale = constrained(q, op_divide(g, op_scale(g, over_channel(g, REDUCE_MAX, magnitude), 2), op_real(g, 3)));
  for (int i = 0; i < SCALE_REFINEMENTS; i++) {
    values = op_select(g, op_unary(g, MAP_ROUND, op_divide(g, x, scale)), sign, zero);
    scale = fitted_scale(q, x, values);
  }
  return op_multiply(g, values, scale);
}

// In the order of QKERAS_QUANTIZERS, with the parameters of each in the order of its constructor.
static const struct {
  Node *(*apply)(const Quantizer *quantizer, Node *x);
  const char *parameters;
} kinds[] = {
    {quantized_bits, "bits integer symmetric keep_negative alpha use_stochastic_rounding scale_axis qnoise_factor"},
    {quantized_relu,
     "bits integer use_sigmoid negative_slope use_stochastic_rounding relu_upper_bound is_quantized_clip "
     "qnoise_factor"},
    {quantized_tanh, "bits use_stochastic_rounding symmetric use_real_tanh"},
    {quantized_sigmoid, "bits symmetric use_real_sigmoid use_stochastic_rounding"},
    {binary, "use_01 alpha use_stochastic_rounding"},
    {ternary, "alpha threshold use_stochastic_rounding number_of_unrolls"},
};

// ---- Reading

// JSON's parser needs to see where a number ends, so it is given a list of one.
static bool read_number(const char *text, double *value) {
  char listed[LONGEST_TEXT];
  Json *list = NULL;
  snprintf(listed, sizeof listed, "[%s]", text);
  const bool is_read = json_parse((Span){(const uint8_t *)listed, strlen(listed)}, &list) == KILN_OK &&
                       json_count(list) == 1 && json_to_real(json_at(list, 0), value);
  json_free(list);
  return is_read;
}

// The value is spelled as in Python or in JSON, without quotes.
static kiln_status set_parameter(Quantizer *q, int kind, const char *name, const char *text) {
  if (words_contain("None null", text)) return KILN_OK;
  const int index = words_contain(kinds[kind].parameters, name) ? word_position(PARAMETERS, name) : -1;
  if (index == ALPHA && words_contain("auto auto_po2", text)) {
    q->scaling = strcmp(text, "auto") == 0 ? SCALE_AUTO : SCALE_AUTO_PO2;
    return KILN_OK;
  }
  double value = words_contain("True true", text);
  const bool is_number = words_contain("True true False false", text) || read_number(text, &value);
  if (index < 0 || !is_number || !isfinite(value) || (index >= USE_SIGMOID && value != defaults[index]) ||
      (index == BITS && (value < 1 || value > 30)) || (index == SYMMETRIC && value != 0 && value != 1))
    return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not take %.80s=%.80s", name, text);
  q->values[index] = value;
  return KILN_OK;
}

static kiln_status read_config(Quantizer *q, int kind, const Json *config) {
  for (JsonMember member = json_first(config); member.key; member = json_next(member)) {
    const Json *value = keras_unwrap(member.value);
    if (value) TRY(set_parameter(q, kind, member.key, json_text(value) ? json_text(value) : json_describe(value)));
  }
  return KILN_OK;
}

// What strtok_r has left of the text, after the quantiser's name.
static kiln_status read_arguments(Quantizer *q, int kind, char **rest) {
  const char *next = kinds[kind].parameters;
  for (char *argument; (argument = strtok_r(NULL, ",)", rest));) {
    char name[LONGEST_TEXT], *equals = strchr(argument, '=');
    const size_t length = equals ? (size_t)(equals - argument) : strcspn(next, " ");
    snprintf(name, sizeof name, "%.*s", (int)length, equals ? argument : next);
    if (!equals) next += length + (next[length] == ' ');
    TRY(set_parameter(q, kind, name, equals ? equals + 1 : argument));
  }
  return KILN_OK;
}

Node *qkeras_quantize(Graph *graph, const Json *quantizer, Node *x, bool is_kernel) {
  const char *spelling = json_text(json_text(quantizer) ? quantizer : json_get(quantizer, "class_name"));
  char text[LONGEST_TEXT] = "", *rest;
  for (size_t i = 0, length = 0; spelling && strlen(spelling) < sizeof text && spelling[i]; i++)
    if (!strchr(" '\"", spelling[i])) text[length++] = spelling[i];
  const char *name = strtok_r(text, "(", &rest);
  const int kind = name ? word_position(QKERAS_QUANTIZERS, name) : -1;
  if (kind < 0)
    return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln does not know the quantizer %.80s",
                     spelling ? spelling : json_describe(quantizer));
  Quantizer q = {graph};
  memcpy(q.values, defaults, sizeof defaults);
  if (read_arguments(&q, kind, &rest) != KILN_OK || read_config(&q, kind, json_get(quantizer, "config")) != KILN_OK)
    return error_prefix("quantizer %s", name), NULL;
  if (is_kernel && q.scaling == SCALE_FIXED && isnan(q.values[ALPHA])) q.scaling = SCALE_AUTO_PO2;
  if (q.scaling != SCALE_FIXED && !is_kernel)
    return fail_null(KILN_ERROR_UNSUPPORTED, "quantizer %s: Kiln takes an automatic alpha only for a kernel", name);
  return x && require_rank(x, 1, MAX_RANK) == KILN_OK ? kinds[kind].apply(&q, x) : NULL;
}
