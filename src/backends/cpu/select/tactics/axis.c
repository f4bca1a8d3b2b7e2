// Reductions, softmax and normalisation of floats.
#include "backends/cpu/select/tactics/tactic.h"

enum { COLUMN_BLOCK = 256, CYCLES_PER_ROW = 40, CYCLES_PER_VECTOR = 16 };

// The input as [outer, length, inner], where the op runs along the middle axis.
typedef struct Along {
  const AxisKernels *kernels;
  int64_t outer, length, inner;
} Along;

static kiln_status prepare(Planner *planner, Step *step) {
  const Node *node = step->node;
  const Shape *shape = &node->inputs[0]->shape;
  const bool reduces = node->op == OP_REDUCE;
  const int first = reduces ? node->as.reduce.first_axis : (int)max64(shape->rank - 1, 0);
  const int end = reduces ? first + node->as.reduce.axis_count : shape->rank;
  Along *along = step->plan = ARENA_NEW(&planner->program->arena, Along, 1);
  if (!along) return error_status();
  *along = (Along){planner->settings->kernels->axis, shape_product(shape, 0, first).size,
                   shape_product(shape, first, end).size, shape_product(shape, end, shape->rank).size};
  const double vectors = (double)shape_elements(shape) / planner->settings->kernels->lanes;
  step->parts =
      planner_parts(planner, (double)along->outer * CYCLES_PER_ROW + vectors * (reduces ? 2 : CYCLES_PER_VECTOR));
  return KILN_OK;
}

static bool accepts_reduce(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_REDUCE && node_is_all_floats(node) && node->as.reduce.reduction != REDUCE_PRODUCT;
}

static void run_reduce(const Step *step, const Job *job) {
  const Along *along = step->plan;
  const Reduction reduction = step->node->as.reduce.reduction;
  const float *x = operand_data(&step->inputs.items[0], job);
  float *out = operand_data(&step->output, job);
  const int64_t blocks = divide_up(along->inner, COLUMN_BLOCK);
  const IndexRange units = job_range(job, along->outer * blocks);
  for (int64_t unit = units.first; unit < units.end; unit++) {
    if (along->inner == 1) {
      out[unit] = along->kernels->reduce_row(reduction, x + unit * along->length, along->length);
      continue;
    }
    const int64_t outer = unit / blocks, first = unit % blocks * COLUMN_BLOCK;
    along->kernels->reduce_columns(reduction, x + outer * along->length * along->inner + first, along->length,
                                   along->inner, min64(COLUMN_BLOCK, along->inner - first),
                                   out + outer * along->inner + first);
  }
}

const Tactic cpu_tactic_reduce = {"reduce", accepts_reduce, NULL, prepare, run_reduce};

static bool accepts_rows(const Planner *planner, const Node *node) {
  (void)planner;
  return (node->op == OP_SOFTMAX || node->op == OP_NORMALIZE) && node_is_all_floats(node);
}

static void run_rows(const Step *step, const Job *job) {
  const Along *along = step->plan;
  const Node *node = step->node;
  const float *x = operand_data(&step->inputs.items[0], job);
  float *out = operand_data(&step->output, job);
  const IndexRange rows = job_range(job, along->outer);
  for (int64_t at = rows.first * along->length; at < rows.end * along->length; at += along->length) {
    if (node->op == OP_SOFTMAX)
      along->kernels->softmax(x + at, along->length, node->as.softmax.logarithm, out + at);
    else
      along->kernels->normalize(x + at, along->length, node->as.normalize, out + at);
  }
}

const Tactic cpu_tactic_along_rows = {"rows", accepts_rows, NULL, prepare, run_rows};
