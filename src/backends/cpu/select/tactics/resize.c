// Resizing of float images, from tables of where each row and column reads.
#include "graph/resize.h"

#include <string.h>

#include "backends/cpu/select/tactics/tactic.h"

typedef struct Resize {
  const AxisKernels *kernels;
  ResizeTaps *taps[2];  // for rows and for columns
} Resize;

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_RESIZE && node_is_all_floats(node);
}

static kiln_status claim(Planner *planner, Step *step) {
  const Node *node = step->node;
  Resize *resize = step->plan = ARENA_NEW(&planner->program->arena, Resize, 1);
  if (!resize) return error_status();
  resize->kernels = planner->settings->kernels->axis;
  for (int axis = 0; axis < 2; axis++) {
    const int64_t from = node->inputs[0]->shape.dims[axis + 1], to = node->shape.dims[axis + 1];
    resize->taps[axis] = ARENA_NEW(&planner->program->arena, ResizeTaps, to);
    if (!resize->taps[axis]) return error_status();
    for (int64_t i = 0; i < to; i++) resize->taps[axis][i] = resize_taps(&node->as.resize, from, to, i);
  }
  step->strided = true;
  step->parts = planner_parts(planner, (double)node_elements(node) / 4);
  return step_add_node_inputs(step);
}

static void run(const Step *step, const Job *job) {
  const Resize *resize = step->plan;
  const int64_t *from = step->node->inputs[0]->shape.dims, *to = step->node->shape.dims;
  const int64_t stride = step->inputs.items[0].stride, row_stride = stride * from[2];
  const bool nearest = step->node->as.resize.interpolation == RESIZE_NEAREST;
  const IndexRange rows = job_range(job, to[0] * to[1]);
  for (int64_t row = rows.first; row < rows.end; row++) {
    const float *image = (const float *)operand_data(&step->inputs.items[0], job) + row / to[1] * from[1] * row_stride;
    const ResizeTaps down = resize->taps[0][row % to[1]];
    const float *upper = image + down.low * row_stride, *lower = image + down.high * row_stride;
    float *out = (float *)operand_data(&step->output, job) + row * to[2] * step->output.stride;
    for (int64_t x = 0; x < to[2]; x++, out += step->output.stride) {
      const ResizeTaps across = resize->taps[1][x];
      const float *const corners[] = {upper + across.low * stride, upper + across.high * stride,
                                      lower + across.low * stride, lower + across.high * stride};
      if (nearest)
        memcpy(out, corners[0], (size_t)to[3] * sizeof(float));
      else
        resize->kernels->blend(corners, across.weight, down.weight, to[3], out);
    }
  }
}

const Tactic cpu_tactic_resize = {"resize", accepts, claim, NULL, run};
