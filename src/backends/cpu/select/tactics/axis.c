// Reductions, softmax and normalisation of floats.
#include "backends/cpu/select/tactics/tactic.h"

enum { COLUMN_BLOCK = 256, CYCLES_PER_ROW = 40, CYCLES_PER_SHORT_ROW = 4, CYCLES_PER_VECTOR = 16 };

typedef struct Axis {
  const Kernels *kernels;
  Along x;
  bool has_short_rows;
} Axis;

static kiln_status prepare(Planner *planner, Step *step) {
  const Node *node = step->node;
  const Kernels *kernels = planner->settings->kernels;
  const Shape *shape = &node->inputs[0]->shape;
  const bool reduces = node->op == OP_REDUCE;
  const int first = reduces ? node->as.reduce.first_axis : (int)max64(shape->rank - 1, 0);
  const Along x = along_axes(shape, first, reduces ? first + node->as.reduce.axis_count : shape->rank);
  Axis *axis = step->plan = ARENA_NEW(&planner->program->arena, Axis, 1);
  if (!axis) return error_status();
  *axis = (Axis){kernels, x,
                 x.inner == 1 && x.length <= min64(MAX_SHORT_ROW, 3L * kernels->lanes) && x.outer >= kernels->lanes};
  const double vectors = (double)shape_elements(shape) / kernels->lanes;
  step->parts =
      planner_parts(planner, (double)x.outer * (axis->has_short_rows ? CYCLES_PER_SHORT_ROW : CYCLES_PER_ROW) +
                                 vectors * (reduces ? 2 : CYCLES_PER_VECTOR));
  return KILN_OK;
}

static bool accepts_reduce(const Planner *planner, const Node *node) {
  (void)planner;
  if (node->op != OP_REDUCE || node->as.reduce.reduction == REDUCE_PRODUCT) return false;
  return node->type == KILN_INT32 ? node->inputs[0]->type == KILN_FLOAT32 : node_is_all_floats(node);
}

// Reduces `columns` neighbouring columns into the output's elements from `at` on.
static void reduce_block(const Step *step, const float *x, int64_t columns, void *out, int64_t at) {
  const Axis *axis = step->plan;
  const Kernels *kernels = axis->kernels;
  const Reduction reduction = step->node->as.reduce.reduction;
  const int64_t length = axis->x.length, inner = axis->x.inner;
  if (step->node->type == KILN_INT32 && inner == 1)
    ((int32_t *)out)[at] = kernels->positions->in_row(reduction, x, length);
  else if (step->node->type == KILN_INT32)
    kernels->positions->in_columns(reduction, x, length, inner, columns, (int32_t *)out + at);
  else if (inner == 1)
    ((float *)out)[at] = kernels->axis->reduce_row(reduction, x, length);
  else
    kernels->axis->reduce_columns(reduction, x, length, inner, columns, (float *)out + at);
}

static void run_reduce(const Step *step, const Job *job) {
  const Axis *axis = step->plan;
  const Along x = axis->x;
  const float *input = operand_data(&step->inputs.items[0], job);
  void *out = operand_data(&step->output, job);
  const int64_t blocks = divide_up(x.inner, COLUMN_BLOCK);
  const IndexRange units = job_range(job, x.outer * blocks);
  if (axis->has_short_rows) {
    axis->kernels->short_rows->reduce(step->node->as.reduce.reduction, input + units.first * x.length,
                                      units.end - units.first, (int32_t)x.length, (int32_t *)out + units.first);
    return;
  }
  for (int64_t unit = units.first; unit < units.end; unit++) {
    const int64_t outer = blocks == 1 ? unit : unit / blocks, first = (unit - outer * blocks) * COLUMN_BLOCK;
    reduce_block(step, input + outer * x.length * x.inner + first, min64(COLUMN_BLOCK, x.inner - first), out,
                 outer * x.inner + first);
  }
}

const Tactic cpu_tactic_reduce = {"reduce", accepts_reduce, NULL, prepare, run_reduce};

static bool accepts_rows(const Planner *planner, const Node *node) {
  (void)planner;
  return (node->op == OP_SOFTMAX || node->op == OP_NORMALIZE) && node_is_all_floats(node);
}

static void run_rows(const Step *step, const Job *job) {
  const Axis *axis = step->plan;
  const Node *node = step->node;
  const IndexRange rows = job_range(job, axis->x.outer);
  const int64_t length = axis->x.length, count = rows.end - rows.first;
  const float *x = (const float *)operand_data(&step->inputs.items[0], job) + rows.first * length;
  float *out = (float *)operand_data(&step->output, job) + rows.first * length;
  if (axis->has_short_rows) {
    if (node->op == OP_SOFTMAX)
      axis->kernels->short_rows->softmax(x, count, (int32_t)length, node->as.softmax.logarithm, out);
    else
      axis->kernels->short_rows->normalize(x, count, (int32_t)length, node->as.normalize, out);
    return;
  }
  for (int64_t at = 0; at < count * length; at += length) {
    if (node->op == OP_SOFTMAX)
      axis->kernels->axis->softmax(x + at, length, node->as.softmax.logarithm, out + at);
    else
      axis->kernels->axis->normalize(x + at, length, node->as.normalize, out + at);
  }
}

const Tactic cpu_tactic_along_rows = {"rows", accepts_rows, NULL, prepare, run_rows};
