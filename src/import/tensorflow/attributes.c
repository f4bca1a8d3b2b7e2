// Typed access to a node's attributes.
#include "import/tensorflow/attributes.h"

#include <ctype.h>
#include <string.h>

#include "import/tensorflow/op_table.h"

static const ProtoField *find(const TfNode *node, const char *name) {
  for (int i = node->attribute_count; i-- > 0;) {
    const TfAttribute *attribute = &node->attributes[i];
    if (attribute->name.data[0] == (uint8_t)*name && span_equals(attribute->name, name)) return &attribute->value;
  }
  return NULL;
}

bool tf_has_attribute(const TfNode *node, const char *name) { return find(node, name); }

Span tf_attribute(const TfNode *node, const char *name, uint32_t member) {
  const ProtoField *value = find(node, name);
  return value && value->number == member ? value->bytes : (Span){0};
}

Span tf_function_name(const TfNode *node, const char *name) {
  return proto_bytes(tf_attribute(node, name, TF_ATTR_FUNCTION), TF_CALLEE_NAME);
}

bool tf_list_item(const TfNode *node, const char *name, uint32_t member, int64_t index, Span *item) {
  Reader reader = {tf_attribute(node, name, TF_ATTR_LIST)};
  while (index >= 0 && proto_next_bytes(&reader, member, item))
    if (index-- == 0) return true;
  return false;
}

// No op takes an integer beyond 32 bits in earnest, and saturating it here keeps the arithmetic on it from overflowing.
static int64_t saturate(int64_t value) { return value > INT32_MAX ? INT32_MAX : plain_size(value); }

// UFF's converter, unlike TensorFlow, may write an integer for a flag or for a real number.
double tf_real(const TfNode *node, const char *name, double otherwise) {
  const ProtoField *value = find(node, name);
  return value ? proto_number_value(value->wire, value->value) : otherwise;
}

int64_t tf_integer(const TfNode *node, const char *name, int64_t otherwise) {
  const ProtoField *value = find(node, name);
  return value ? saturate((int64_t)value->value) : otherwise;
}

bool tf_flag(const TfNode *node, const char *name, bool otherwise) { return tf_integer(node, name, otherwise) != 0; }

int64_t tf_dtype(const TfNode *node, const char *name, int64_t otherwise) {
  const ProtoField *value = find(node, name);
  return !value ? otherwise : value->number == TF_ATTR_TYPE ? (int64_t)(value->value % TF_REFERENCE) : 0;
}

kiln_status tf_integers(const TfNode *node, const char *name, int64_t *values, int capacity, int *count) {
  ProtoNumbers numbers = proto_numbers(tf_attribute(node, name, TF_ATTR_LIST), TF_ATTR_INTEGER, WIRE_VARINT);
  *count = 0;
  for (uint64_t bits; proto_next_number(&numbers, &bits);) {
    if (*count == capacity) return fail(KILN_ERROR_SHAPE, "its attribute %s has over %d values", name, capacity);
    values[(*count)++] = saturate((int64_t)bits);
  }
  return KILN_OK;
}

kiln_status tf_choice(const TfNode *node, const char *name, const char *choices, int *choice) {
  const Span text = tf_attribute(node, name, TF_ATTR_STRING);
  *choice = text.size ? tf_word_index(text, choices) : 0;
  if (*choice >= 0) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED, "its %s is %.*s, and Kiln knows only: %s", name,
              (int)(text.size < 40 ? text.size : 40), (const char *)text.data, choices);
}

// The attributes of the supported ops, other than those that hold types. A test compares it with TensorFlow's registry.
static const char known_attributes[] =
    "a_is_sparse adj_x adj_y align align_corners allowed_devices alpha antialias axis b_is_sparse bad_indices_policy "
    "batch_dim batch_dims begin_mask beta bias binary_output blank_index block_size body boundaries branches cell_clip "
    "clear_after_read clip_boxes cond config config_proto container data_format dct_coefficient_count debug_name "
    "depth_radius dilations direction dropout dst_format dynamic_size element_shape element_shape_except0 "
    "ellipsis_mask else_branch end_mask epsilon equation exclusive executor_type explicit_paddings "
    "exponential_avg_factor extrapolation_value f filter_format filterbank_channel_count first_n forget_bias "
    "frame_name fused_ops grad_a grad_b grad_x grad_y groups half_pixel_centers identical_element_shapes "
    "include_batch_in_index incompatible_shape_error init input_max input_min input_mode iou_threshold is_constant "
    "is_training k keep_dims kernel_type ksize ksizes leakyrelu_alpha lower_frequency_limit magnitude_squared max "
    "merge_repeated message method min mode narrow_range new_axis_mask num num_args num_bits num_buckets num_elements "
    "num_host_args num_partitions num_proj num_split output_shapes pad_per_class pad_to_max_output_size padding "
    "parallel_iterations range_given rates resize_align_corners resize_if_index_out_of_bounds reverse rnn_mode "
    "round_mode scale_after_normalization seed seed2 seq_dim set_operation shape shared_name shrink_axis_mask "
    "signed_input sorted sparse_gradient squeeze_dims src_format stride strides summarize tensor_array_name "
    "then_branch time_major tolerance transpose_a transpose_b upper_frequency_limit use_cudnn_on_gpu use_locking "
    "use_peephole validate_indices validate_shape value variance_epsilon window_size";

