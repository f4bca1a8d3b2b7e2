// The tactic for kernels/attention_simt.cuh, which takes any attention on any GPU.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/attention/describe.h"
#include "base/numbers.h"

enum { THREADS = 128, MOST_REGISTERS = 232 };

// Each is a power of two, and this is its logarithm, so that zeroed settings are the smallest tile.
typedef struct SimtSettings {
  int32_t thread_rows, thread_keys;
} SimtSettings;

typedef struct SimtPlan {
  int64_t rows, keys, head_size, value_run, value_size, shared_bytes, registers;
} SimtPlan;

static SimtPlan make_plan(const AttentionProblem *p, SimtSettings s) {
  SimtPlan plan = {8 << s.thread_rows, 16 << s.thread_keys, round_up(p->head_size, 8)};
  plan.value_run = p->value_size > 32 ? 4 : p->value_size > 16 ? 2 : 1;
  plan.value_size = round_up(p->value_size, 16 * plan.value_run);
  const int64_t stage = plan.keys * max64(plan.head_size + 4, plan.value_size);
  plan.shared_bytes = (plan.rows * (plan.head_size + 4 + plan.keys + 4) + stage) * (int64_t)sizeof(float);
  plan.registers = 48 + plan.rows / 8 * (plan.keys / 16 + plan.value_size / 16 + 6);
  return plan;
}

static double estimate(const AttentionProblem *p, const SimtPlan *plan, int32_t resident) {
  const double softmax_instructions = 16, load_instructions = 4;  // for a score, and for an element of K or V
  const double depth = (double)(plan->head_size + plan->value_size), scores = (double)(plan->rows * plan->keys);
  const double instructions = scores * (depth + softmax_instructions) + (double)plan->keys * depth * load_instructions;
  // A warp reads a row of Q or of the weights at once, and the keys or values of 16 lanes in two turns.
  const double shared_cycles = depth / 4 * (double)(plan->rows + plan->keys) / 8 * THREADS / 32;
  const double step =
      overlapped(instructions / THREAD_INSTRUCTIONS_PER_CYCLE, shared_cycles) + scores * p->modifier_cycles;
  const double blocks = ceil((double)attention_tiles(p, plan->rows) / p->network->target->multiprocessors);
  const double waits = ceil(blocks / resident) * (2 * CACHE_LATENCY + step);
  return STEP_CYCLES + attention_steps(p, plan->rows, plan->keys) * overlapped(blocks * step, waits);
}

static void propose(const Problem *problem, Proposals *proposals) {
  const AttentionProblem p = attention_problem(problem);
  for (SimtSettings s = {0}; s.thread_rows <= 3; s.thread_rows++) {
    for (s.thread_keys = 0; s.thread_keys <= 2; s.thread_keys++) {
      const SimtPlan plan = make_plan(&p, s);
      const int32_t resident = resident_blocks(p.network->target, THREADS, (int32_t)plan.registers, plan.shared_bytes);
      const bool is_wasteful =
          (s.thread_rows && plan.rows >= 2 * p.queries) || (s.thread_keys && plan.keys >= 2 * p.keys);
      if (resident && plan.registers <= MOST_REGISTERS && !is_wasteful)
        PROPOSE(proposals, s, estimate(&p, &plan, resident));
    }
  }
}

static void generate(const Problem *problem, const void *settings, Kernel *kernel) {
  const AttentionProblem p = attention_problem(problem);
  const SimtPlan plan = make_plan(&p, *(const SimtSettings *)settings);
  kernel->blocks = emit_attention_start(kernel, &p, "attention_simt", plan.rows);
  kernel->threads = THREADS;
  kernel->shared_bytes = (int32_t)plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%d", (int)plan.rows, (int)plan.keys);
  emit(kernel,
       "enum { THREAD_ROWS = %d, THREAD_KEYS = %d, PADDED_HEAD_SIZE = %d, PADDED_VALUE_SIZE = %d, VALUE_RUN = %d };\n",
       (int)plan.rows / 8, (int)plan.keys / 16, (int)plan.head_size, (int)plan.value_size, (int)plan.value_run);
  emit(kernel, "};\nKERNEL(%d, %d) { AttentionSimt<Attention, Settings>::run(a); }\n", THREADS,
       fewest_blocks(p.network->target));
}

const CudaTactic attention_simt_tactic = {"attention-simt", TIER_SIMT, false,
                                          propose,          generate,  .takes_attention = true};
