// Fourier transforms and their windows. A signal's last axis holds a real part, and perhaps an imaginary one.
#include <math.h>

#include "import/onnx/ops/lowering.h"
#include "ops/fourier.h"

static kiln_status split_parts(Graph *graph, Node *x, Complex *signal) {
  int64_t parts;
  TRY(fixed_axis_size(x, -1, &parts));
  if (parts != 1 && parts != 2) return fail(KILN_ERROR_SHAPE, "the last axis of a signal must have size 1 or 2");
  *signal = (Complex){op_index(graph, x, -1, 0), parts == 2 ? op_index(graph, x, -1, 1) : NULL};
  return signal->real && (parts == 1 || signal->imaginary) ? KILN_OK : error_status();
}

// Along the last axis but one.
static Node *transform(Graph *graph, Node *x, int64_t length, bool one_sided, bool inverse) {
  Complex signal;
  TRY_OR_NULL(split_parts(graph, x, &signal));
  if (inverse && one_sided) {
    if (!signal.imaginary) signal.imaginary = op_full(graph, x->type, signal.real->shape, 0);
    return op_expand_dims(graph, op_inverse_real_fourier(graph, signal, length), -1);
  }
  const Complex spectrum = op_fourier(graph, signal, length, one_sided ? length / 2 + 1 : length, inverse ? 1 : -1);
  Node *y = op_stack(graph, (Node *[]){spectrum.real, spectrum.imaginary}, 2, -1);
  return inverse ? op_scale(graph, y, 1 / (double)length) : y;
}

// The variant is the default axis.
static Node *lower_fourier(OnnxCall *call) {
  Graph *graph = call->graph;
  const bool one_sided = attr_int(call, "onesided", 0), inverse = attr_int(call, "inverse", 0);
  int64_t axis = attr_int(call, "axis", call->variant), length;
  if (call->in[2]) TRY_OR_NULL(onnx_known_integer(call->in[2], &axis));
  TRY_OR_NULL(fixed_axis_size(call->in[0], axis, &length));
  if (inverse && one_sided) length = 2 * (length - 1);
  if (call->in[1]) TRY_OR_NULL(onnx_known_integer(call->in[1], &length));
  return op_move_axis(graph, transform(graph, op_move_axis(graph, call->in[0], axis, -2), length, one_sided, inverse),
                      -2, axis);
}

static Node *lower_short_time_fourier(OnnxCall *call) {
  Graph *graph = call->graph;
  SizeTable *sizes = graph->sizes;
  Node *x = call->in[0]->shape.rank == 2 ? op_expand_dims(graph, call->in[0], -1) : call->in[0], *window = call->in[2];
  int64_t step, length;
  TRY_OR_NULL(require_rank(x, 3, 3));
  TRY_OR_NULL(onnx_known_integer(call->in[1], &step));
  TRY_OR_NULL(call->in[3] ? onnx_known_integer(call->in[3], &length)
                          : fixed_axis_size(window ? window : x, window ? 0 : 1, &length));
  if (step < 1 || length < 1) return fail_null(KILN_ERROR_SHAPE, "its frames' step and length must be positive");
  const Size frames =
      size_add(sizes, size_floor_divide(sizes, size_subtract(sizes, x->shape.dims[1], length), step), 1);
  Node *starts = op_multiply(graph, op_append_axes(graph, op_iota(graph, frames), 2), op_size(graph, step));
  x = op_gather(graph, x, op_add(graph, starts, op_iota(graph, length)), 1, 0);
  if (window) x = op_multiply(graph, x, op_append_axes(graph, window, 2));
  return transform(graph, x, length, attr_int(call, "onesided", 1), false);
}

enum { HANN, HAMMING, OLD_HAMMING, BLACKMAN };

