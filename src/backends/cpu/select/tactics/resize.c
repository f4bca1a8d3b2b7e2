// Resizing of float images, from tables of where each row and column reads.
#include "graph/resize.h"

#include <string.h>

#include "backends/cpu/select/tactics/tactic.h"
#include "backends/cpu/select/tactics/typed_rows.h"

enum { FEW_CHANNELS = 4 };
typedef float FewChannels __attribute__((vector_size(FEW_CHANNELS * sizeof(float)), aligned(4)));

typedef struct Resize {
  const AxisKernels *kernels;
  ResizeTaps *taps[2];  // for rows and for columns
} Resize;

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_RESIZE && node_is_all_floats(node);
}

static size_t line_floats(const Node *node) {
  return (size_t)(node->shape.dims[2] * node->shape.dims[3] + FEW_CHANNELS);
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
  if (node->shape.dims[3] <= FEW_CHANNELS) step->scratch_bytes = 2 * line_floats(node) * sizeof(float);
  step->parts = planner_parts(planner, (double)node_elements(node) / 4);
  return step_add_node_inputs(step);
}

// A row of the input, resized along its length. Pixels of few channels are too short for a vector each, so such an
// image is resized one axis at a time, and neighbouring rows of the result share their lines.
typedef struct Line {
  const float *source;
  float *values;
} Line;

// The lanes past the channels are thrown away, so it does not matter that another thread may be writing them.
__attribute__((no_sanitize_thread)) static inline FewChannels load_few(const float *pixel) {
  return *(const FewChannels *)pixel;
}

// Each pixel spills into the next one's place, and the last into the line's spare room.
static void fill_line(const Step *step, const float *source, Line *line) {
  if (line->source == source) return;
  const ResizeTaps *taps = ((const Resize *)step->plan)->taps[1];
  const int64_t stride = step->inputs.items[0].stride, width = step->node->shape.dims[2],
                channels = step->node->shape.dims[3];
  const bool nearest = step->node->as.resize.interpolation == RESIZE_NEAREST;
  float *out = line->values;
  line->source = source;
  for (int64_t x = 0; x < width; x++, out += channels) {
    const FewChannels low = load_few(source + taps[x].low * stride);
    *(FewChannels *)out = nearest ? low : low + (load_few(source + taps[x].high * stride) - low) * taps[x].weight;
  }
}

__attribute__((noinline)) static void blend_lines(const float *restrict upper, const float *restrict lower,
                                                  float weight, int64_t count, float *restrict out) {
  FOR_EACH_IN_BLOCKS(count, out[i] = upper[i] + (lower[i] - upper[i]) * weight);
}

static void resize_by_lines(const Step *step, const float *upper, const float *lower, float weight, Line lines[2],
                            float *out) {
  const int64_t count = step->node->shape.dims[2] * step->node->shape.dims[3];
  const int first = lines[1].source == upper;
  fill_line(step, upper, &lines[first]);
  if (step->node->as.resize.interpolation == RESIZE_NEAREST) {
    memcpy(out, lines[first].values, (size_t)count * sizeof(float));
    return;
  }
  fill_line(step, lower, &lines[!first]);
  blend_lines(lines[first].values, lines[!first].values, weight, count, out);
}

static void run(const Step *step, const Job *job) {
  const Resize *resize = step->plan;
  const int64_t *from = step->node->inputs[0]->shape.dims, *to = step->node->shape.dims;
  const int64_t stride = step->inputs.items[0].stride, row_stride = stride * from[2];
  const bool nearest = step->node->as.resize.interpolation == RESIZE_NEAREST;
  const IndexRange rows = job_range(job, to[0] * to[1]);
  const bool by_lines = to[3] <= FEW_CHANNELS && step->output.stride == to[3];
  Line lines[2] = {{NULL, job->scratch}, {NULL, by_lines ? (float *)job->scratch + line_floats(step->node) : NULL}};
  for (int64_t row = rows.first; row < rows.end; row++) {
    const float *image = (const float *)operand_data(&step->inputs.items[0], job) + row / to[1] * from[1] * row_stride;
    const ResizeTaps down = resize->taps[0][row % to[1]];
    const float *upper = image + down.low * row_stride, *lower = image + down.high * row_stride;
    float *out = (float *)operand_data(&step->output, job) + row * to[2] * step->output.stride;
    if (by_lines) {
      resize_by_lines(step, upper, lower, down.weight, lines, out);
      continue;
    }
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
