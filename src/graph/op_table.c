// The rows of the op table, and the checks that all ops share.
#include "graph/op_table.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "base/types.h"
#include "graph/infer.h"

#define CHOICES(function, ...)                                    \
  static const char *function(int value) {                        \
    static const char *const names[] = {__VA_ARGS__};             \
    return (size_t)value < COUNT_OF(names) ? names[value] : NULL; \
  }
CHOICES(pad_modes, [PAD_CONSTANT] = "constant", [PAD_REFLECT] = "reflect", [PAD_SYMMETRIC] = "symmetric",
        [PAD_EDGE] = "edge")
CHOICES(reductions, [REDUCE_SUM] = "sum", [REDUCE_MEAN] = "mean", [REDUCE_PRODUCT] = "product", [REDUCE_MIN] = "min",
        [REDUCE_MAX] = "max", [REDUCE_ARG_MIN] = "arg_min", [REDUCE_ARG_MAX] = "arg_max")
CHOICES(interpolations, [RESIZE_NEAREST] = "nearest", [RESIZE_LINEAR] = "linear")
CHOICES(corners, [CORNERS_LEGACY] = "legacy", [CORNERS_HALF_PIXEL] = "half_pixel", [CORNERS_ALIGNED] = "aligned")
CHOICES(filters, [FILTER_TRIANGLE] = "triangle", [FILTER_CUBIC] = "cubic", [FILTER_AREA] = "area",
        [FILTER_LANCZOS3] = "lanczos3", [FILTER_LANCZOS5] = "lanczos5", [FILTER_GAUSSIAN] = "gaussian",
        [FILTER_MITCHELL] = "mitchell", [FILTER_BOX] = "box", [FILTER_NEAREST] = "nearest")
CHOICES(cells, [CELL_SIMPLE] = "simple", [CELL_LSTM] = "lstm", [CELL_GRU] = "gru",
        [CELL_GRU_RESET_AFTER] = "gru_reset_after")
CHOICES(roundings, [QUANTIZE_HALF_EVEN] = "half_even", [QUANTIZE_HALF_UP] = "half_up",
        [QUANTIZE_HALF_UP_FROM_LEAST] = "half_up_from_least")
CHOICES(quantize_forms, [QUANTIZE_SIMULATED] = "simulated", [QUANTIZE_STORED] = "stored",
        [QUANTIZE_TO_INTEGERS] = "to_integers")

static const char *functions(int value) {
  return (size_t)value < MAP_FUNCTION_COUNT ? function_info((MapFunction)value)->name : NULL;
}

// clang-format off
#define FIELDS(...) (const Field[]){__VA_ARGS__, {NULL}}
#define NO_FIELDS (const Field[]){{NULL}}
#define INTEGERS(name, member) {name, FIELD_INTEGER, offsetof(Attributes, member), sizeof((Attributes *)0)->member / 4}
#define SIZES(name, member) {name, FIELD_SIZE, offsetof(Attributes, member), sizeof((Attributes *)0)->member / 4}
#define REAL(name, member) {name, FIELD_REAL, offsetof(Attributes, member), 1}
#define CHOICE(name, member, names) {name, FIELD_CHOICE, offsetof(Attributes, member), 1, names}
#define WINDOW(op)                                                                                        \
  INTEGERS("size", op.window.size), INTEGERS("stride", op.window.stride), INTEGERS("dilation", op.window.dilation), \
  SIZES("before", op.window.before), SIZES("after", op.window.after)
#define ACTIVATION(name, member) \
  CHOICE(name, member.function, functions), REAL(name "_a", member.a), REAL(name "_b", member.b)

