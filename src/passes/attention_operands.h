// Brings the tensors around a model's attention into the layouts that OP_ATTENTION takes, and looks through the views
// and broadcasts that the model made them with, so that these are never computed. See ops/ops.h for the conventions.
#ifndef KILN_PASSES_ATTENTION_OPERANDS_H
#define KILN_PASSES_ATTENTION_OPERANDS_H

#include "ops/ops.h"

// ---- Queries, keys and values (attention_operands.c)

Node *swap_last_axes(Graph *graph, Node *x);
// Whether the axis before the last two was put there by a transpose, or repeats its entries, as heads do.
bool has_heads_apart(const Node *x);
// Takes off a positive factor that is common to all elements, and multiplies `*scale` by it.
Node *without_factor(Graph *graph, Node *x, double *scale);
// From [..., heads, tokens, size] to [..., tokens, heads, size]. Where each head is there several times in a row, as in
// grouped attention, `drops_repeats` keeps one of each.
Node *heads_by_token(Graph *graph, Node *x, bool drops_repeats);
// From [..., heads, size] to [..., heads * size]. A part of a fused projection becomes a range of its channels.
Node *merge_heads(Graph *graph, Node *x);

// ---- Biases and masks (attention_masks.c)

typedef struct Modifiers {
  Node *items[MAX_SCORE_MODIFIERS];
  int count;
} Modifiers;

// `x` broadcasts to `from`. Gives what broadcasts in the same way to `to`, which is a reshape of that.
Node *follow_reshape(Graph *graph, Node *x, const Shape *from, const Shape *to);
// Appends a bias, or the masks whose conjunction is `x`, as far as that leaves room for `reserved` more.
kiln_status append_modifier(Graph *graph, Node *x, int reserved, Modifiers *modifiers);
// Whether a mask is true, or a bias is zero, exactly where the key is not after the query. A bias must have one value
// everywhere else, which `*hidden` receives.
bool is_causal(const Node *modifier, const Shape *scores, double *hidden);

// Whether `x` is a reshape that only adds or drops axes of size 1. If so, `axes` has the source's axis for each of its
// own, or -1.
bool only_changes_unit_axes(const Node *x, int axes[MAX_RANK]);

#endif
