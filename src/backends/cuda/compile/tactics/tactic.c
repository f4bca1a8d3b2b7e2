// The table of tactics, and what their estimates share.
#include "backends/cuda/compile/tactics/tactic.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

static const CudaTactic *const tactics[] = {
    &direct_tactic,         &tile_tactic,  &wgmma_tactic,   &gemm_tactic,           &mma_tactic,
    &matvec_tactic,         &patch_tactic, &preload_tactic, &attention_simt_tactic, &attention_mma_tactic,
    &attention_wgmma_tactic};

const char *tactic_name(size_t row) { return row < COUNT_OF(tactics) ? tactics[row]->name : NULL; }

struct Proposals {
  CandidateList list;
  int32_t tactic;
  bool failed;
};

void add_proposal(Proposals *proposals, const void *settings, size_t size, double cycles) {
  KernelCandidate candidate = {proposals->tactic, .cycles = (float)cycles};
  memcpy(&candidate.settings, settings, size);
  proposals->failed |= LIST_PUSH(&proposals->list, candidate) != KILN_OK;
}

static int by_cycles(const void *first, const void *second) {
  const KernelCandidate *a = first, *b = second;
  return a->cycles != b->cycles ? (a->cycles > b->cycles) - (a->cycles < b->cycles)
                                : memcmp(&a->settings, &b->settings, sizeof a->settings);
}

static bool is_offered(const CudaTactic *tactic, const Problem *problem) {
  for (const Layer *layer = problem->layers; layer < problem->layers + problem->layer_count; layer++) {
    if ((layer->kind == LAYER_ATTENTION) != tactic->takes_attention) return false;
    if (layer_has_narrow_parts(layer) && !tactic->takes_narrow_parts) return false;
  }
  return tactic->tier <= problem->network->target->tier && (problem->layer_count == 1 || tactic->fuses_layers);
}

kiln_status list_candidates(const Problem *problem, size_t most, CandidateList *candidates) {
  Proposals proposals = {0};
  for (size_t i = 0; i < COUNT_OF(tactics) && !proposals.failed; i++) {
    if (!is_offered(tactics[i], problem)) continue;
    proposals.list.count = 0;
    proposals.tactic = (int32_t)i;
    tactics[i]->propose(problem, &proposals);
    if (proposals.list.count) qsort(proposals.list.items, proposals.list.count, sizeof(KernelCandidate), by_cycles);
    for (size_t j = 0; j < proposals.list.count && j < most; j++)
      proposals.failed |= LIST_PUSH(candidates, proposals.list.items[j]) != KILN_OK;
  }
  free(proposals.list.items);
  return proposals.failed ? error_status() : KILN_OK;
}

KernelCandidate plain_candidate(const Layer *layer) {
  KernelCandidate candidate = {0};
  while (tactics[candidate.tactic] != (layer->kind == LAYER_ATTENTION ? &attention_simt_tactic : &direct_tactic))
    candidate.tactic++;
  return candidate;
}

void emit_accumulator_names(Kernel *kernel, int count) {
  for (int i = 0; i < count; i++) emit(kernel, "%s%%%d", i ? "," : "", i);
}

void emit_accumulator_operands(Kernel *kernel, int count, char constraint) {
  for (int i = 0; i < count; i++) emit(kernel, "%s\"+%c\"(accumulators[%d])", i ? "," : "", constraint, i);
}

static void note_node(void *kernel, const Node *node) { kernel_computes(kernel, node); }

kiln_status generate_kernel(const Problem *problem, const KernelCandidate *candidate, Kernel *kernel) {
  if ((size_t)candidate->tactic >= COUNT_OF(tactics)) return fail(KILN_ERROR_FORMAT, "a saved choice names no tactic");
  const CudaTactic *tactic = tactics[candidate->tactic];
  kernel->network = problem->network;
  tactic->generate(problem, &candidate->settings, kernel);
  char words[sizeof kernel->tactic];
  memcpy(words, kernel->tactic, sizeof words);
  snprintf(kernel->tactic, sizeof kernel->tactic, "%.15s%s%.63s", tactic->name, *words ? " " : "", words);
  for (int i = 0; i < problem->layer_count; i++) layer_visit_nodes(&problem->layers[i], note_node, kernel);
  kernel->position = problem->layers[problem->layer_count - 1].position;
  return kernel_finish(kernel);
}

int32_t resident_blocks(const Target *target, int32_t threads, int32_t registers, int64_t shared_bytes) {
  enum { REGISTERS = 65536, MOST_BLOCKS = 16 };
  if (shared_bytes > target->block_shared_bytes || threads * registers > target->block_registers) return 0;
  const int64_t by_shared = max64(target->multiprocessor_shared_bytes / (shared_bytes + RESERVED_SHARED_BYTES), 1);
  return (int32_t)min64(min64(by_shared, MOST_BLOCKS),
                        min64(target->multiprocessor_threads / threads, REGISTERS / (threads * registers)));
}

double traffic_cycles(const Problem *problem) {
  enum { CACHED_BYTES_PER_MULTIPROCESSOR = 150000 };  // its share of what stays in L2 from one kernel to the next
  const Node *exposed = problem_exposed_value(problem);
  double bytes = exposed ? (double)typical_bytes(problem->network, exposed) : 0;
  for (const Layer *layer = problem->layers; layer < problem->layers + problem->layer_count; layer++) {
    for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++) {
      const double fraction =
          fmin((double)segment_taps(segment) / segment->window.stride[0] / segment->window.stride[1], 1);
      if (!problem_has_intermediate(problem, segment->input))
        bytes += fraction * (double)typical_bytes(problem->network, segment->input);
      if (layer->kind != LAYER_POOL)
        bytes += (layer->is_int8 ? 1.0 : layer->is_fp16 ? 2.0 : 4.0) * segment_depth(segment) * layer->result.channels;
    }
    for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
      for (int i = 0; i < part->operand_count; i++)
        if (!problem_has_intermediate(problem, part->operands[i].source))
          bytes += (double)typical_bytes(problem->network, part->operands[i].node);
      for (int i = 0; i < part->value_count; i++)
        if (part->escapes[i] && !problem_has_intermediate(problem, part->values[i]))
          bytes += (double)typical_bytes(problem->network, part->values[i]);
    }
  }
  bytes /= problem->network->target->multiprocessors;
  const double cached = fmin(bytes, CACHED_BYTES_PER_MULTIPROCESSOR);
  return cached / BUSY_CACHE_BYTES_PER_CYCLE + (bytes - cached) / MEMORY_BYTES_PER_CYCLE;
}
