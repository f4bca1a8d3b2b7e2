// Chooses the teams of a recurrent layer with resident weights, and prints its kernel.
#include "backends/cuda/compile/general/recurrent_mma.h"

#include <stdio.h>

#include "backends/cuda/compile/general/forms.h"
#include "backends/cuda/compile/tactics/range_checks.h"

enum {
  TEAM_SAMPLES = 8,
  WARP_UNITS = 8,
  LARGEST_TEAM = 8,
  FEWEST_WARPS = 4,              // in a block of a cluster, whose exchange otherwise costs more than the warps' turns
  MOST_UNITS_IN_ONE_BLOCK = 64,  // that are quicker there than in a cluster
  OTHER_REGISTERS = 64,
  MOST_REGISTERS = 232
};

typedef struct Teams {
  int64_t blocks, units, threads;  // of one team, padded, and of one block
} Teams;

static bool fits(const Network *network, const Node *node, int64_t blocks, Teams *teams) {
  const int64_t units = round_up(shape_last(&node->shape), max64(32, WARP_UNITS * blocks));
  *teams = (Teams){blocks, units, units / WARP_UNITS / blocks * 32};
  const int64_t registers = units / 4 * divide_up(cell_gates(node->as.recurrent.cell), 2) + OTHER_REGISTERS;
  return registers <= MOST_REGISTERS && round_up(teams->threads, 128) * registers <= network->target->block_registers;
}

// Larger teams have shorter steps, until they begin to fill the device. On an H100, an LSTM of 256 units takes 0.53
// microseconds a step in teams of 8 at batch 1, and at batch 64 it takes 0.74 in teams of 8 and 0.68 in teams of 4.
static bool choose_teams(const Network *network, const Node *node, int64_t directions, Teams *chosen) {
  const Target *target = network->target;
  const int64_t count = directions * divide_up(typical_size(network, node->shape.dims[0]), TEAM_SAMPLES);
  const bool has_clusters = target->tier >= TIER_WGMMA && target->async_stores;
  *chosen = (Teams){0};
  for (int64_t blocks = 1; blocks <= (has_clusters ? LARGEST_TEAM : 1); blocks *= 2) {
    Teams teams;
    if (!fits(network, node, blocks, &teams)) continue;
    const bool is_quicker = teams.units > MOST_UNITS_IN_ONE_BLOCK && teams.threads >= 32L * FEWEST_WARPS &&
                            2 * count * blocks <= target->multiprocessors;
    if (!chosen->blocks || is_quicker) *chosen = teams;
  }
  return chosen->blocks;
}

// A GRU that applies its reset gate before the GEMM would need two exchanges a step.
bool recurrence_is_resident(const Network *network, const Group *group) {
  const Node *node = group->anchors[0];
  if (!node || node->op != OP_RECURRENT || network->target->tier < TIER_MMA) return false;
  const Node *weights = node->inputs[RECURRENT_KERNEL];
  return node->as.recurrent.cell != CELL_GRU && node_is_constant(weights) && weights->type == KILN_FLOAT16 &&
         node->inputs[RECURRENT_PROJECTED]->shape.dims[1] != 0 && choose_teams(network, node, 1, &(Teams){0});
}

// ---- Two at once

static bool is_written_before(const KernelList *kernels, const Node *node, int32_t position) {
  bool is_written = false;
  for (const Kernel *kernel = kernels->items; kernel < kernels->items + kernels->count; kernel++) {
    for (size_t i = 0; i < kernel->arguments.count; i++) {
      if (kernel->arguments.items[i].kind != ARGUMENT_WRITE || kernel->arguments.items[i].node != node) continue;
      if (kernel->position >= position) return false;
      is_written = true;
    }
  }
  return is_written;
}

// A node that is neither inlined nor any group's is a view of its inputs.
static bool is_ready(const Fusion *fusion, const KernelList *kernels, const Node *node, int32_t position, int depth) {
  enum { DEEPEST = 8 };
  if (node->op == OP_INPUT || node_is_constant(node)) return true;
  if (!fusion_is_inlined(fusion, node) && (fusion_group_of(fusion, node) || !node->input_count))
    return node->op != OP_CONCAT && is_written_before(kernels, node, position);
  bool ready = depth < DEEPEST;
  for (int i = 0; ready && i < node->input_count; i++)
    ready = is_ready(fusion, kernels, node->inputs[i], position, depth + 1);
  return ready;
}

bool recurrence_has_kernel(const KernelList *kernels, const Group *group) {
  const Node *node = group->anchors[0];
  for (size_t k = 0; node && node->op == OP_RECURRENT && k < kernels->count; k++)
    for (size_t i = 0; i < kernels->items[k].nodes.count; i++)
      if (kernels->items[k].nodes.items[i] == node->index) return true;
  return false;
}