static const OpInfo ops[OP_COUNT] = {
  [OP_INPUT]     = {"input",     0, 0, infer_input,     FIELDS(REAL("low", input.low), REAL("high", input.high),
                                                               REAL("least_peak", input.least_peak))},
  [OP_CONSTANT]  = {"constant",  0, 0, infer_constant,  NO_FIELDS},
  [OP_SIZES]     = {"sizes",     0, 0, infer_sizes,     NO_FIELDS},
  [OP_IOTA]      = {"iota",      0, 0, infer_iota,      NO_FIELDS},
  [OP_TAPS]      = {"taps",      0, 0, infer_taps,      FIELDS(CHOICE("filter", taps.filter, filters),
                                                               CHOICE("corners", taps.corners, corners),
                                                               INTEGERS("antialias", taps.antialias),
                                                               INTEGERS("gives_weights", taps.gives_weights),
                                                               SIZES("from", taps.from))},
  [OP_BIND_COUNT] = {"bind_count", 1, 1, infer_bind_count, FIELDS(SIZES("count", bind_count.count))},
  [OP_MAP]       = {"map",       1, 3, infer_map,       FIELDS(CHOICE("function", map.function, functions),
                                                               REAL("a", map.a), REAL("b", map.b))},
  [OP_CAST]      = {"cast",      1, 1, infer_cast,      FIELDS(INTEGERS("wraps", cast.wraps))},
  [OP_RESHAPE]   = {"reshape",   1, 1, infer_reshape,   NO_FIELDS, .only_moves = true},
  [OP_BROADCAST] = {"broadcast", 1, 1, infer_broadcast, NO_FIELDS, .only_moves = true},
  [OP_TRANSPOSE] = {"transpose", 1, 1, infer_transpose, FIELDS(INTEGERS("order", transpose.order)), .only_moves = true},
  [OP_SLICE]     = {"slice",     1, 1, infer_slice,     FIELDS(SIZES("start", slice.start), INTEGERS("step", slice.step)),
                                                        .only_moves = true},
  [OP_PAD]       = {"pad",       1, 1, infer_pad,       FIELDS(SIZES("before", pad.before), SIZES("after", pad.after),
                                                               CHOICE("mode", pad.mode, pad_modes), REAL("value", pad.value)),
                                                        .only_moves = true},
  [OP_CONCAT]    = {"concat",    1, LIMIT_NODES, infer_concat, FIELDS(INTEGERS("axis", concat.axis)), .only_moves = true},
  [OP_GATHER]    = {"gather",    2, 2, infer_gather,    FIELDS(INTEGERS("axis", gather.axis),
                                                               INTEGERS("batch_axes", gather.batch_axes),
                                                               INTEGERS("checked", gather.checked)), .only_moves = true},
  [OP_SCATTER]   = {"scatter",   3, 3, infer_scatter,   FIELDS(CHOICE("combine", scatter.combine, functions))},
  [OP_REDUCE]    = {"reduce",    1, 1, infer_reduce,    FIELDS(CHOICE("reduction", reduce.reduction, reductions),
                                                               INTEGERS("first_axis", reduce.first_axis),
                                                               INTEGERS("axis_count", reduce.axis_count))},
  [OP_SCAN]      = {"scan",      1, 1, infer_scan,      FIELDS(CHOICE("reduction", scan.reduction, reductions),
                                                               INTEGERS("axis", scan.axis), INTEGERS("exclusive", scan.exclusive),
                                                               INTEGERS("reverse", scan.reverse))},
  [OP_TOP_K]     = {"top_k",     1, 1, infer_top_k,     NO_FIELDS},
  [OP_COMPACT]   = {"compact",   1, 1, infer_compact,   NO_FIELDS},
  [OP_SUPPRESS]  = {"suppress",  4, 5, infer_suppress,  FIELDS(INTEGERS("classes_last", suppress.classes_last),
                                                               INTEGERS("takes_overlaps", suppress.takes_overlaps),
                                                               INTEGERS("gives_scores", suppress.gives_scores))},
  [OP_CONV]      = {"conv",      2, 3, infer_conv,      FIELDS(WINDOW(conv), INTEGERS("groups", conv.groups))},
  [OP_MATMUL]    = {"matmul",    2, 3, infer_matmul,    NO_FIELDS},
  [OP_POOL]      = {"pool",      1, 1, infer_pool,      FIELDS(CHOICE("reduction", pool.reduction, reductions), WINDOW(pool))},
  [OP_SOFTMAX]   = {"softmax",   1, 1, infer_along_last_axis, FIELDS(INTEGERS("logarithm", softmax.logarithm))},
  [OP_NORMALIZE] = {"normalize", 1, 1, infer_along_last_axis, FIELDS(REAL("epsilon", normalize.epsilon),
                                                               INTEGERS("uncentred", normalize.uncentred))},
  [OP_MOMENTS]   = {"moments",   1, 1, infer_moments,   FIELDS(INTEGERS("groups", moments.groups),
                                                               REAL("epsilon", moments.epsilon))},
  [OP_RESIZE]    = {"resize",    1, 1, infer_resize,    FIELDS(CHOICE("interpolation", resize.interpolation, interpolations),
                                                               CHOICE("corners", resize.corners, corners))},
  [OP_RECURRENT] = {"recurrent", 4, 5, infer_recurrent, FIELDS(CHOICE("cell", recurrent.cell, cells),
                                                               ACTIVATION("activation", recurrent.activation),
                                                               ACTIVATION("gate", recurrent.gate),
                                                               INTEGERS("reverse", recurrent.reverse))},
  [OP_ATTENTION] = {"attention", 3, 3 + MAX_SCORE_MODIFIERS, infer_attention,
                                                        FIELDS(INTEGERS("heads", attention.heads),
                                                               INTEGERS("key_heads", attention.key_heads),
                                                               REAL("scale", attention.scale),
                                                               INTEGERS("causal", attention.causal),
                                                               REAL("masked_score", attention.masked_score),
                                                               INTEGERS("zeroes_empty_rows", attention.zeroes_empty_rows))},
  [OP_QUANTIZE]  = {"quantize",  3, 4, infer_quantize,  FIELDS(INTEGERS("least", quantize.least),
                                                               INTEGERS("greatest", quantize.greatest),
                                                               CHOICE("rounding", quantize.rounding, roundings),
                                                               CHOICE("form", quantize.form, quantize_forms)),
                                                        .never_in_plans = true},
  [OP_BODY]      = {"body",      0, 1, infer_body,      NO_FIELDS},
  [OP_ARGUMENT]  = {"argument",  2, 2, infer_argument,  NO_FIELDS},
  [OP_CARRY]     = {"carry",     2, 2, infer_carry,     NO_FIELDS},
  [OP_LOOP]      = {"loop",      3, LIMIT_NODES, infer_loop, FIELDS(INTEGERS("has_limit", loop.has_limit), SIZES("limit", loop.limit))},
  [OP_BRANCH]    = {"branch",    2, LIMIT_NODES, infer_branch, FIELDS(INTEGERS("bodies", branch.bodies))},
  [OP_RESULT]    = {"result",    1, 1, infer_result,    FIELDS(INTEGERS("index", result.index))},
};
// clang-format on

