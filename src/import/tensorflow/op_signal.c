// Fourier transforms and audio front ends. A complex tensor is a pair of real ones.
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "import/tensorflow/evaluator.h"
#include "ops/budget.h"
#include "ops/fourier.h"

// A real operand is taken too.
static Complex complex_operand(const TfCall *call, int index) {
  const TfValue *value = call->operands[index];
  if (value->kind == TF_COMPLEX) return (Complex){value->tensor, value->imaginary};
  if (tf_check_tensor(value) != KILN_OK) return (Complex){NULL, NULL};
  Node *real = op_as_real(call->graph, value->tensor);
  return (Complex){real, real ? op_full(call->graph, real->type, real->shape, 0) : NULL};
}

static kiln_status give_complex(TfCall *call, Complex z) {
  if (!z.real || !z.imaginary) return error_status();
  *call->value = (TfValue){TF_COMPLEX, z.real->type, z.real, .imaginary = z.imaginary};
  return KILN_OK;
}

kiln_status tf_give_pairs(TfCall *call, Node *pairs) {
  return give_complex(call, (Complex){op_index(call->graph, pairs, -1, 0), op_index(call->graph, pairs, -1, 1)});
}

static Node *squared_magnitude(Graph *graph, Complex z) {
  return op_add(graph, op_multiply(graph, z.real, z.real), op_multiply(graph, z.imaginary, z.imaginary));
}

static kiln_status step_complex(TfCall *call) {
  TRY(tf_unwrap_operands(call));
  Node *real = op_add(call->graph, call->in[0], op_full(call->graph, KILN_FLOAT32, call->in[1]->shape, 0));
  return give_complex(call, (Complex){real, real ? op_broadcast(call->graph, call->in[1], real->shape) : NULL});
}

enum { PART_REAL, PART_IMAGINARY, PART_MAGNITUDE, PART_ANGLE, PART_CONJUGATE };

static kiln_status step_part(TfCall *call) {
  Graph *graph = call->graph;
  const Complex z = complex_operand(call, 0);
  switch (call->variant) {
    case PART_REAL: return tf_give_tensor(call, z.real);
    case PART_IMAGINARY: return tf_give_tensor(call, z.imaginary);
    case PART_MAGNITUDE: return tf_give_tensor(call, op_unary(graph, MAP_SQRT, squared_magnitude(graph, z)));
    case PART_ANGLE: return tf_give_tensor(call, op_binary(graph, MAP_ATAN2, z.imaginary, z.real));
    default: return give_complex(call, (Complex){z.real, op_unary(graph, MAP_NEGATE, z.imaginary)});
  }
}

bool tf_is_complex_call(const TfCall *call) {
  const int64_t target = strcmp(call->node->op, "Cast") == 0 ? tf_dtype(call->node, "DstT", 0) : 0;
  bool is_complex = tf_is_complex(target);
  for (int i = 0; i < call->count; i++) is_complex |= call->operands[i]->kind == TF_COMPLEX;
  return is_complex;
}

// The op on the real or the imaginary parts of its complex operands.
static Node *lower_part(TfCall *call, bool imaginary) {
  for (int i = 0; i < call->count; i++) {
    const TfValue *value = call->operands[i];
    if (value->kind != TF_COMPLEX) TRY_OR_NULL(tf_check_tensor(value));
    call->in[i] = value->kind == TF_COMPLEX && imaginary ? value->imaginary : value->tensor;
  }
  return call->node->row->lower(call);
}

static Complex exponential(Graph *graph, Complex z) {
  Node *magnitude = op_unary(graph, MAP_EXP, z.real);
  return (Complex){op_multiply(graph, magnitude, op_unary(graph, MAP_COS, z.imaginary)),
                   op_multiply(graph, magnitude, op_unary(graph, MAP_SIN, z.imaginary))};
}

// The divisor is scaled down first, so that its squared magnitude neither overflows nor underflows.
static Complex quotient(Graph *graph, Complex a, Complex b) {
  Node *scale = op_binary(graph, MAP_MAXIMUM, op_unary(graph, MAP_ABS, b.real), op_unary(graph, MAP_ABS, b.imaginary));
  const Complex conjugate = {op_divide(graph, b.real, scale),
                             op_divide(graph, op_unary(graph, MAP_NEGATE, b.imaginary), scale)};
  const Complex z = op_multiply_complex(graph, a, conjugate);
  Node *divisor = op_multiply(graph, squared_magnitude(graph, conjugate), scale);
  return (Complex){op_divide(graph, z.real, divisor), op_divide(graph, z.imaginary, divisor)};
}

