// The two forms of OP_MOMENTS, which share their scratch memory.
#include "backends/cuda/compile/general/forms.h"

enum {
  THREADS = 256,
  LOADS_IN_FLIGHT = 4,
  BLOCKS_PER_MULTIPROCESSOR = 4,  // with those loads, enough to keep device memory busy
  MOST_THREAD_PIXELS = 256,       // a thread's sums lose more digits the longer they are
  SLICE_BYTES = 128,              // of a pixel that a block reads
  MOMENTS_BYTES = 16
};

typedef struct MomentsPlan {
  Size samples, pixels;
  int64_t channels, vectors, slices, parts;
  int width;
} MomentsPlan;

static MomentsPlan make_plan(const Generator *generator, const Node *node) {
  const Network *network = generator->network;
  const Node *x = node->inputs[0];
  MomentsPlan plan = {x->shape.dims[0], x->shape.dims[1], x->shape.dims[2], 1};
  const int element_bytes = x->type == KILN_FLOAT32 ? 4 : 2;
  plan.width = power_of_two_in(generator, plan.channels, 16 / element_bytes);
  while (plan.vectors * plan.width < min64(plan.channels, SLICE_BYTES / element_bytes) && plan.vectors < 32)
    plan.vectors *= 2;
  plan.slices = divide_up(plan.channels, plan.vectors * plan.width);
  const int64_t thread_pixels = divide_up(typical_size(network, plan.pixels), THREADS / plan.vectors);
  const int64_t wanted = (int64_t)network->target->multiprocessors * BLOCKS_PER_MULTIPROCESSOR /
                         (max64(typical_size(network, plan.samples), 1) * plan.slices);
  plan.parts = max64(max64(min64(wanted, thread_pixels / LOADS_IN_FLIGHT), thread_pixels / MOST_THREAD_PIXELS), 1);
  return plan;
}

static MomentsPlan print_common_part(Generator *generator, const Node *node) {
  const MomentsPlan plan = make_plan(generator, node);
  const Size bytes = times(generator, plan.samples, plan.channels * plan.parts * MOMENTS_BYTES);
  FORM_CONSTANTS(generator, {"CHANNELS", plan.channels}, {"PARTS", plan.parts});
  FORM_SIZES(generator, {"samples", plan.samples});
  emit(generator->kernel, "static DEVICE char *partials(const Arguments &a) { return a.p%d; }\n",
       kernel_scratch(generator->kernel, bytes));
  generator->kernel->threads = THREADS;
  return plan;
}

void form_partial_moments(Generator *generator, const Node *node) {
  const MomentsPlan plan = print_common_part(generator, node);
  FORM_CONSTANTS(generator, {"WIDTH", plan.width}, {"VECTORS", plan.vectors}, {"DEPTH", LOADS_IN_FLIGHT});
  FORM_SIZES(generator, {"pixels", plan.pixels}, {"part_pixels", divided_up(generator, plan.pixels, plan.parts)});
  generator->kernel->blocks = times(generator, plan.samples, plan.parts * plan.slices);
  generator->kernel->shared_bytes = 2 * THREADS * plan.width * (int)sizeof(float);
  kernel_computes(generator->kernel, node);
  expression_operand(generator, "x", node->inputs[0], plan.width);
}

void form_moments(Generator *generator, const Node *node) {
  const MomentsPlan plan = print_common_part(generator, node);
  const int64_t groups = node->as.moments.groups, items = plan.channels / groups * plan.parts;
  int64_t team = 1;
  while (team < 32 ? team < items : team < THREADS && team * 2 * LOADS_IN_FLIGHT < items) team *= 2;
  FORM_CONSTANTS(generator, {"GROUPS", groups}, {"TEAM", team});
  emit(generator->kernel, "static DEVICE float epsilon() { return %s; }\n", float_text(node->as.moments.epsilon).text);
  generator->kernel->blocks = divided_up(generator, times(generator, plan.samples, groups * team), THREADS);
  generator->kernel->shared_bytes = THREADS / 32 * MOMENTS_BYTES;
  expression_epilogue(generator, 1);
}
