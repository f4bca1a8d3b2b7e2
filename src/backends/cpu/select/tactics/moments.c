// The statistics of group norm and instance norm, in one pass over memory. The first phase summarises each channel of
// each block of pixels while that is in the cache, and the second merges the summaries of a group in float64.
#include <math.h>

#include "backends/cpu/select/tactics/tactic.h"

enum { BLOCK_PIXELS = 128 };
enum { MEANS, SUMS, SQUARES, SUMMARY_ROWS };  // what the kernel gives for a block

typedef struct Moments {
  const AxisKernels *kernels;
  Along x;
  int64_t blocks;  // in each sample
} Moments;

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_MOMENTS;
}

static kiln_status claim(Planner *planner, Step *step) {
  const Node *input = step->node->inputs[0];
  const Along x = along_axes(&input->shape, 1, 2);
  Moments *moments = step->plan = ARENA_NEW(&planner->program->arena, Moments, 1);
  if (!moments) return error_status();
  *moments = (Moments){planner->settings->kernels->axis, x, divide_up(x.length, BLOCK_PIXELS)};
  step->phases = 2;
  step->parts = planner_parts(planner, 4 * (double)node_elements(input) / planner->settings->kernels->lanes);
  step->shared_bytes = (size_t)(x.outer * moments->blocks * SUMMARY_ROWS * x.inner) * sizeof(float);
  return step_add_node_inputs(step);
}

static int64_t pixels_in(const Moments *moments, int64_t block) {
  return min64(BLOCK_PIXELS, moments->x.length - block * BLOCK_PIXELS);
}

static float *summary_of(const Step *step, const Job *job, int64_t sample, int64_t block) {
  const Moments *moments = step->plan;
  return (float *)(job->memory + step->shared_offset) +
         (sample * moments->blocks + block) * SUMMARY_ROWS * moments->x.inner;
}

static void summarise(const Step *step, const Job *job) {
  const Moments *moments = step->plan;
  const Along x = moments->x;
  const float *input = operand_data(&step->inputs.items[0], job);
  const IndexRange units = job_range(job, x.outer * moments->blocks);
  for (int64_t unit = units.first; unit < units.end; unit++) {
    const int64_t sample = unit / moments->blocks, block = unit % moments->blocks;
    moments->kernels->deviations(input + (sample * x.length + block * BLOCK_PIXELS) * x.inner,
                                 pixels_in(moments, block), x.inner, x.inner, summary_of(step, job, sample, block));
  }
}

// The means, over some channels of a sample, of the deviations from `centre` and of their squares.
static void deviations_from(const Step *step, const Job *job, int64_t sample, IndexRange channels, double centre,
                            double *mean, double *mean_square) {
  const Moments *moments = step->plan;
  const int64_t row = moments->x.inner;
  double sum = 0, squares = 0;
  for (int64_t block = 0; block < moments->blocks; block++) {
    const float *summary = summary_of(step, job, sample, block);
    const double pixels = (double)pixels_in(moments, block);
    for (int64_t c = channels.first; c < channels.end; c++) {
      const double shift = summary[MEANS * row + c] - centre, own = summary[SUMS * row + c];
      sum += own + pixels * shift;
      squares += summary[SQUARES * row + c] + shift * (2 * own + pixels * shift);
    }
  }
  const double count = (double)(moments->x.length * (channels.end - channels.first));
  *mean = sum / count;
  *mean_square = squares / count;
}

static void merge(const Step *step, const Job *job) {
  const MomentsAttributes *attributes = &step->node->as.moments;
  const Along x = ((const Moments *)step->plan)->x;
  const IndexRange units = job_range(job, x.outer * attributes->groups);
  for (int64_t unit = units.first; unit < units.end; unit++) {
    const int64_t sample = unit / attributes->groups;
    const IndexRange channels = range_of(x.inner, unit % attributes->groups, attributes->groups);
    const double centre = summary_of(step, job, sample, 0)[channels.first];
    double rest, mean_square;
    deviations_from(step, job, sample, channels, centre, &rest, &mean_square);
    const double variance = mean_square - rest * rest;
    const double factor = 1 / sqrt((variance < 0 ? 0 : variance) + attributes->epsilon);
    float *out = (float *)operand_data(&step->output, job) + sample * 2 * x.inner;
    for (int64_t c = channels.first; c < channels.end; c++) {
      out[c] = (float)(centre + rest);
      out[x.inner + c] = (float)factor;
    }
  }
}

static void run(const Step *step, const Job *job) { (job->phase == 0 ? summarise : merge)(step, job); }

const Tactic cpu_tactic_moments = {"moments", accepts, claim, NULL, run};
