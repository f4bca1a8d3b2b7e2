// A graph compiled for the CPU: what select/ makes and the executor runs. A step is one kernel; a schedule is the steps
// for one number of samples, with every shape and address fixed; a program is a few schedules that share their packed
// weights.
#ifndef KILN_BACKENDS_CPU_RUNTIME_PROGRAM_H
#define KILN_BACKENDS_CPU_RUNTIME_PROGRAM_H

#include "backends/backend.h"
#include "backends/cpu/kernels/kernels.h"

enum { CPU_ALIGNMENT = 64, MAX_SCHEDULES = 4 };

// Where a tensor lies: in the program's constants, or at an offset in the executor's memory.
typedef struct Operand {
  const Node *node;
  const void *constant;
  size_t offset;
  int64_t stride;  // elements from one run of the last axis to the next
} Operand;

// One thread's share of one phase of a step.
typedef struct Job {
  char *memory;
  void *scratch;  // the thread's own
  int32_t phase, part, parts;
  FailedChecks *failed;
} Job;

typedef struct Step {
  void (*run)(const struct Step *step, const Job *job);
  const char *name;
  const Node *node;  // the first that it computes
  LIST(int32_t) nodes;
  double flops, bytes;  // for profiles
  LIST(Operand) inputs;
  Operand output;

  bool strided;            // its operands may have any stride; otherwise they are dense
  const Node *overwrites;  // an input whose memory the output may take, if nothing else needs it
  struct CpuLayer *layer;  // for convolutions and pools
  struct Step *chain_end;  // the later step that runs this one strip by strip, so that its output is never whole
  void *plan;              // the tactic's own

  int32_t phases;  // run in order, each in at most `parts` parts; none when the layout has done the step's work
  int32_t parts;
  size_t scratch_bytes;
  size_t shared_bytes, shared_offset;  // memory that all parts see, which lasts from phase to phase
} Step;

typedef struct CpuSchedule {
  int32_t samples;
  Graph *graph;  // a copy with that batch
  LIST(Step *) steps;
  Operand *inputs, *outputs;
  size_t memory_bytes, scratch_bytes;
} CpuSchedule;

// When neighbouring layers are run together, strip by strip.
typedef enum Chaining { CHAIN_NEVER, CHAIN_WHEN_FASTER, CHAIN_ALWAYS } Chaining;

// What a program is compiled for, and the choices that tuning can make.
typedef struct CpuSettings {
  const Kernels *kernels;
  int32_t threads;
  size_t cache_bytes;
  size_t weight_bytes;     // of the whole graph, which tells where a run finds them
  bool separate_adders;    // the core adds vectors in units that do not multiply
  bool one_multiplier;     // of integer vectors, beside several adders
  double cycles_per_part;  // what it costs to hand a share of a step to another thread
  Chaining chaining;
  const uint8_t *variants;         // by node index: how to compute each convolution (see select/tactics/variants.h)
  const struct CpuProgram *donor;  // NULL, or the same network at other sizes, whose packed weights may be used
  WeightOwner weight_owner;        // set only if the program is to have one schedule
  bool guarded;                    // for tests: no buffers share memory, and unused gaps lie between them
  bool chooses_batches;            // it has schedules for several samples, though no batch size was named
} CpuSettings;

// A layer's weights, as every schedule uses them.
typedef struct Packed {
  void *weights;
  const float *bias;
  int32_t panels;
} Packed;

typedef struct WeightPages {
  char *data;
  size_t used, bytes;
} WeightPages;

typedef struct CpuProgram {
  Program base;
  const Graph *graph;  // a working graph (see select/working_graph.h)
  Graph *owned_graph;  // the same, if it is to be freed with the program
  CpuSettings settings;
  CpuSchedule schedules[MAX_SCHEDULES];  // the first is for one sample, and each later one for more
  int32_t schedule_count;
  bool spreads;            // each thread may take whole samples of a batch, with memory of its own
  int32_t largest_batch;   // that it was built for
  const int32_t *origins;  // by node index: the index in the graph that the caller gave, or NULL for the same

  Packed *packed;  // by node index
  Table packings;  // the first Packed of each Packing (see select/tactics/panels.h)
  LIST(WeightPages) pages;
  Arena arena;
} CpuProgram;

void cpu_program_free(CpuProgram *program);
// Zeroed and aligned memory that kernels may read past. Blocks follow each other in the order of the calls, so a step
// that prefetches beyond its own weights fetches the next step's.
void *cpu_program_weights(CpuProgram *program, size_t bytes);
// Call it once all the weights are packed.
void cpu_program_map_margins(const CpuProgram *program);
// The bytes that a graph's real constants take as float32.
size_t cpu_weight_bytes(const Graph *graph);

// The half-open range of `count` indices that is part `part` of `parts`.
typedef struct IndexRange {
  int64_t first, end;
} IndexRange;
static inline IndexRange range_of(int64_t count, int64_t part, int64_t parts) {
  return (IndexRange){count * part / parts, count * (part + 1) / parts};
}
static inline IndexRange job_range(const Job *job, int64_t count) { return range_of(count, job->part, job->parts); }

static inline void *operand_data(const Operand *operand, const Job *job) {
  return operand->constant ? (void *)operand->constant : job->memory + operand->offset;
}

#endif