const OpInfo *op_info(Op op) { return &ops[op]; }

static kiln_status check_fields(const SizeTable *sizes, const Node *node) {
  for (const Field *field = ops[node->op].fields; field->name; field++) {
    int32_t value;
    memcpy(&value, (const char *)&node->as + field->offset, sizeof value);
    if (field->kind == FIELD_CHOICE && !field->choice(value))
      return fail(KILN_ERROR_UNSUPPORTED, "%s has an unknown %s", ops[node->op].name, field->name);
    for (int i = 0; field->kind == FIELD_SIZE && i < field->count; i++) {
      memcpy(&value, (const char *)&node->as + field->offset + i * sizeof value, sizeof value);
      if (size_is_free(value) && !size_is_whole(sizes, value)) return fail_needs_fixed_size("it");
      if (size_symbols(sizes, value) >> BATCH_SYMBOL & 1)
        return fail_needs_fixed_batch("a setting that depends on the batch size");
    }
  }
  return KILN_OK;
}

static kiln_status check_quantization(const Node *node) {
  if (!node_is_quantized(node)) return KILN_OK;
  const Quantization *quantization = &node->quantization;
  bool sound = quantization->scales && quantization->zero_point >= INT8_MIN && quantization->zero_point <= INT8_MAX &&
               (quantization->scale_count == 1 || (node->op == OP_CONSTANT && quantization->scale_count > 1 &&
                                                   quantization->scale_count == shape_last(&node->shape)));
  for (int32_t i = 0; sound && i < quantization->scale_count; i++)
    sound = isfinite(quantization->scales[i]) && quantization->scales[i] > 0;
  return sound ? KILN_OK : fail(KILN_ERROR_FORMAT, "a quantised node needs positive scales and a zero point in range");
}

kiln_status node_infer(SizeTable *sizes, Node *node) {
  if ((size_t)node->op >= OP_COUNT) return fail(KILN_ERROR_UNSUPPORTED, "unknown op");
  const OpInfo *info = &ops[node->op];
  if (node->input_count < info->min_inputs || node->input_count > info->max_inputs)
    return fail(KILN_ERROR_SHAPE, "%s cannot take %d inputs", info->name, node->input_count);
  if (!type_is_known(node->type)) return fail(KILN_ERROR_UNSUPPORTED, "unknown element type");
  TRY(check_fields(sizes, node));
  TRY(shape_check_free(sizes, &node->shape));
  TRY(info->infer(sizes, node));
  TRY(shape_check_free(sizes, &node->shape));
  return check_quantization(node);
}
