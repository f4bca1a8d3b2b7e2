// The tactic for kernels/attention_mma.cuh. With work to spare, a warp does best with 32 queries, which halves its
// reads of shared memory. Otherwise it takes 16, and the block's warps split the keys.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/attention/describe.h"
#include "base/numbers.h"
#include "graph/attention.h"

enum { MOST_REGISTERS = 255, MOST_WARPS = 16 };

typedef struct MmaSettings {
  int32_t warps, strips, keys, splits, stages;
} MmaSettings;

typedef struct MmaPlan {
  int64_t rows, head_size, value_size, shared_bytes;
  int32_t threads, resident;
  bool holds_queries;  // in registers; else it loads them again at each step
} MmaPlan;

static MmaPlan make_plan(const AttentionProblem *p, const MmaSettings *s) {
  enum { OTHER_REGISTERS = 32, ROW_PADDING_BYTES = 16 };
  MmaPlan plan = {16L * s->strips * s->warps, round_up(p->head_size, 16), round_up(p->value_size, 32),
                  .threads = 32 * s->warps * s->splits};
  plan.holds_queries = s->strips * plan.head_size <= 128;
  const int64_t key_bytes = 2 * plan.head_size + ROW_PADDING_BYTES,
                value_bytes = 2 * plan.value_size + ROW_PADDING_BYTES;
  const int64_t stage_keys = (int64_t)s->keys * s->splits;
  const int64_t stages =
      size_is_free(attention_sizes(p->node).keys) ? s->stages : min64(s->stages, divide_up(p->keys, stage_keys));
  plan.shared_bytes = max64(plan.rows * key_bytes + stages * stage_keys * (key_bytes + value_bytes),
                            (int64_t)(s->splits - 1) * s->warps * s->strips * attention_partial_bytes(plan.value_size));
  const int64_t registers = round_up(OTHER_REGISTERS + s->strips * (plan.value_size / 2 + s->keys / 2 + 8 +
                                                                    (plan.holds_queries ? plan.head_size / 4 : 4)),
                                     REGISTER_GRANULE);
  if (registers <= MOST_REGISTERS + 1)
    plan.resident = resident_blocks(p->network->target, plan.threads, (int32_t)registers, plan.shared_bytes);
  return plan;
}

static double estimate(const AttentionProblem *p, const MmaSettings *s, const MmaPlan *plan) {
  const double multiply_adds_per_cycle = 1024, one_strip_slowdown = 1.25, busy_warps = 8;  // fitted on an H100
  const double step_cycles = 120, start_cycles = 1400, merge_cycles = 120;
  const double score_cycles = (double)(plan->head_size + plan->value_size) / multiply_adds_per_cycle *
                                  (s->strips == 1 ? one_strip_slowdown : 1) +
                              SOFTMAX_CYCLES + p->modifier_cycles;
  const double blocks = ceil((double)attention_tiles(p, plan->rows) / p->network->target->multiprocessors);
  const double together = fmin(blocks, plan->resident), warps = together * plan->threads / 32;
  // Up to four warps each have a scheduler, and then more of them fill each other's stalls.
  const double step = 16.0 * s->strips * s->keys * score_cycles * fmax(warps, sqrt(busy_warps * fmax(warps, 4)));
  const double steps = attention_steps(p, plan->rows, (int64_t)s->keys * s->splits);
  const double tile = steps * (step + step_cycles * (s->stages > 2 ? 1 : 1.2)) + merge_cycles * (s->splits - 1);
  const double rounds = blocks / together, starts = start_cycles * (1 + (rounds - 1) / together);
  return STEP_CYCLES + starts + overlapped(rounds * tile, attention_traffic_cycles(p, plan->rows));
}

static void propose_for_tile(const AttentionProblem *p, MmaSettings s, Proposals *proposals) {
  const bool has_idle_room = attention_tiles(p, 16L * s.strips * s.warps) < 2L * p->network->target->multiprocessors;
  for (s.splits = 1; s.splits <= (has_idle_room && s.strips == 1 ? 4 : 1); s.splits++) {
    if (s.warps * s.splits > MOST_WARPS || (int64_t)s.keys * (s.splits - 1) >= p->keys) break;
    for (s.stages = 2; s.stages <= (p->keys > 2L * s.keys * s.splits ? 3 : 2); s.stages++) {
      const MmaPlan plan = make_plan(p, &s);
      if (plan.resident) PROPOSE(proposals, s, estimate(p, &s, &plan));
    }
  }
}

static void propose(const Problem *problem, Proposals *proposals) {
  static const int32_t warps[] = {1, 2, 3, 4, 5, 8}, keys[] = {16, 32, 48, 64, 80, 112};
  const AttentionProblem p = attention_problem(problem);
  for (size_t i = 0; p.layer->is_fp16 && i < COUNT_OF(warps) * COUNT_OF(keys); i++) {
    MmaSettings s = {warps[i % COUNT_OF(warps)], 1, keys[i / COUNT_OF(warps)]};
    for (; s.strips <= 2; s.strips++)
      if (16L * (s.strips * s.warps - s.strips) < p.queries && s.keys - 32 < p.keys) propose_for_tile(&p, s, proposals);
  }
}

static void generate(const Problem *problem, const void *settings, Kernel *kernel) {
  const AttentionProblem p = attention_problem(problem);
  const MmaSettings *s = settings;
  const MmaPlan plan = make_plan(&p, s);
  kernel->failed |= !plan.resident;
  kernel->blocks = emit_attention_start(kernel, &p, "attention_mma", plan.rows);
  kernel->threads = plan.threads;
  kernel->shared_bytes = (int32_t)plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%d %d warps, %d splits, %d stages", (int)plan.rows, s->keys,
           s->warps, s->splits, s->stages);
  emit(kernel, "enum { WARPS = %d, STRIPS = %d, KEYS = %d, SPLITS = %d, STAGES = %d, HOLDS_QUERIES = %d };\n", s->warps,
       s->strips, s->keys, s->splits, s->stages, plan.holds_queries);
  emit(kernel, "enum { PADDED_HEAD_SIZE = %d, PADDED_VALUE_SIZE = %d };\n", (int)plan.head_size, (int)plan.value_size);
  const int64_t blocks = divide_up(attention_tiles(&p, plan.rows), p.network->target->multiprocessors);
  emit(kernel, "};\nKERNEL(%d, %d) { AttentionMma<Attention, Settings>::run(a); }\n", plan.threads,
       (int)max64(min64(plan.resident, blocks), fewest_blocks(p.network->target)));
}

const CudaTactic attention_mma_tactic = {"attention-mma", TIER_MMA, false, propose, generate, .takes_attention = true};
