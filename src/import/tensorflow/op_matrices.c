// Matrix products, bands and diagonals.
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "import/tensorflow/op_table.h"
#include "ops/budget.h"

static Node *transposed_if(const TfCall *call, Node *x, const char *flag, const char *batched_flag) {
  const bool is_transposed = tf_flag(call->node, flag, false) || tf_flag(call->node, batched_flag, false);
  return is_transposed ? op_move_axis(call->graph, x, -1, -2) : x;
}

static Node *lower_matmul(TfCall *call) {
  return op_matmul(call->graph, transposed_if(call, call->in[0], "transpose_a", "adj_x"),
                   transposed_if(call, call->in[1], "transpose_b", "adj_y"));
}

static Node *lower_einsum(TfCall *call) {
  const Span text = tf_attribute(call->node, "equation", TF_ATTR_STRING);
  char equation[256];
  if (text.size == 0 || text.size >= sizeof equation)
    return fail_null(KILN_ERROR_FORMAT, "its equation is missing or too long");
  snprintf(equation, sizeof equation, "%.*s", (int)text.size, (const char *)text.data);
  return op_einsum(call->graph, equation, call->in, call->count);
}

static Node *lower_cross(TfCall *call) {
  Graph *graph = call->graph;
  Node *next = op_integers(graph, (const int64_t[]){1, 2, 0}, 3),
       *last = op_integers(graph, (const int64_t[]){2, 0, 1}, 3);
  Node *a = call->in[0], *b = call->in[1];
  return op_subtract(graph, op_multiply(graph, op_gather(graph, a, next, -1, 0), op_gather(graph, b, last, -1, 0)),
                     op_multiply(graph, op_gather(graph, a, last, -1, 0), op_gather(graph, b, next, -1, 0)));
}

// Each element's column less its row.
static Node *diagonal_numbers(Graph *graph, int64_t rows, int64_t columns) {
  return op_subtract(graph, op_iota(graph, columns), op_expand_dims(graph, op_iota(graph, rows), 1));
}

static Node *lower_band_part(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  int64_t rows, columns, below, above;
  TRY_OR_NULL(axis_size(x, -2, &rows));
  TRY_OR_NULL(axis_size(x, -1, &columns));
  TRY_OR_NULL(tf_known_integer(call->in[1], &below));
  TRY_OR_NULL(tf_known_integer(call->in[2], &above));
  Node *numbers = diagonal_numbers(graph, rows, columns);
  Node *clipped =
      op_clamp(graph, numbers, (double)-(below < 0 ? INT32_MAX : below), (double)(above < 0 ? INT32_MAX : above));
  return op_select(graph, op_binary(graph, MAP_EQUAL, numbers, clipped), x, op_zero_like(graph, x));
}

// ---- The diagonals `low` to `high` of a matrix, packed as rows of one length, the highest first

typedef struct Band {
  int64_t rows, columns, low, high;
  bool upper_to_left, lower_to_left;  // where a shorter diagonal lies in its row
} Band;

// The variant is the op's version. The first has only the main diagonal.
static kiln_status read_band(const TfCall *call, int operand, Band *band) {
  int64_t range[2] = {0, 0};
  int count = 1, align = 0;
  if (call->variant > 1) TRY(known_integers(call->in[operand], range, 2, &count));
  if (call->variant > 2) TRY(tf_choice(call->node, "align", "RIGHT_LEFT LEFT_RIGHT LEFT_LEFT RIGHT_RIGHT", &align));
  if (call->variant <= 2) align = 2;
  *band = (Band){.low = range[0],
                 .high = range[count == 2],
                 .upper_to_left = align == 1 || align == 2,
                 .lower_to_left = align % 2 == 0};
  return band->low <= band->high ? KILN_OK : fail(KILN_ERROR_SHAPE, "its range of diagonals is empty");
}

static int64_t longest_diagonal(const Band *band, int64_t low, int64_t high) {
  return min64(band->rows + min64(high, 0), band->columns - max64(low, 0));
}

// Where each element of the matrix is in the packed band, or with `packs` the other way round; -1 where it is not.
static Node *band_sources(Graph *graph, const Band *band, bool packs) {
  const int64_t length = longest_diagonal(band, band->low, band->high);
  const Shape packed = band->low == band->high ? SHAPE(length) : SHAPE(band->high - band->low + 1, length);
  if (shape_check(&packed) != KILN_OK) return NULL;
  void *data;
  Node *sources = budget_add_constant(graph, KILN_INT32, packs ? &packed : &SHAPE(band->rows, band->columns), &data);
  if (!sources) return NULL;
  int32_t *source = data;
  if (node_elements(sources) == 0) return sources;
  memset(source, -1, node_bytes(sources));
  for (int64_t number = max64(band->low, -band->rows); number <= min64(band->high, band->columns); number++) {
    const int64_t own = longest_diagonal(band, number, number);
    const bool to_left = (number >= 0 && band->upper_to_left) || (number <= 0 && band->lower_to_left);
    for (int64_t i = 0; i < own; i++) {
      const int64_t in_matrix = (i - min64(number, 0)) * band->columns + i + max64(number, 0);
      const int64_t in_band = (band->high - number) * length + i + (to_left ? 0 : length - own);
      source[packs ? in_band : in_matrix] = (int32_t)(packs ? in_matrix : in_band);
    }
  }
  return sources;
}

