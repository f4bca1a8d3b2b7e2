// The tactic for kernels/attention_wgmma.cuh. No setting wins everywhere. On an H100:
//
//   long sequences            3 warpgroups, 128 keys, ping-pong
//   causal, or heads of 128   2 warpgroups: shorter tiles waste less at the diagonal, and wide heads need the registers
//   heads of 32               4 warpgroups, serial: the softmax is most of the work, and more warps hide its latency
//   up to about 200 keys      one tile of keys, serial: nothing can overlap, and rounding the length up is the waste
//   too few tiles             the keys split over a cluster
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/attention/describe.h"
#include "base/numbers.h"
#include "graph/attention.h"

enum { BARRIER_BYTES = 1024, MOST_STAGES = 4, MOST_KEYS = 256, PRODUCER_REGISTERS = 24 };
typedef enum Overlap { SERIAL, PING_PONG } Overlap;

typedef struct WgmmaSettings {
  int32_t groups, keys, splits, occupancy, overlap;
} WgmmaSettings;

typedef struct WgmmaPlan {
  int64_t rows, head_size, value_size, shared_bytes;
  int32_t threads, consumer_registers, query_stages, stages;
} WgmmaPlan;

static int64_t padded_size(int64_t size) { return size <= 32 ? 32 : round_up(size, 64); }

// One wgmma must fit the registers that the kernel starts with, whatever setmaxnreg gives later.
static bool plan_registers(const AttentionProblem *p, const WgmmaSettings *s, WgmmaPlan *plan) {
  enum {
    SCHEDULER_REGISTERS = 16384,
    MOST_REGISTERS = 248,
    BESIDE_A_GEMM = 26,
    BESIDE_THE_TILES = 30,
    FOR_MODIFIERS = 16
  };
  const int64_t warps = divide_up((int64_t)plan->threads / 32 * s->occupancy, 4);
  const int64_t entry = min64(SCHEDULER_REGISTERS / (32 * warps), MOST_REGISTERS) / REGISTER_GRANULE * REGISTER_GRANULE;
  plan->consumer_registers = (int32_t)(s->groups == 1 ? entry
                                                      : (entry * (s->groups + 1) - PRODUCER_REGISTERS) / s->groups /
                                                            REGISTER_GRANULE * REGISTER_GRANULE);
  const int64_t tiles = plan->value_size / 2 + s->keys / 2 + (s->overlap == SERIAL ? 0 : s->keys / 4);
  return max64(s->keys, plan->value_size) / 2 + BESIDE_A_GEMM <= entry &&
         tiles + BESIDE_THE_TILES + (p->modifier_cycles > 0 ? FOR_MODIFIERS : 0) <= plan->consumer_registers;
}

static bool make_plan(const AttentionProblem *p, const WgmmaSettings *s, WgmmaPlan *plan) {
  const Target *target = p->network->target;
  *plan = (WgmmaPlan){64L * s->groups, padded_size(p->head_size), padded_size(p->value_size),
                      .threads = 128 * s->groups + (s->groups > 1 ? 128 : 32)};
  const bool persists =
      s->splits == 1 && attention_tiles(p, plan->rows) > (int64_t)target->multiprocessors * s->occupancy;
  const int64_t room =
      min64(target->block_shared_bytes, target->multiprocessor_shared_bytes / s->occupancy - RESERVED_SHARED_BYTES);
  const int64_t partials =
      divide_up(4L * s->groups, s->splits) * (s->splits - 1) * attention_partial_bytes(plan->value_size);
  const int64_t query_bytes = 2 * plan->rows * plan->head_size,
                stage_bytes = 2L * s->keys * (plan->head_size + plan->value_size);
  const int64_t steps = divide_up(p->keys, (int64_t)s->keys * s->splits);
  const int64_t fewest = persists || steps > 1 || s->overlap != SERIAL ? 2 : 1;
  plan->query_stages = persists && BARRIER_BYTES + 2 * query_bytes + fewest * stage_bytes <= room ? 2 : 1;
  const int64_t fixed = BARRIER_BYTES + plan->query_stages * query_bytes + partials;
  plan->stages =
      (int32_t)min64((room - fixed) / stage_bytes, min64(MOST_STAGES, persists ? steps + 2 : max64(steps, fewest)));
  plan->shared_bytes = fixed + plan->stages * stage_bytes;
  return plan->stages >= fewest && plan_registers(p, s, plan);
}

