// A view is a transpose or a reshape, seen as a renaming of axes.
#ifndef KILN_PASSES_VIEW_H
#define KILN_PASSES_VIEW_H

#include "ops/ops.h"

typedef struct View {
  Node *node, *source;
  int axes[MAX_RANK];  // the source's axis behind each of the view's; -1 where a reshape adds, splits or merges axes
  bool permutes;       // and then no axis is -1
  bool puts_channels_first;
} View;

bool view_of(SizeTable *sizes, Node *node, View *view);
// Whether it is the way out of the layout that convolutions work in. Such a view is sunk even at the price of an
// opposite one.
bool view_leaves_image_layout(const View *view);
bool view_is_worth_sinking(const View *view);
// Whether a tensor of this shape, which is like the view's, has a counterpart that is like the source.
bool view_can_enter(const View *view, const Shape *shape);
Node *view_enter(Graph *graph, const View *view, Node *x);
// The way back: `x` is like the source, and the result has `shape`.
Node *view_leave(Graph *graph, const View *view, Node *x, Shape shape);

#endif
