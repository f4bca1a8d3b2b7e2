// Runs a graph of any precision one node at a time, with the CPU's FP32 kernels and each node's own rounding.
// It gives what the reference gives, but at nearly an engine's speed, and unlike an engine it shows every node.
#ifndef KILN_BUILDER_SIMULATOR_H
#define KILN_BUILDER_SIMULATOR_H

#include "backends/reference/reference.h"
#include "base/random.h"

typedef enum Simulation {
  SIMULATE_ROUNDING,
  SIMULATE_FP32,  // every activation stays float32, whatever its type
  SIMULATE_FP32_ON_THE_REFERENCE
} Simulation;

typedef struct Simulator {
  // One buffer for each port, for one sample. The caller fills the inputs; the state is carried from run to run.
  kiln_buffer *inputs, *outputs;

  Graph *graph;  // for one sample; its nodes have the positions of the original's
  bool rounds;
  // Many simulators run only once, so the first run keeps no packed weights, and the memory of one node serves the
  // next.
  bool has_run;
  Random random;  // for the errors of FP16 accumulators
  const struct Backend *backend;
  struct SimulatedNode *nodes;
  Arena arena;
} Simulator;

// `graph` must be tidy, and outlive the simulator. Close it even after a failure; a zeroed one may be closed too.
kiln_status simulator_open(const Graph *graph, Simulation simulation, Simulator *simulator);
void simulator_close(Simulator *simulator);

// The observer, which may be NULL, sees the elements of every real node as floats, whatever its type.
// After a failure it can only be closed.
kiln_status simulator_run(Simulator *simulator, const Observer *observer);
// After a run: the values of output_logits for an output that has them.
const float *simulator_logits(const Simulator *simulator, size_t output);
void simulator_reset(Simulator *simulator);  // zeroes the state

#endif