static double estimate(const AttentionProblem *p, const WgmmaSettings *s, const WgmmaPlan *plan) {
  // These are fitted on an H100.
  const double multiply_adds_per_cycle = 2048, unhidden_share = 0.6, lone_stalls = 0.7;
  const double step_cycles = 100, tile_cycles = 500, start_cycles = 1200, merge_cycles = 500;
  const double gemms = (double)(round_up(p->head_size, 16) + plan->value_size) / multiply_adds_per_cycle;
  const double softmax = SOFTMAX_CYCLES + p->modifier_cycles;
  const double steps = ceil(attention_steps(p, plan->rows, s->keys) * 8 / s->splits) / 8;
  const double hidden = s->overlap == SERIAL ? 0 : (1 - unhidden_share) * fmin(gemms, softmax) * (steps - 1) / steps;
  const double blocks =
      ceil((double)(attention_tiles(p, plan->rows) * s->splits) / p->network->target->multiprocessors);
  const double together = fmin(blocks, s->occupancy), groups = together * s->groups;
  const double step =
      groups * 64 * s->keys * (gemms + softmax - hidden) * (1 + lone_stalls / (groups * groups)) + step_cycles;
  const double tile = (s->splits > 1 ? ceil(steps) : steps) * step + tile_cycles + (s->splits > 1 ? merge_cycles : 0);
  return STEP_CYCLES + start_cycles + overlapped(blocks / together * tile, attention_traffic_cycles(p, plan->rows));
}

static void propose_for_tile(const AttentionProblem *p, WgmmaSettings s, Proposals *proposals) {
  const Target *target = p->network->target;
  const int64_t tiles = attention_tiles(p, 64L * s.groups), steps = divide_up(p->keys, s.keys);
  for (s.occupancy = 1; s.occupancy <= (s.groups == 1 ? 3 : s.groups == 2 ? 2 : 1); s.occupancy++) {
    for (s.splits = 1; s.splits <= (target->async_stores ? min64(steps, 4) : 1); s.splits++) {
      if (s.splits > 1 && tiles * s.splits > (int64_t)target->multiprocessors * s.occupancy) break;
      for (s.overlap = SERIAL; s.overlap <= (steps > 2L * s.splits ? PING_PONG : SERIAL); s.overlap++) {
        WgmmaPlan plan;
        if (make_plan(p, &s, &plan)) PROPOSE(proposals, s, estimate(p, &s, &plan));
      }
    }
  }
}

// The host makes the tensor maps, so it must know their sizes, and none may be empty while there are queries.
static bool accepts(const AttentionProblem *p) {
  const AttentionSizes sizes = attention_sizes(p->node);
  bool is_known = !is_counted(p->network, sizes.keys) &&
                  (sizes.keys == sizes.queries || size_least(sizes_of(p->network), sizes.keys) >= 1);
  for (int axis = 0; axis < p->node->shape.rank; axis++) is_known &= !is_counted(p->network, p->node->shape.dims[axis]);
  return p->layer->is_fp16 && p->has_aligned_heads && is_known;
}

static void propose(const Problem *problem, Proposals *proposals) {
  const AttentionProblem p = attention_problem(problem);
  if (!accepts(&p)) return;
  for (WgmmaSettings s = {.keys = 16}; s.keys <= MOST_KEYS; s.keys += 16) {
    const int64_t steps = divide_up(p.keys, s.keys);
    const bool is_snug = steps <= 3 && s.keys == round_up(divide_up(p.keys, steps), 16) && (steps == 1 || s.keys > 64);
    if (!is_snug && (steps == 1 || (s.keys != 64 && s.keys != 128))) continue;
    for (s.groups = 1; s.groups <= min64(4, divide_up(p.queries, 64)); s.groups++) propose_for_tile(&p, s, proposals);
  }
}

