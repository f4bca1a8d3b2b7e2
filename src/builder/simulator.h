// Runs a graph of any precision one node at a time, with the CPU's FP32 kernels and each node's own rounding.
// It gives what the reference gives, but at nearly an engine's speed, and unlike an engine it shows every node.
#ifndef KILN_BUILDER_SIMULATOR_H
#define KILN_BUILDER_SIMULATOR_H

#include "backends/reference/reference.h"
#include "base/random.h"
#include "plan/self_test.h"

typedef enum Simulation {
  SIMULATE_ROUNDING,
  SIMULATE_FP32,  // every activation stays float32, whatever its type
  SIMULATE_FP32_ON_THE_REFERENCE
} Simulation;

typedef struct Simulator {
  // One buffer for each port, for one sample. The caller fills the inputs; the state is carried from run to run.
  // If the graph has counts, each run replaces the outputs by others that have their true shapes.
  kiln_buffer *inputs, *outputs;

  const Graph *source;
  Simulation simulation;
  SymbolValues sizes;
  Graph *graph;        // for one sample, at those sizes; its nodes have the positions of the source's
  bool interprets;     // the source, since it has counts, and `graph` is only an estimate
  bool has_real_data;  // as in an Interpreter
  bool rounds;
  // Many simulators run only once, so the first run keeps no packed weights, and the memory of one node serves the
  // next.
  bool has_run;
  Random random;  // for the errors of FP16 accumulators
  const struct Backend *backend;
  struct SimulatedNode *nodes;
  Arena arena, run_arena;
} Simulator;

// `graph` must be tidy, and outlive the simulator. Close it even after a failure; a zeroed one may be closed too.
kiln_status simulator_open(const Graph *graph, Simulation simulation, Simulator *simulator);
void simulator_close(Simulator *simulator);
// A graph with free sizes has no buffers, and cannot run, until this gives it sizes that it can take. New sizes replace
// the buffers and empty the arena, and only the state is kept. For any other graph it does nothing.
kiln_status simulator_bind(Simulator *simulator, const SymbolValues *sizes);

// The observer, which may be NULL, sees the elements of every real node as floats, whatever its type.
// After a failure it can only be closed.
kiln_status simulator_run(Simulator *simulator, const Observer *observer);
// Runs the self-test's input, at its sizes.
kiln_status simulator_run_self_test(Simulator *simulator, const SelfTest *test);
// After a run: the values of output_logits for an output that has them.
const float *simulator_logits(const Simulator *simulator, size_t output);
void simulator_reset(Simulator *simulator);  // zeroes the state

#endif