static bool holds_types(const ProtoField *value) {
  return value->number == TF_ATTR_TYPE ||
         (value->number == TF_ATTR_LIST && proto_find(value->bytes, TF_ATTR_TYPE, &(ProtoField){0}));
}

static bool is_known(Span name) {
  char word[64] = "";
  if (name.size < sizeof word) memcpy(word, name.data, name.size);
  return strlen(word) == name.size && tf_is_one_of(word, known_attributes);
}

kiln_status tf_check_attributes(const TfNode *node) {
  for (int i = 0; i < node->attribute_count; i++) {
    const Span name = node->attributes[i].name;
    const ProtoField *value = &node->attributes[i].value;
    // An underscore marks a note for TensorFlow's own runtime, and a capital a type or a count of inputs.
    if (name.data[0] == '_' || isupper(name.data[0])) continue;
    const int length = (int)(name.size < 80 ? name.size : 80);
    if (!is_known(name) && !holds_types(value))
      return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not know its attribute %.*s", length, (const char *)name.data);
    if (value->number == TF_ATTR_PLACEHOLDER)
      return fail(KILN_ERROR_UNSUPPORTED, "its attribute %.*s is a parameter of its function", length,
                  (const char *)name.data);
  }
  return KILN_OK;
}

int64_t tf_result_dtype(const TfNode *node, int result) {
  static const char *const lists[] = {"Tout", "output_types", "component_types", "Tdense", "dtypes", "T"};
  for (size_t i = 0; (!node->row || node->row->results) && i < COUNT_OF(lists); i++) {
    ProtoNumbers types = proto_numbers(tf_attribute(node, lists[i], TF_ATTR_LIST), TF_ATTR_TYPE, WIRE_VARINT);
    uint64_t dtype;
    for (int index = 0; proto_next_number(&types, &dtype); index++)
      if (index == result) return (int64_t)(dtype % TF_REFERENCE);
  }
  if (tf_is_one_of(node->op, "ArgMax ArgMin Where")) return tf_dtype(node, "output_type", TF_INT64);
  if (tf_is_one_of(node->op, "Shape ShapeN Size Rank VariableShape LowerBound UpperBound Bucketize"))
    return tf_dtype(node, "out_type", TF_INT32);
  if (tf_is_one_of(node->op, "DecodeJpeg DecodeGif DecodeBmp")) return TF_UINT8;
  if (tf_is_one_of(node->op, "DecodePng DecodeImage")) return tf_dtype(node, "dtype", TF_UINT8);
  if (result == 1 && tf_is_one_of(node->op, "TopK TopKV2")) return tf_dtype(node, "index_type", TF_INT32);
  if (result == 1 && tf_is_one_of(node->op, "MaxPoolWithArgmax")) return tf_dtype(node, "Targmax", TF_INT64);
  if (tf_is_one_of(node->op, "ResizeBilinear ResizeBicubic ResizeArea CropAndResize ScaleAndTranslate"))
    return TF_FLOAT;
  if (tf_is_one_of(node->op, "HistogramFixedWidth")) return tf_dtype(node, "dtype", TF_INT32);
  if (result > 0 && tf_is_one_of(node->op, "Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 ListDiff"))
    return tf_dtype(node, "out_idx", TF_INT32);
  if (result == 1 && tf_is_one_of(node->op, "TensorArrayConcatV3 TensorListConcat TensorListConcatV2")) return TF_INT64;
  if (tf_is_one_of(node->op, "CombinedNonMaxSuppression")) return result == 3 ? TF_INT32 : TF_FLOAT;
  if (strstr(node->op, "NonMaxSuppression"))
    return result == 1 && tf_is_one_of(node->op, "NonMaxSuppressionV5") ? tf_dtype(node, "T", TF_FLOAT) : TF_INT32;
  if (result < 3 && tf_is_one_of(node->op, "CTCGreedyDecoder")) return TF_INT64;
  if (result != 1 && tf_is_one_of(node->op, "DenseToDenseSetOperation")) return TF_INT64;
  static const char *const names[] = {"DstT", "out_type", "dtype", "element_dtype", "Tout", "Tparams", "T", "Tidx"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (tf_dtype(node, names[i], 0)) return tf_dtype(node, names[i], 0);
  return 0;
}
