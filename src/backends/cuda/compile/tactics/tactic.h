// Tactics: the ways to compute layers. Each says which problems it accepts by proposing settings for them, with an
// estimate of the time, and turns settings into a kernel. The tuner does the rest.
#ifndef KILN_BACKENDS_CUDA_TACTICS_TACTIC_H
#define KILN_BACKENDS_CUDA_TACTICS_TACTIC_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/tactics/problem.h"

enum { SETTING_COUNT = 8 };
enum { REGISTER_GRANULE = 8 };          // a thread gets its registers in multiples of this
enum { RESERVED_SHARED_BYTES = 1024 };  // that the driver takes for each block
enum { CHUNK_BYTES = 16 };              // the most that a thread loads at once

// A tactic's own struct of up to SETTING_COUNT int32 fields, zero-padded.
typedef struct TacticSettings {
  int32_t fields[SETTING_COUNT];
} TacticSettings;

typedef struct Proposals Proposals;
// The time is in cycles of a multiprocessor, from the end of the previous step to the end of this one.
void add_proposal(Proposals *proposals, const void *settings, size_t size, double cycles);
#define PROPOSE(proposals, settings, cycles) add_proposal((proposals), &(settings), sizeof(settings), (cycles))

typedef struct CudaTactic {
  const char *name;
  Tier tier;
  bool fuses_layers;  // otherwise it sees only problems of one layer
  void (*propose)(const Problem *problem, Proposals *proposals);
  // Sets the source, the arguments and the launch, and may put the settings, in words, in Kernel.tactic.
  void (*generate)(const Problem *problem, const void *settings, Kernel *kernel);
  bool takes_narrow_parts;  // see layer_has_narrow_parts
  bool takes_attention;     // and then no other layers
} CudaTactic;

// Between them these accept every single layer, and are what the tuner checks the others against.
extern const CudaTactic direct_tactic, attention_simt_tactic;
extern const CudaTactic attention_mma_tactic, attention_wgmma_tactic;
extern const CudaTactic tile_tactic, wgmma_tactic, gemm_tactic, mma_tactic, matvec_tactic, patch_tactic, preload_tactic;

// A proposal, with the tactic as its row in the table.
typedef struct KernelCandidate {
  int32_t tactic;
  TacticSettings settings;
  float cycles;
} KernelCandidate;
typedef LIST(KernelCandidate) CandidateList;

const char *tactic_name(size_t row);  // NULL past the last
// Appends the `most` best proposals of each tactic that the device allows.
kiln_status list_candidates(const Problem *problem, size_t most, CandidateList *candidates);
// What the tuner checks the others against, for a problem of one layer.
KernelCandidate plain_candidate(const Layer *layer);
kiln_status generate_kernel(const Problem *problem, const KernelCandidate *candidate, Kernel *kernel);

// A wgmma instruction names each of its accumulators, so it is printed for the tile's width. These print the lists of
// their names and of their constraints, for an array `accumulators`.
void emit_accumulator_names(Kernel *kernel, int count);
void emit_accumulator_operands(Kernel *kernel, int count, char constraint);

// ---- For estimates. They rank settings for the tuner to try, and stand alone only when nothing is timed.
//
// Only the constants in preload.c are known to be fitted to timings. No measurement is on record for the others, here
// or in any tactic: take each as an estimate of what its name says, and judge a change by the times of `--tune none`.

enum {
  STEP_CYCLES = 1300,                   // from one kernel's end to the next one's first load
  CACHE_LATENCY = 450,                  // of a load that hits the second-level cache
  CACHE_BYTES_PER_CYCLE = 40,           // from that cache to one multiprocessor, while others rest
  BUSY_CACHE_BYTES_PER_CYCLE = 26,      // the same while all of them load
  MEMORY_BYTES_PER_CYCLE = 11,          // each multiprocessor's share of device memory
  L1_BYTES_PER_CYCLE = 128,             // from the first-level cache or shared memory
  THREAD_INSTRUCTIONS_PER_CYCLE = 100,  // that a multiprocessor sustains, of a peak of 128
  LONE_WARP_CYCLES = 2,                 // for each instruction, when no other warp fills the gaps
  SHUFFLE_LATENCY = 25                  // of a shuffle and the addition that needs it
};

// How many such blocks one multiprocessor holds at once; 0 when a block may not be that large.
int32_t resident_blocks(const Target *target, int32_t threads, int32_t registers, int64_t shared_bytes);
// The least time in which the problem's inputs, weights and results can cross the memory system.
double traffic_cycles(const Problem *problem);
// The time for two things that overlap, though never perfectly.
static inline double overlapped(double a, double b) {
  const double interference = 0.27;  // what two equal times take together, beyond one of them
  const double longer = a > b ? a : b, shorter = a > b ? b : a, fraction = shorter / (longer + 1e-9);
  return longer + interference * shorter * fraction * fraction;
}

#endif