kiln_status tf_step_on_complex(TfCall *call) {
  const char *op = call->node->op;
  if (strcmp(op, "Cast") == 0) {
    const int64_t target = tf_dtype(call->node, "DstT", 0);
    if (tf_is_numeric(target)) return tf_give_tensor(call, lower_part(call, false));
    const kiln_type type = target == TF_COMPLEX128 ? KILN_FLOAT64 : KILN_FLOAT32;
    const Complex z = complex_operand(call, 0);
    return give_complex(call, (Complex){op_cast(call->graph, z.real, type), op_cast(call->graph, z.imaginary, type)});
  }
  if (tf_is_one_of(op, "Shape Size Rank")) return tf_give_tensor(call, lower_part(call, false));
  if (strcmp(op, "Mul") == 0)
    return give_complex(call, op_multiply_complex(call->graph, complex_operand(call, 0), complex_operand(call, 1)));
  if (strcmp(op, "Exp") == 0) return give_complex(call, exponential(call->graph, complex_operand(call, 0)));
  if (tf_is_one_of(op, "RealDiv Div"))
    return give_complex(call, quotient(call->graph, complex_operand(call, 0), complex_operand(call, 1)));
  if (!tf_is_one_of(op,
                    "Add AddV2 Sub Neg Sum Mean Reshape ExpandDims Squeeze Transpose ConcatV2 Pack Unpack Split SplitV "
                    "Tile Pad ReverseV2 Slice StridedSlice GatherV2"))
    return fail(KILN_ERROR_UNSUPPORTED, "Kiln has this op only for real numbers");
  Node *real = lower_part(call, false);
  return give_complex(call, (Complex){real, real ? lower_part(call, true) : NULL});
}

// ---- Fourier transforms

static Complex real_transform(Graph *graph, Node *x, int64_t length) {
  return op_fourier(graph, (Complex){x, NULL}, length, length / 2 + 1, -1);
}

enum { MOST_TRANSFORMED_AXES = 3 };

static Complex move_axis(Graph *graph, Complex z, int from, int to) {
  return (Complex){op_move_axis(graph, z.real, from, to), op_move_axis(graph, z.imaginary, from, to)};
}

// A positive sign gives the inverse, which is scaled.
static Complex transform_along(Graph *graph, Complex z, int axis, int64_t length, int sign) {
  z = move_axis(graph, z, axis, -1);
  if (!z.imaginary) return z;
  z = op_fourier(graph, z, length, length, sign);
  const double scale = sign > 0 ? 1.0 / (double)length : 1;
  return move_axis(graph, (Complex){op_scale(graph, z.real, scale), op_scale(graph, z.imaginary, scale)}, -1, axis);
}

// In these steps the variant is the number of axes, which are the last ones.
static kiln_status step_real_transform(TfCall *call) {
  const int axes = call->variant;
  int64_t lengths[MOST_TRANSFORMED_AXES];
  TRY(tf_unwrap_operands(call));
  TRY(tf_known_vector(call->in[1], axes, lengths));
  Complex z = real_transform(call->graph, call->in[0], lengths[axes - 1]);
  for (int i = 0; i < axes - 1; i++) z = transform_along(call->graph, z, i - axes, lengths[i], -1);
  return give_complex(call, z);
}

static kiln_status step_inverse_real_transform(TfCall *call) {
  const int axes = call->variant;
  int64_t lengths[MOST_TRANSFORMED_AXES];
  TRY(tf_check_tensor(call->operands[1]));
  TRY(tf_known_vector(call->operands[1]->tensor, axes, lengths));
  Complex z = complex_operand(call, 0);
  for (int i = 0; i < axes - 1; i++) z = transform_along(call->graph, z, i - axes, lengths[i], 1);
  return tf_give_tensor(call, op_inverse_real_fourier(call->graph, z, lengths[axes - 1]));
}

static kiln_status transform_axes(TfCall *call, int sign) {
  Complex z = complex_operand(call, 0);
  for (int axis = -call->variant; axis < 0; axis++) {
    int64_t length;
    TRY(fixed_axis_size(z.real, axis, &length));
    z = transform_along(call->graph, z, axis, length, sign);
  }
  return give_complex(call, z);
}

static kiln_status step_transform(TfCall *call) { return transform_axes(call, -1); }
static kiln_status step_inverse_transform(TfCall *call) { return transform_axes(call, 1); }

// ---- The speech-commands front end

