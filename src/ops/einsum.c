// Einstein summation, decomposed into transposes, sums and matrix products.
#include <ctype.h>
#include <string.h>

#include "ops/shared.h"

enum { MAX_OPERANDS = 8, MAX_LABELS = MAX_OPERANDS * MAX_RANK + 1 };

// A tensor with one label for each axis. The axes under "..." are labelled with digits, counted from the right.
typedef struct Term {
  Node *node;
  char labels[MAX_LABELS];
} Term;

static bool has(const char *labels, char label) { return strchr(labels, label) != NULL; }

static void add_label(char *labels, char label) {
  const size_t length = strlen(labels);
  if (length + 1 < MAX_LABELS) memcpy(labels + length, (char[]){label, '\0'}, 2);
}

// Reads one term, in which "..." stands for `*hidden` axes; when that is negative, for what `rank` leaves over.
static bool parse_term(const char **text, int rank, int *hidden, char *labels) {
  const size_t length = strcspn(*text, ",-");
  int letters = 0;
  for (size_t i = 0; i < length; i++) letters += isalpha((unsigned char)(*text)[i]) != 0;
  if (*hidden < 0) *hidden = rank - letters;
  for (const char *end = *text + length; *text < end; (*text)++) {
    if (isalpha((unsigned char)**text)) {
      add_label(labels, **text);
    } else if (strncmp(*text, "...", 3) == 0) {
      for (int i = *hidden - 1; i >= 0; i--) add_label(labels, (char)('0' + i));
      *text += 2;
    } else if (**text != ' ') {
      return false;
    }
  }
  return strlen(labels) <= MAX_RANK;
}

static bool parse(const char *text, Term *terms, int count, char *output) {
  int most_hidden = 0, uses[128] = {0};
  for (int i = 0; i < count; i++) {
    int hidden = -1;
    const int rank = terms[i].node->shape.rank;
    if ((i > 0 && *text++ != ',') || !parse_term(&text, rank, &hidden, terms[i].labels)) return false;
    if ((int)strlen(terms[i].labels) != rank) return false;
    if (hidden > most_hidden) most_hidden = hidden;
    for (int axis = 0; axis < rank; axis++) uses[terms[i].labels[axis] & 127]++;
  }
  if (*text == '\0') {
    for (int i = most_hidden - 1; i >= 0; i--) add_label(output, (char)('0' + i));
    for (int label = 'A'; label <= 'z'; label++)
      if (uses[label] == 1) add_label(output, (char)label);
    return strlen(output) <= MAX_RANK;
  }
  if (strncmp(text, "->", 2) != 0) return false;
  text += 2;
  if (!parse_term(&text, 0, &most_hidden, output) || *text) return false;
  for (const char *label = output; *label; label++)
    if (!uses[*label & 127] || has(label + 1, *label)) return false;
  return true;
}

// Appends the labels of `from` whose presence in `other` and in `kept` is as asked.
static int select_labels(char *to, const char *from, const char *other, bool in_other, const char *kept, bool in_kept) {
  const size_t before = strlen(to);
  for (; *from; from++)
    if (has(other, *from) == in_other && has(kept, *from) == in_kept) add_label(to, *from);
  return (int)(strlen(to) - before);
}

static Node *arrange(Graph *graph, const Term *term, const char *labels) {
  int order[MAX_RANK] = {0};
  for (int axis = 0; labels[axis]; axis++) order[axis] = (int)(strchr(term->labels, labels[axis]) - term->labels);
  return op_transpose(graph, term->node, order);
}

// A repeated label picks a diagonal, which is a strided slice of the two axes merged.
static void take_diagonals(Graph *graph, Term *term) {
  for (int axis = 0; term->node && term->labels[axis];) {
    char *twin = strchr(term->labels + axis + 1, term->labels[axis]);
    if (!twin) {
      axis++;
      continue;
    }
    const int64_t size = term->node->shape.dims[axis];
    const Size other = term->node->shape.dims[twin - term->labels];
    if (other != size && (size_is_free(other) || size_is_free(size))) {
      fail_needs_fixed_size("the diagonal of two axes that may differ in size");
      term->node = NULL;
      return;
    }
    if (other != size) {
      term->node = fail_null(KILN_ERROR_SHAPE, "the axes labelled %c differ in size", *twin);
      return;
    }
    Node *merged = op_merge_axes(graph, op_move_axis(graph, term->node, twin - term->labels, axis + 1), axis, axis + 2);
    // A slice's step is a plain number.
    term->node =
        size_is_free(size)
            ? op_gather(graph, merged,
                        op_multiply(graph, op_iota(graph, size), op_size(graph, size_add(graph->sizes, size, 1))), axis,
                        0)
            : strided_slice(graph, merged, axis, 0, size + 1, size);
    memmove(twin, twin + 1, strlen(twin));
  }
}

