// MediaPipe's custom layers. Their options are no FlexBuffer, but the bytes of one of LiteRT's C structs of int32.
#include <math.h>

#include "import/tflite/op_table.h"

enum { PADDING, STRIDE_WIDTH, STRIDE_HEIGHT, WINDOW_WIDTH, WINDOW_HEIGHT, ACTIVATION, FIELDS };

// The structs number the paddings from 1, where the schema does from 0.
static kiln_status read_struct(const LiteCall *call, int count, int64_t *fields, Sliding *sliding) {
  Reader reader = {call->operation->custom_options};
  for (int i = 0; i < count; i++) fields[i] = (int32_t)read_u32(&reader);
  if (reader.failed) return fail(KILN_ERROR_FORMAT, "its options are cut short");
  TRY(lite_check_rank(call->in[0], 4));
  TRY(lite_read_sliding(fields[PADDING] - 1, (int64_t[]){fields[STRIDE_HEIGHT], fields[STRIDE_WIDTH]}, 2, sliding));
  sliding->size[0] = fields[WINDOW_HEIGHT];
  sliding->size[1] = fields[WINDOW_WIDTH];
  return KILN_OK;
}

// It has no input for its result's shape. With same padding, MediaPipe crops the result by the padding that a
// convolution of the op's own input would have.
static Node *lower_transposed_conv(LiteCall *call) {
  Graph *graph = call->graph;
  SizeTable *sizes = graph->sizes;
  int64_t fields[FIELDS] = {0};
  Sliding sliding;
  Size result[2];
  TRY_OR_NULL(read_struct(call, WINDOW_WIDTH, fields, &sliding));
  TRY_OR_NULL(lite_check_rank(call->in[1], 4));
  for (int i = 0; i < 2; i++) {
    const Size last = size_subtract(sizes, call->in[0]->shape.dims[1 + i], 1), stride = sliding.stride[i];
    const Size taps = call->in[1]->shape.dims[1 + i];
    const Size rest = size_subtract(sizes, last, size_multiply(sizes, size_floor_divide(sizes, last, stride), stride));
    const Size cropped =
        sliding.padding == PADDING_SAME ? size_maximum(sizes, size_subtract(sizes, taps - 1, rest), 0) : 0;
    result[i] = size_subtract(sizes, size_add(sizes, size_multiply(sizes, last, stride), taps), cropped);
    sliding.before[i] = size_floor_divide(sizes, cropped, 2);
    sliding.after[i] = size_subtract(sizes, cropped, sliding.before[i]);
  }
  sliding.padding = PADDING_EXPLICIT;
  Node *y = op_conv_transpose(graph, call->in[0], op_move_axis(graph, call->in[1], 0, 2), &sliding, result);
  return op_add_bias(graph, y, call->in[2]);
}

// The second result has the place of each maximum within its window, as a float with 0.1 added.
static Node *lower_pool_with_positions(LiteCall *call) {
  Graph *graph = call->graph;
  int64_t fields[FIELDS];
  Sliding sliding;
  TRY_OR_NULL(read_struct(call, FIELDS, fields, &sliding));
  Node *positions = op_reduce_axis(graph, REDUCE_ARG_MAX, op_taps(graph, call->in[0], &sliding, -INFINITY), -2, false);
  if (!(call->out[1] = op_offset(graph, op_cast(graph, positions, KILN_FLOAT32), 0.1))) return NULL;
  return lite_activate(graph, fields[ACTIVATION], op_pool(graph, REDUCE_MAX, call->in[0], &sliding));
}

// Each value goes to its place in a window of zeros.
static Node *lower_unpool(LiteCall *call) {
  Graph *graph = call->graph;
  int64_t fields[FIELDS];
  Sliding sliding;
  TRY_OR_NULL(read_struct(call, FIELDS, fields, &sliding));
  TRY_OR_NULL(lite_check_rank(call->in[1], 4));
  if (sliding.size[0] != sliding.stride[0] || sliding.size[1] != sliding.stride[1])
    return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln has this op only where its window is as large as its stride");
  // The axes are the batch, rows, rows of a window, columns, columns of a window, and channels.
  Node *values = op_expand_dims(graph, op_expand_dims(graph, call->in[0], 2), 4);
  Node *positions = op_expand_dims(graph, op_expand_dims(graph, op_cast(graph, call->in[1], KILN_INT32), 2), 4);
  Node *places = op_reshape(graph, op_iota(graph, sliding.size[0] * sliding.size[1]),
                            SHAPE(sliding.size[0], 1, sliding.size[1], 1));
  Node *windows = op_select(graph, op_binary(graph, MAP_EQUAL, positions, places), values, op_real(graph, 0));
  return op_merge_axes(graph, op_merge_axes(graph, windows, 3, 5), 1, 3);
}

const LiteOp lite_mediapipe_ops[] = {
    {"Convolution2DTransposeBias", 3, lower_transposed_conv},
    {"MaxPoolingWithArgmax2D", 1, lower_pool_with_positions},
    {"MaxUnpooling2D", 2, lower_unpool},
    {0},
};