static Node *lower_window(OnnxCall *call) {
  static const double terms[][3] = {[HANN] = {0.5, 0.5},
                                    [HAMMING] = {0.54f, 0.46f},
                                    [OLD_HAMMING] = {25.0 / 46, 21.0 / 46},
                                    [BLACKMAN] = {0.42, 0.5, 0.08}};
  Graph *graph = call->graph;
  const double *a = terms[call->variant];
  const int64_t target = attr_int(call, "output_datatype", ONNX_FLOAT);
  kiln_type type;
  Size size;
  TRY_OR_NULL(onnx_computed_type(target, &type));
  TRY_OR_NULL(onnx_computed_size(graph, call->in[0], &size));
  Node *period = op_size(graph, size_subtract(graph->sizes, size, !attr_int(call, "periodic", 1)));
  Node *angles =
      op_divide(graph, op_scale(graph, op_cast(graph, op_iota(graph, size), KILN_FLOAT64), 2 * M_PI), period);
  Node *first = op_scale(graph, op_unary(graph, MAP_COS, angles), -attr_real(call, "beta", a[1]));
  Node *second = op_scale(graph, op_unary(graph, MAP_COS, op_scale(graph, angles, 2)), a[2]);
  onnx_declare_type(call, 0, target);
  return op_cast(graph, op_offset(graph, op_add(graph, first, second), attr_real(call, "alpha", a[0])), type);
}

static Node *to_mels(Graph *graph, Node *hertz) {
  return op_unary(graph, MAP_LOG1P,
                  op_scale(graph, op_cast(graph, onnx_scalar(graph, hertz), KILN_FLOAT64), 1.0 / 700));
}

// Triangles whose corners are evenly spaced in mels, and then moved down to whole bins of the spectrum.
static Node *lower_mel_weights(OnnxCall *call) {
  Graph *graph = call->graph;
  const int64_t target = attr_int(call, "output_datatype", ONNX_FLOAT);
  kiln_type type;
  int64_t bands, length;
  TRY_OR_NULL(onnx_computed_type(target, &type));
  TRY_OR_NULL(onnx_known_integer(call->in[0], &bands));
  TRY_OR_NULL(onnx_known_integer(call->in[1], &length));
  Node *lowest = to_mels(graph, call->in[3]);
  Node *step = op_scale(graph, op_subtract(graph, to_mels(graph, call->in[4]), lowest), 1 / (double)(bands + 2));
  Node *hertz = op_scale(
      graph, op_unary(graph, MAP_EXPM1, op_add(graph, op_multiply(graph, op_iota(graph, bands + 2), step), lowest)),
      700);
  Node *corners =
      op_binary(graph, MAP_FLOOR_DIVIDE, op_scale(graph, hertz, (double)length + 1), onnx_scalar(graph, call->in[2]));
  Node *centres = op_slice(graph, corners, 0, 1, bands);
  Node *distance = op_subtract(graph, op_append_axes(graph, op_iota(graph, length / 2 + 1), 2), centres);
  Node *foot = op_select(graph, op_compare(graph, distance, MAP_LESS, 0), op_slice(graph, corners, 0, 0, bands),
                         op_slice(graph, corners, 0, 2, bands));
  Node *width =
      op_binary(graph, MAP_MAXIMUM, op_unary(graph, MAP_ABS, op_subtract(graph, foot, centres)), op_real(graph, 1));
  onnx_declare_type(call, 0, target);
  return op_cast(graph,
                 op_relu(graph, op_subtract(graph, op_real(graph, 1),
                                            op_divide(graph, op_unary(graph, MAP_ABS, distance), width))),
                 type);
}

const OnnxOp onnx_signal_ops[] = {
    {"DFT", 17, 1, 2, lower_fourier, "axis inverse onesided", 1},
    {"DFT", 20, 1, 3, lower_fourier, "inverse onesided", -2},
    {"STFT", 17, 2, 4, lower_short_time_fourier, "onesided"},
    {"HannWindow", 17, 1, 1, lower_window, "output_datatype periodic", HANN},
    {"HammingWindow", 17, 1, 1, lower_window, "output_datatype periodic", OLD_HAMMING},
    {"HammingWindow", 29, 1, 1, lower_window, "output_datatype periodic alpha beta", HAMMING},
    {"BlackmanWindow", 17, 1, 1, lower_window, "output_datatype periodic", BLACKMAN},
    {"MelWeightMatrix", 17, 5, 5, lower_mel_weights, "output_datatype"},
    {0}};
