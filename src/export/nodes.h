// Facts about nodes that both formats' writers need.
#ifndef KILN_EXPORT_NODES_H
#define KILN_EXPORT_NODES_H

#include "graph/graph.h"

// Few ops take any integers but int32 and int64, so the others are held in the first of those that is large enough.
kiln_type holding_type(kiln_type type);
kiln_type cast_type(const Node *cast);  // that the file's Cast gives
// Kiln's casts of reals saturate, and the formats leave that open. So one to such a held type first clamps, as this
// real.
bool cast_needs_clamp(const Node *cast);
kiln_type clamping_type(const Node *cast);
// The type in which a node's op is to work, since few ops take bools, bytes or quantised values. Its operands are
// converted.
kiln_type working_type(const Node *node);
// The type of a port in the file: the nearest to the model's own that TensorRT takes.
kiln_type port_type(const Port *port);

// A copy, or a rounding of integers.
bool map_changes_nothing(const Node *map);
// Whether a window's padding is that of TensorFlow's "SAME" on this input.
bool window_is_same(const Window *window, const Shape *input);
bool window_has_free_padding(const Window *w);
bool window_is_dilated(const Window *window);
// The sizes, with -1 for the one that depends on the batch.
Shape free_sizes(Shape shape);
// What a constant padding is filled with, once it is rounded to an integer type.
double pad_value(const Node *pad);
// The index past a slice's last on that axis, which is -1 when it runs backwards to the start.
int64_t slice_end(const Node *slice, int axis);
// The operand's shape with the reduced axes merged into the first of them.
Shape reduction_view(SizeTable *sizes, const Node *reduce);
// For a gather with paired axes: its source as [paired, before, axis, after], and its indices as [paired, 1, all, 1].
void paired_gather_views(SizeTable *sizes, const Node *gather, Shape *source, Shape *indices);

#endif