// The instructions name each of their accumulators, so they are printed for the tiles' widths. The first takes Q and K
// from shared memory. The second takes the weights from registers, and V with its channels side by side.
static void emit_instructions(Kernel *kernel, int keys, int value_size) {
  const int scores = keys / 2, outputs = value_size / 2;
  emit(kernel,
       "static DEVICE void multiply_keys(float (&accumulators)[%d], u64 q, u64 k, bool accumulates) {\n"
       "asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0; wgmma.mma_async.sync.aligned.m64n%dk16.f32.f16.f16 {",
       scores, scores + 2, keys);
  emit_accumulator_names(kernel, scores);
  emit(kernel, "}, %%%d, %%%d, p, 1, 1, 0, 0;}\"\n: ", scores, scores + 1);
  emit_accumulator_operands(kernel, scores, 'f');
  emit(kernel, "\n: \"l\"(q), \"l\"(k), \"r\"((int)accumulates));\n}\n");

  emit(kernel,
       "static DEVICE void multiply_values(float (&accumulators)[%d], const u32 (&weights)[4], u64 v) {\n"
       "asm volatile(\"wgmma.mma_async.sync.aligned.m64n%dk16.f32.f16.f16 {",
       outputs, value_size);
  emit_accumulator_names(kernel, outputs);
  emit(kernel, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, 1, 1, 1, 1;\"\n: ", outputs, outputs + 1, outputs + 2, outputs + 3,
       outputs + 4);
  emit_accumulator_operands(kernel, outputs, 'f');
  emit(kernel, "\n: \"r\"(weights[0]), \"r\"(weights[1]), \"r\"(weights[2]), \"r\"(weights[3]), \"l\"(v));\n}\n");
}

static void emit_tensor_map(Kernel *kernel, const AttentionProblem *p, AttentionInput input, int64_t rows) {
  const Node *x = p->node->inputs[input];
  const int64_t size = input == ATTENTION_VALUE ? p->value_size : p->head_size;
  const TensorMapShape shape = {(int32_t)attention_samples(p->network, p->node),
                                (int32_t)x->shape.dims[x->shape.rank - 2],
                                (int32_t)(shape_last(&x->shape) / size),
                                (int32_t)size,
                                placement_of(p->network, x)->pitch,
                                (int32_t)rows,
                                (int32_t)min64(padded_size(size), 64)};
  emit(kernel, "static DEVICE const TensorMap *%c_map(const Arguments &a) { return &a.p%d; }\n", "qkv"[input],
       kernel_tensor_map(kernel, x, shape));
}

static void generate(const Problem *problem, const void *settings, Kernel *kernel) {
  const AttentionProblem p = attention_problem(problem);
  const WgmmaSettings *s = settings;
  WgmmaPlan plan;
  kernel->failed |= !make_plan(&p, s, &plan);
  SizeTable *sizes = sizes_of(p.network);
  const Size tiles = emit_attention_start(kernel, &p, "attention_wgmma", plan.rows);
  kernel->blocks = s->splits > 1
                       ? size_multiply(sizes, tiles, s->splits)
                       : size_minimum(sizes, tiles, (int64_t)p.network->target->multiprocessors * s->occupancy);
  kernel->cluster_blocks = s->splits;
  kernel->threads = plan.threads;
  kernel->shared_bytes = (int32_t)plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%d %d/SM, %d splits%s", (int)plan.rows, s->keys, s->occupancy,
           s->splits, s->overlap == SERIAL ? "" : ", ping-pong");
  emit(kernel, "enum { GROUPS = %d, KEYS = %d, SPLITS = %d, OVERLAP = %d, QUERY_STAGES = %d, STAGES = %d };\n",
       s->groups, s->keys, s->splits, s->overlap, plan.query_stages, plan.stages);
  emit(kernel, "enum { PADDED_HEAD_SIZE = %d, PADDED_VALUE_SIZE = %d, SHARED_BYTES = %d };\n", (int)plan.head_size,
       (int)plan.value_size, kernel->shared_bytes);
  emit(kernel, "enum { PRODUCER_REGISTERS = %d, CONSUMER_REGISTERS = %d };\n", PRODUCER_REGISTERS,
       plan.consumer_registers);
  for (AttentionInput input = ATTENTION_QUERY; input <= ATTENTION_VALUE; input++)
    emit_tensor_map(kernel, &p, input, input == ATTENTION_QUERY ? plan.rows : s->keys);
  emit_instructions(kernel, s->keys, (int)plan.value_size);
  emit(kernel, "};\nKERNEL_WITH(__launch_bounds__(%d, %d)", plan.threads, s->occupancy);
  if (s->splits > 1) emit(kernel, " __cluster_dims__(%d, 1, 1)", s->splits);
  emit(kernel, ") { AttentionWgmma<Attention, Settings>::run(a); }\n");
}

const CudaTactic attention_wgmma_tactic = {"attention-wgmma", TIER_WGMMA, false,
                                           propose,           generate,   .takes_attention = true};
