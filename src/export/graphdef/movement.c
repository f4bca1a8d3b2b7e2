// The ops that move data, in a GraphDef.
#include "export/graphdef/graphdef.h"

Typed frozen_reshaped(Frozen *frozen, const Node *node, kiln_type type) {
  return (Typed){frozen_reshape(frozen, frozen_value(frozen, node->inputs[0], type), type, node->shape), type};
}

Typed frozen_broadcast(Frozen *frozen, const Node *node, kiln_type type) {
  return (Typed){frozen_spread(frozen, node->inputs[0], type, node->shape), type};
}

static Entry *transpose(Frozen *frozen, Entry *x, kiln_type type, const int32_t *order, int rank) {
  return FROZEN(frozen, "Transpose", type, x,
                emit_constant(&frozen->emitter, KILN_INT32, SHAPE(rank), KILN_INT32, order));
}

Typed frozen_transpose(Frozen *frozen, const Node *node, kiln_type type) {
  Entry *x = frozen_value(frozen, node->inputs[0], type);
  return (Typed){transpose(frozen, x, type, node->as.transpose.order, node->shape.rank), type};
}

Typed frozen_slice(Frozen *frozen, const Node *node, kiln_type type) {
  const int rank = node->shape.rank;
  int64_t starts[MAX_RANK], ends[MAX_RANK], steps[MAX_RANK], open_ends = node->shape.batched;
  for (int axis = 0; axis < rank; axis++) {
    starts[axis] = node->as.slice.start[axis];
    steps[axis] = node->as.slice.step[axis];
    ends[axis] = slice_end(node, axis);
    open_ends |= (ends[axis] < 0) << axis;
  }
  Entry *inputs[] = {frozen_value(frozen, node->inputs[0], type), NULL, NULL, NULL};
  inputs[1] = frozen_integers(frozen, starts, rank);
  inputs[2] = frozen_integers(frozen, ends, rank);
  inputs[3] = frozen_integers(frozen, steps, rank);
  Entry *y = frozen_type(emit_op(&frozen->emitter, "StridedSlice", inputs, 4), "T", type);
  return (Typed){frozen_integer(frozen_type(y, "Index", KILN_INT32), "end_mask", open_ends), type};
}

Typed frozen_pad(Frozen *frozen, const Node *node, kiln_type type) {
  Emitter *emitter = &frozen->emitter;
  const PadAttributes *pad = &node->as.pad;
  int32_t amounts[MAX_RANK][2];
  for (int axis = 0; axis < node->shape.rank; axis++) {
    amounts[axis][0] = pad->before[axis];
    amounts[axis][1] = pad->after[axis];
  }
  Entry *x = frozen_value(frozen, node->inputs[0], type);
  Entry *pads = emit_constant(emitter, KILN_INT32, SHAPE(node->shape.rank, 2), KILN_INT32, amounts);
  if (pad->mode != PAD_CONSTANT) {
    Entry *y = FROZEN(frozen, "MirrorPad", type, x, pads);
    return (Typed){frozen_text(y, "mode", pad->mode == PAD_REFLECT ? "REFLECT" : "SYMMETRIC"), type};
  }
  if (pad->value == 0) return (Typed){FROZEN(frozen, "Pad", type, x, pads), type};
  return (Typed){FROZEN(frozen, "PadV2", type, x, pads, emit_scalar(emitter, type, pad_value(node))), type};
}

Typed frozen_concat(Frozen *frozen, const Node *node, kiln_type type) {
  const int count = node->input_count;
  Entry **inputs = emitter_array(&frozen->emitter, (size_t)count + 1, sizeof(Entry *));
  if (!inputs) return (Typed){&frozen->emitter.blank};
  for (int i = 0; i < count; i++) inputs[i] = frozen_value(frozen, node->inputs[i], type);
  if (count == 1) return (Typed){inputs[0], type};
  inputs[count] = emit_scalar(&frozen->emitter, KILN_INT32, node->as.concat.axis);
  Entry *y = emit_op(&frozen->emitter, "ConcatV2", inputs, count + 1);
  return (Typed){frozen_integer(frozen_type(y, "T", type), "N", count), type};
}

static Entry *gather(Frozen *frozen, Entry *x, kiln_type type, Entry *indices, int axis) {
  Entry *y = EMIT(&frozen->emitter, "GatherV2", x, indices, emit_scalar(&frozen->emitter, KILN_INT32, axis));
  return frozen_type(frozen_type(frozen_type(y, "Tparams", type), "Tindices", KILN_INT32), "Taxis", KILN_INT32);
}

// TensorFlow 1.14 pairs no axes. So with x as [paired, before, axis, after], the paired axes merge with the gathered
// one.
static Entry *gather_paired(Frozen *frozen, const Node *node, Entry *x, kiln_type type, Entry *indices) {
  static const int32_t swap[] = {1, 0, 2, 3};
  Emitter *emitter = &frozen->emitter;
  Shape view, index_view, joined = SCALAR_SHAPE;
  paired_gather_views(frozen->graph->sizes, node, &view, &index_view);
  const Dim pairs = shape_dim(&view, 0), rows = {view.dims[0] * view.dims[2], pairs.batched};
  shape_append(&joined, shape_dim(&view, 1));
  shape_append(&joined, rows);
  shape_append(&joined, shape_dim(&view, 3));
  x = frozen_reshape(frozen, transpose(frozen, frozen_reshape(frozen, x, type, view), type, swap, 4), type, joined);

  Entry *limit = frozen_sizes(frozen, (Shape){1, rows.batched, {rows.size}});
  limit = frozen_reshape(frozen, limit, KILN_INT32, SCALAR_SHAPE);
  Entry *zero = emit_scalar(emitter, KILN_INT32, 0);
  Entry *firsts = EMIT(emitter, "Range", zero, limit, emit_scalar(emitter, KILN_INT32, (double)view.dims[2]));
  firsts = frozen_reshape(frozen, firsts, KILN_INT32, (Shape){2, pairs.batched, {pairs.size, 1}});
  Shape flat = (Shape){1, pairs.batched, {pairs.size}};
  shape_append(&flat, shape_dim(&index_view, 2));
  indices = FROZEN(frozen, "Add", KILN_INT32, frozen_reshape(frozen, indices, KILN_INT32, flat), firsts);
  return frozen_reshape(frozen, transpose(frozen, gather(frozen, x, type, indices, 1), type, swap, 4), type,
                        node->shape);
}

Typed frozen_gather(Frozen *frozen, const Node *node, kiln_type type) {
  Entry *x = frozen_value(frozen, node->inputs[0], type);
  Entry *indices = frozen_value(frozen, node->inputs[1], KILN_INT32);
  if (node->as.gather.batch_axes) return (Typed){gather_paired(frozen, node, x, type, indices), type};
  return (Typed){gather(frozen, x, type, indices, node->as.gather.axis), type};
}