// Rearranges the last `axes` axes of x, with `otherwise` where there is no source.
static Node *rearrange(Graph *graph, Node *x, int axes, Node *sources, Node *otherwise) {
  Node *gathered = op_gather(graph, op_merge_axes(graph, x, x->shape.rank - axes, x->shape.rank), sources, -1, 0);
  return otherwise ? op_select(graph, op_compare(graph, sources, MAP_LESS, 0), otherwise, gathered) : gathered;
}

// This needs no table of sources, so the size may be free, as in tf.eye of a length.
static Node *square_with_diagonal(Graph *graph, Node *diagonal, Node *otherwise) {
  const Size size = shape_last(&diagonal->shape);
  return op_select(graph, op_compare(graph, diagonal_numbers(graph, size, size), MAP_EQUAL, 0),
                   op_expand_dims(graph, diagonal, -2), otherwise);
}

static Node *lower_matrix_diag(TfCall *call) {
  Band band;
  TRY_OR_NULL(read_band(call, 1, &band));
  int64_t length, rows = -1, columns = -1;
  TRY_OR_NULL(axis_size(call->in[0], -1, &length));
  if (call->variant > 1) TRY_OR_NULL(tf_known_integer(call->in[2], &rows));
  if (call->variant > 1) TRY_OR_NULL(tf_known_integer(call->in[3], &columns));
  if (size_is_free(length) && band.low == 0 && band.high == 0 && rows < 0 && columns < 0)
    return square_with_diagonal(call->graph, call->in[0],
                                call->variant > 1 ? call->in[4] : op_zero_like(call->graph, call->in[0]));
  TRY_OR_NULL(fixed_axis_size(call->in[0], -1, &length));
  band.rows = rows >= 0 ? rows : length - min64(band.high, 0);
  band.columns = columns >= 0 ? columns : length + max64(band.low, 0);
  if (rows < 0 && columns < 0) band.rows = band.columns = max64(band.rows, band.columns);
  return rearrange(call->graph, call->in[0], 1 + (band.low != band.high), band_sources(call->graph, &band, false),
                   call->variant > 1 ? call->in[4] : NULL);
}

static kiln_status read_matrix_band(const TfCall *call, int operand, Band *band) {
  TRY(read_band(call, operand, band));
  TRY(fixed_axis_size(call->in[0], -2, &band->rows));
  return fixed_axis_size(call->in[0], -1, &band->columns);
}

static Node *lower_matrix_diag_part(TfCall *call) {
  Band band;
  TRY_OR_NULL(read_matrix_band(call, 1, &band));
  return rearrange(call->graph, call->in[0], 2, band_sources(call->graph, &band, true),
                   call->variant > 1 ? call->in[2] : NULL);
}

static Node *lower_matrix_set_diag(TfCall *call) {
  Band band;
  TRY_OR_NULL(read_matrix_band(call, 2, &band));
  return rearrange(call->graph, call->in[1], 1 + (band.low != band.high), band_sources(call->graph, &band, false),
                   call->in[0]);
}

// Diag and DiagPart treat half of the axes as rows, and half as columns.
static Node *lower_diag(TfCall *call) {
  Node *x = call->in[0];
  if (x->shape.batched) TRY_OR_NULL(fail_needs_fixed_batch("a diagonal along the batch"));
  if (shape_has_free_size(&x->shape)) TRY_OR_NULL(fail_needs_fixed_size("a diagonal"));
  const bool packs = call->variant;
  Shape shape = SCALAR_SHAPE;
  for (int axis = 0; axis < (packs ? x->shape.rank / 2 : 2 * x->shape.rank); axis++)
    shape_append(&shape, shape_dim(&x->shape, axis % x->shape.rank));
  const int64_t size = shape_elements(packs ? &shape : &x->shape);
  Node *sources = band_sources(call->graph, &(Band){size, size}, packs);
  return op_reshape(call->graph, rearrange(call->graph, x, x->shape.rank, sources, NULL), shape);
}

const TfOp tf_matrix_ops[] = {
    {"MatMul", 2, lower_matmul},
    {"SparseMatMul", 2, lower_matmul},
    {"BatchMatMul", 2, lower_matmul},
    {"BatchMatMulV2", 2, lower_matmul},
    {"BatchMatMulV3", 2, lower_matmul},
    {"Einsum", 1, lower_einsum},
    {"Cross", 2, lower_cross},
    {"MatrixBandPart", 3, lower_band_part},
    {"MatrixDiag", 1, lower_matrix_diag, 1},
    {"MatrixDiagV2", 5, lower_matrix_diag, 2},
    {"MatrixDiagV3", 5, lower_matrix_diag, 3},
    {"MatrixDiagPart", 1, lower_matrix_diag_part, 1},
    {"MatrixDiagPartV2", 3, lower_matrix_diag_part, 2},
    {"MatrixDiagPartV3", 3, lower_matrix_diag_part, 3},
    {"MatrixSetDiag", 2, lower_matrix_set_diag, 1},
    {"MatrixSetDiagV2", 3, lower_matrix_set_diag, 2},
    {"MatrixSetDiagV3", 3, lower_matrix_set_diag, 3},
    {"Diag", 1, lower_diag},
    {"DiagPart", 1, lower_diag, true},
    {0},
};