// From [samples, channels] to [channels, frames, bins], through a periodic Hann window.
static Node *lower_spectrogram(TfCall *call) {
  Graph *graph = call->graph;
  const int64_t size = tf_integer(call->node, "window_size", 0), stride = tf_integer(call->node, "stride", 0);
  int64_t samples, length = 1;
  TRY_OR_NULL(axis_size(call->in[0], 0, &samples));
  if (size < 2 || stride < 1 || !size_require_at_least(graph->sizes, samples, size))
    return fail_null(KILN_ERROR_SHAPE, "its window does not fit its input");
  while (length < size) length *= 2;
  const Size count =
      size_add(graph->sizes, size_floor_divide(graph->sizes, size_subtract(graph->sizes, samples, size), stride), 1);
  Node *starts = op_multiply(graph, op_iota(graph, count), op_scalar(graph, KILN_INT32, (double)stride));
  Node *frames = op_gather(graph, op_move_axis(graph, call->in[0], 0, 1),
                           op_add(graph, op_expand_dims(graph, starts, 1), op_iota(graph, size)), 1, 0);
  Node *window = op_offset(
      graph,
      op_scale(graph, op_unary(graph, MAP_COS, op_scale(graph, op_iota(graph, size), 2 * M_PI / (double)size)), -0.5),
      0.5);
  Node *power = squared_magnitude(graph, real_transform(graph, op_multiply(graph, frames, window), length));
  return tf_flag(call->node, "magnitude_squared", false) ? power : op_unary(graph, MAP_SQRT, power);
}

static double mel_of(double hertz) { return 1127 * log1p(hertz / 700); }

// Triangles that are evenly spaced in mel.
static Node *mel_filters(const TfCall *call, int64_t bins, int64_t bands, double rate) {
  const double low = tf_real(call->node, "lower_frequency_limit", 20),
               high = tf_real(call->node, "upper_frequency_limit", 4000);
  const double hertz_per_bin = 0.5 * rate / (double)(bins - 1),
               spacing = (mel_of(high) - mel_of(low)) / (double)(bands + 1);
  void *data;
  Node *filters = budget_add_constant(call->graph, KILN_FLOAT32, &SHAPE(bins, bands), &data);
  for (int64_t bin = 0; filters && bands && bin < bins; bin++) {
    if ((double)bin < floor(1.5 + low / hertz_per_bin) || (double)bin > high / hertz_per_bin) continue;
    const double place = (mel_of((double)bin * hertz_per_bin) - mel_of(low)) / spacing;
    for (int64_t band = 0; band < bands; band++)
      ((float *)data)[bin * bands + band] = (float)fmax(1 - fabs(place - (double)band - 1), 0);
  }
  return filters;
}

static Node *lower_mfcc(TfCall *call) {
  Graph *graph = call->graph;
  const int64_t bands = tf_integer(call->node, "filterbank_channel_count", 40),
                count = tf_integer(call->node, "dct_coefficient_count", 13);
  double rate;
  int64_t bins;
  TRY_OR_NULL(fixed_axis_size(call->in[0], -1, &bins));
  TRY_OR_NULL(known_scalar(call->in[1], &rate));
  Node *energies = op_matmul(graph, op_unary(graph, MAP_SQRT, call->in[0]), mel_filters(call, bins, bands, rate));
  Node *phases =
      op_multiply(graph, op_expand_dims(graph, op_offset(graph, op_iota(graph, bands), 0.5), 1), op_iota(graph, count));
  Node *cosines = op_unary(
      graph, MAP_COS,
      op_scale(graph, op_binary(graph, MAP_MODULO, phases, op_real(graph, 2.0 * (double)bands)), M_PI / (double)bands));
  return op_matmul(graph, op_unary(graph, MAP_LOG, op_clamp(graph, energies, 1e-12, INFINITY)),
                   op_scale(graph, cosines, sqrt(2.0 / (double)bands)));
}

const TfOp tf_signal_ops[] = {
    {"Complex", 2, .step = step_complex},
    {"Real", 1, .variant = PART_REAL, .step = step_part},
    {"Imag", 1, .variant = PART_IMAGINARY, .step = step_part},
    {"ComplexAbs", 1, .variant = PART_MAGNITUDE, .step = step_part},
    {"Angle", 1, .variant = PART_ANGLE, .step = step_part},
    {"Conj", 1, .variant = PART_CONJUGATE, .step = step_part},
    {"RFFT", 2, .variant = 1, .step = step_real_transform},
    {"RFFT2D", 2, .variant = 2, .step = step_real_transform},
    {"RFFT3D", 2, .variant = 3, .step = step_real_transform},
    {"IRFFT", 2, .variant = 1, .step = step_inverse_real_transform},
    {"IRFFT2D", 2, .variant = 2, .step = step_inverse_real_transform},
    {"IRFFT3D", 2, .variant = 3, .step = step_inverse_real_transform},
    {"FFT", 1, .variant = 1, .step = step_transform},
    {"FFT2D", 1, .variant = 2, .step = step_transform},
    {"FFT3D", 1, .variant = 3, .step = step_transform},
    {"IFFT", 1, .variant = 1, .step = step_inverse_transform},
    {"IFFT2D", 1, .variant = 2, .step = step_inverse_transform},
    {"IFFT3D", 1, .variant = 3, .step = step_inverse_transform},
    {"AudioSpectrogram", 1, lower_spectrogram},
    {"Mfcc", 2, lower_mfcc},
    {0},
};
