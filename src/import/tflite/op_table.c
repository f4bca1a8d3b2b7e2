// Finds an op's row among the families, and says why there is none.
#include "import/tflite/op_table.h"

#include <string.h>

static const LiteOp *const builtin_families[] = {
    lite_tensorflow_ops, lite_math_ops,    lite_movement_ops, lite_layer_ops, lite_recurrent_ops,
    lite_variable_ops,   lite_control_ops, lite_signal_ops,   NULL,
};
static const LiteOp *const custom_families[] = {lite_detection_ops, lite_mediapipe_ops, lite_warp_ops, NULL};

const LiteOp *lite_find_op(const char *name, bool is_custom) {
  if (is_custom && strncmp(name, lite_flex_op.name, strlen(lite_flex_op.name)) == 0) return &lite_flex_op;
  for (const LiteOp *const *family = is_custom ? custom_families : builtin_families; *family; family++)
    for (const LiteOp *row = *family; row->name; row++)
      if (strcmp(row->name, name) == 0) return row;
  return NULL;
}

kiln_status lite_refuse_op(const char *name) {
  static const struct {
    const char *part, *reason;
  } reasons[] = {
      {"edgetpu", "it is code for an Edge TPU; give the model from before edgetpu_compiler"},
      {"ethos-u", "it is code for an Ethos-U; give the model from before Vela"},
      {"RANDOM", "its result is random"},
      {"MULTINOMIAL", "its result is random"},
      {"HASHTABLE", "Kiln has no strings and no lookup tables"},
      {"STABLEHLO", "Kiln does not have StableHLO's ops; convert the model to TFLite's own"},
  };
  for (size_t i = 0; i < COUNT_OF(reasons); i++)
    if (strstr(name, reasons[i].part)) return fail(KILN_ERROR_UNSUPPORTED, "%s", reasons[i].reason);
  return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not have this op");
}

kiln_status lite_check_rank(const Node *x, int rank) {
  if (!x) return error_status();
  if (x->shape.rank == rank) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "an operand is %s, where %d axes are needed", shape_text(&x->shape).text, rank);
}

kiln_status lite_read_sliding(int64_t padding, const int64_t *strides, int axes, Sliding *sliding) {
  enum { SAME, VALID };
  if (padding != SAME && padding != VALID) return fail(KILN_ERROR_FORMAT, "its padding is neither same nor valid");
  *sliding = (Sliding){.padding = padding == SAME ? PADDING_SAME : PADDING_EXPLICIT};
  for (int i = 0; i < axes; i++)
    if ((sliding->stride[i] = strides[i]) < 1) return fail(KILN_ERROR_FORMAT, "its strides must be positive");
  return KILN_OK;
}

FlexValue lite_custom_option(const LiteCall *call, const char *key) {
  return flex_member(flex_root(call->operation->custom_options), key);
}

kiln_status lite_custom_number(const LiteCall *call, const char *key, double *number) {
  if (flex_to_number(lite_custom_option(call, key), number)) return KILN_OK;
  return fail(KILN_ERROR_FORMAT, "its option %s is missing, or is not a number", key);
}

kiln_status lite_custom_integer(const LiteCall *call, const char *key, int64_t *number) {
  double value;
  TRY(lite_custom_number(call, key, &value));
  if (!(value >= 0 && value <= INT32_MAX)) return fail(KILN_ERROR_FORMAT, "its option %s cannot be %g", key, value);
  *number = (int64_t)value;
  return KILN_OK;
}