static bool can_pair(const Generator *generator, const Group *second) {
  const Group *first = generator->group;
  if (second->position <= first->position || !recurrence_is_resident(generator->network, second)) return false;
  const Node *a = first->anchors[0], *b = second->anchors[0], *root = group_root(second);
  bool can = shape_equal(&a->shape, &b->shape) && a->as.recurrent.cell == b->as.recurrent.cell &&
             !is_counted(generator->network, a->shape.dims[0]) && !is_counted(generator->network, a->shape.dims[1]);
  for (int i = 0; can && i < root->input_count; i++)
    can = is_ready(generator->fusion, generator->others, root->inputs[i], first->position, 0);
  return can && !recurrence_has_kernel(generator->others, second);
}

static const Group *find_partner(const Generator *generator) {
  for (size_t i = 0; i < generator->fusion->groups.count; i++)
    if (can_pair(generator, generator->fusion->groups.items[i])) return generator->fusion->groups.items[i];
  return NULL;
}

// ---- Printing

static void print_gate_function(Kernel *kernel, const char *name, Map map) {
  if (map.function != MAP_SIGMOID && map.function != MAP_TANH) {
    form_activation(kernel, name, map);
    return;
  }
  emit(kernel, "static DEVICE float %s(float x) { return gate_%s(x); }\n", name, function_info(map.function)->name);
}

static void print_projection(Generator *generator, const Node *x) {
  Kernel *kernel = generator->kernel;
  const bool is_stored = x->type == KILN_FLOAT16 && !fusion_is_inlined(generator->fusion, x);
  if (!is_stored) expression_operand(generator, "projected", x, 1);
  emit(kernel,
       "typedef %s Projected;\nstatic DEVICE Projected projected_at(const Arguments &a, u32 token, u32 column) {\n",
       is_stored ? "half" : "float");
  if (is_stored)
    emit(kernel, "return a.p%d[token * %d + column];\n}\n", kernel_read(kernel, x),
         (int)placement_of(generator->network, x)->pitch);
  else
    emit(kernel, "return projected(a, token * %d + column).at[0];\n}\n", (int)shape_last(&x->shape));
}

static void print_direction(Generator *generator, const char *name, const Teams *teams) {
  Kernel *kernel = generator->kernel;
  const Node *node = generator->group->anchors[0];
  emit(kernel, "struct %s {\n", name);
  form_recurrent_operands(generator, node);
  FORM_CONSTANTS(generator, {"PADDED_UNITS", teams->units}, {"TEAM", teams->blocks}, {"THREADS", teams->threads});
  FORM_SIZES(generator, {"samples", node->shape.dims[0]});
  emit(kernel, "static DEVICE const half *weights(const Arguments &a) { return a.p%d; }\n",
       kernel_read(kernel, node->inputs[RECURRENT_KERNEL]));
  print_gate_function(kernel, "activate", node->as.recurrent.activation);
  print_gate_function(kernel, "gate", node->as.recurrent.gate);
  print_projection(generator, node->inputs[RECURRENT_PROJECTED]);
  emit_range_check(kernel, "check_state", node, true);
  emit(kernel, "};\n");
}

void print_resident_recurrence(Generator *generator) {
  enum { STATE_BYTES_PER_UNIT = 2 * 2 * TEAM_SAMPLES, BARRIER_BYTES = 16 };
  Kernel *kernel = generator->kernel;
  const Node *node = generator->group->anchors[0];
  const Group *second = find_partner(generator);
  const int directions = second ? 2 : 1;
  Teams teams;
  choose_teams(generator->network, node, directions, &teams);
  const Size blocks = times(generator, divided_up(generator, node->shape.dims[0], TEAM_SAMPLES), teams.blocks);
  snprintf(kernel->tactic, sizeof kernel->tactic, "general recurrent mma, %s%s",
           teams.blocks > 1 ? "in clusters" : "in blocks", second ? ", two at once" : "");
  kernel->position = generator->group->position;
  kernel->blocks = times(generator, blocks, directions);
  kernel->cluster_blocks = (int32_t)teams.blocks;
  kernel->threads = (int32_t)teams.threads;
  kernel->shared_bytes = (int32_t)teams.units * STATE_BYTES_PER_UNIT + BARRIER_BYTES;

  emit(kernel, "#include \"%s.cuh\"\n", teams.blocks > 1 ? "cluster_exchange" : "general_recurrent_mma");
  emit(kernel, "typedef %sExchange<%d, %d> Exchange;\n", teams.blocks > 1 ? "Cluster" : "Block", (int)teams.units,
       (int)teams.blocks);
  print_direction(generator, "First", &teams);
  if (second) {
    generator->group = second;
    print_direction(generator, "Second", &teams);
  }
  if (teams.blocks > 1)
    emit(kernel, "KERNEL_WITH(__launch_bounds__(%d, 1) __cluster_dims__(%d, 1, 1)) {\n", kernel->threads,
         (int)teams.blocks);
  else
    emit(kernel, "KERNEL(%d, 1) {\n", kernel->threads);
  if (second)
    emit(kernel,
         "const u32 blocks = %s;\nif (blockIdx.x >= blocks) return ResidentRecurrence<Second, Arguments, "
         "Exchange>::run(a, blockIdx.x - blocks);\n",
         SIZE_CODE(kernel, blocks));
  emit(kernel, "ResidentRecurrence<First, Arguments, Exchange>::run(a, blockIdx.x);\n}\n");
}