static void sum_unused(Graph *graph, Term *term, const char *other, const char *kept) {
  Term result = {0};
  uint32_t axes = 0;
  for (int axis = 0; term->labels[axis]; axis++) {
    const char label = term->labels[axis];
    if (has(other, label) || has(kept, label)) {
      add_label(result.labels, label);
    } else {
      axes |= 1u << axis;
    }
  }
  result.node = axes ? op_reduce(graph, REDUCE_SUM, term->node, axes, false) : term->node;
  *term = result;
}

// [shared..., left, summed] times [shared..., summed, right]. With nothing shared, x keeps its own axes apart.
static Term contract(Graph *graph, Term x, Term y, const char *kept) {
  sum_unused(graph, &x, y.labels, kept);
  sum_unused(graph, &y, x.labels, kept);
  Term result = {0};
  char x_order[MAX_LABELS] = "", y_order[MAX_LABELS] = "";
  const int shared = select_labels(result.labels, x.labels, y.labels, true, kept, true);
  memcpy(y_order, result.labels, sizeof y_order);
  const int left = select_labels(result.labels, x.labels, y.labels, false, kept, true);
  memcpy(x_order, result.labels, sizeof x_order);
  const int summed = select_labels(x_order, x.labels, y.labels, true, kept, false);
  select_labels(y_order, x.labels, y.labels, true, kept, false);
  const int right = select_labels(y_order, y.labels, x.labels, false, kept, true);
  select_labels(result.labels, y.labels, x.labels, false, kept, true);

  Node *a = arrange(graph, &x, x_order), *b = arrange(graph, &y, y_order);
  if (!a || !b) return result;
  Node *rows = op_merge_axes(graph, a, shared + left, shared + left + summed);
  if (shared || !left) rows = op_merge_axes(graph, rows, shared, shared + left);
  Node *columns =
      op_merge_axes(graph, op_merge_axes(graph, b, shared + summed, shared + summed + right), shared, shared + summed);
  Node *product = op_matmul(graph, rows, columns);
  if (!product) return result;
  Shape shape = SCALAR_SHAPE;
  for (int i = 0; i < shared + left; i++) shape_append(&shape, shape_dim(i < shared ? &product->shape : &a->shape, i));
  for (int i = 0; i < right; i++) shape_append(&shape, shape_dim(&b->shape, shared + summed + i));
  result.node = op_reshape(graph, product, shape);
  return result;
}

Node *op_einsum(Graph *graph, const char *equation, Node *const *operands, int count) {
  Term terms[MAX_OPERANDS] = {{0}};
  char output[MAX_LABELS] = "";
  for (int i = 0; i < count && i < MAX_OPERANDS; i++) {
    if (!operands[i]) return NULL;
    terms[i].node = operands[i];
  }
  if (count < 1 || count > MAX_OPERANDS || !parse(equation, terms, count, output))
    return fail_null(KILN_ERROR_SHAPE, "the equation \"%s\" does not fit its %d operands", equation, count);
  for (int i = 0; i < count; i++) take_diagonals(graph, &terms[i]);

  Term result = terms[0];
  for (int i = 1; i < count; i++) {
    if (!result.node || !terms[i].node) return NULL;
    char kept[MAX_LABELS];
    memcpy(kept, output, sizeof kept);
    for (int later = i + 1; later < count; later++) select_labels(kept, terms[later].labels, "", false, "", false);
    const bool weights_first = node_is_constant(result.node) && !node_is_constant(terms[i].node);
    result = weights_first ? contract(graph, terms[i], result, kept) : contract(graph, result, terms[i], kept);
  }
  if (result.node) sum_unused(graph, &result, "", output);
  return result.node ? arrange(graph, &result, output) : NULL;
}
