// Matmuls of two computed tensors, as in attention. Each panel of the second is packed when it is needed.
#include <math.h>

#include "backends/cpu/select/tactics/panels.h"

enum { BLOCK_ROWS = 192 };

typedef struct Matmul {
  const GemmKernels *kernels;
  Panels panels;
  int64_t matrices, rows, depth, columns;
} Matmul;

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_MATMUL && node_is_all_floats(node);
}

static kiln_status prepare(Planner *planner, Step *step) {
  const Kernels *kernels = planner->settings->kernels;
  const Shape *shape = &step->node->shape;
  Matmul *matmul = step->plan = ARENA_NEW(&planner->program->arena, Matmul, 1);
  if (!matmul) return error_status();
  // With one matrix on the right, all the rows on the left are one matrix too.
  const int leading = step->node->inputs[1]->shape.rank == 2 ? 0 : shape->rank - 2;
  *matmul = (Matmul){kernels->gemm,
                     panels_for(kernels, 1, (int32_t)shape_last(shape), 1),
                     shape_product(shape, 0, leading).size,
                     shape_product(shape, leading, shape->rank - 1).size,
                     shape_last(&step->node->inputs[0]->shape),
                     shape_last(shape)};
  step->scratch_bytes =
      (size_t)(matmul->depth * min64(matmul->columns, (int64_t)MAX_TILE_VECTORS * kernels->lanes)) * sizeof(float);
  step->parts = planner_parts(planner, node_flops(step->node) / (4 * kernels->lanes));
  return KILN_OK;
}

// The operand's matrix that goes with one of the result's, given that leading axes broadcast.
static const float *matrix_of(const Step *step, const Job *job, int32_t input, int64_t matrix) {
  const Shape *shape = &step->node->inputs[input]->shape;
  int64_t strides[MAX_RANK], offset = 0;
  shape_strides(shape, strides);
  for (int axis = shape->rank - 3; axis >= 0; matrix /= step->node->shape.dims[axis--])
    offset += matrix % step->node->shape.dims[axis] * strides[axis];
  return (const float *)operand_data(&step->inputs.items[input], job) + offset;
}

static void run(const Step *step, const Job *job) {
  static const ptrdiff_t whole = 0;
  const Matmul *matmul = step->plan;
  const float *bias = step->inputs.count > 2 ? operand_data(&step->inputs.items[2], job) : NULL;
  const int64_t panels = panel_count(&matmul->panels), blocks = divide_up(matmul->rows, BLOCK_ROWS);
  const IndexRange units = job_range(job, matmul->matrices * blocks * panels);
  for (int64_t unit = units.first; unit < units.end; unit++) {
    const int64_t matrix = unit / panels / blocks;
    const IndexRange rows = range_of(matmul->rows, unit / panels % blocks, blocks);
    const Panel panel = panel_at(&matmul->panels, unit % panels);
    const float *weights = matrix_of(step, job, 1, matrix);
    if (panels > 1) panel_copy(panel, weights, matmul->depth, matmul->columns, job->scratch);
    float *out = (float *)operand_data(&step->output, job) + (matrix * matmul->rows + rows.first) * matmul->columns;
    matmul->kernels->multiply(&(Gemm){
        .input = matrix_of(step, job, 0, matrix) + rows.first * matmul->depth,
        .pixel_step = matmul->depth * (ptrdiff_t)sizeof(float),
        .row_pixels = INT32_MAX,
        .segment_offsets = &whole,
        .segment_count = 1,
        .segment_length = (int32_t)matmul->depth,
        .weights = panels > 1 ? job->scratch : weights,
        .pixels = (int32_t)(rows.end - rows.first),
        .columns = panel.columns,
        .epilogue = {bias ? bias + panel.first : NULL, NULL, out + panel.first, 0, matmul->columns, -INFINITY,
                     INFINITY},
    });
  }
}

const Tactic cpu_tactic_matmul = {"matmul", accepts, NULL, prepare, run};
