// What the engine asks of a device. A backend compiles a graph into a Program, which is immutable and shared, and runs
// it through an Executor, which holds one caller's working memory.
#ifndef KILN_BACKENDS_BACKEND_H
#define KILN_BACKENDS_BACKEND_H

#include <kiln/build.h>

#include "backends/checks.h"
#include "backends/frame.h"
#include "graph/graph.h"

// Lets the owner of a graph free a constant's elements, which from then on read as zeros.
typedef struct WeightOwner {
  void (*drop)(void *context, const Node *constant);
  void *context;
} WeightOwner;

typedef struct CompileRequest {
  const Graph *graph;  // tidy and verified; it outlives the program
  // The sizes to tune for, ascending. For a graph with no free batch it is just {1}, and every run has one "sample".
  const int32_t *batches;
  int32_t batch_count;
  int32_t device_index;
  int32_t threads;  // 0 for as many as are allowed
  kiln_tune tune;
  uint64_t workspace;  // cap on an executor's scratch memory, or 0
  Span saved;          // what `save` wrote, perhaps elsewhere or by another version; ignored unless it fits
  const kiln_callbacks *callbacks;
  bool takes_frames;         // the first input's Source may have cuts
  bool direct_convolutions;  // use no algorithm that needs CHECK_OUTLIER
  // NULL, or zeros by node index. A backend marks each constant whose elements its program goes on reading in place.
  bool *borrowed;
  // If it is set and `saved` fits, a backend may drop each kernel once it has packed it, so that the weights are never
  // all there twice.
  WeightOwner weight_owner;
  const char *target;  // NULL, or a device to compile for without having it. Such a program can only be saved
  // NULL, or a program of the same network at other sizes, which outlives the new one. A backend with `rebind` shares
  // its packed weights and, unless the plan is built for these sizes too, its choice of kernels.
  const struct Program *donor;
  bool is_built_for;
  // NULL, or the values of the free sizes. `graph` is then bound to them, unless the backend takes free sizes.
  const SymbolValues *sizes;
  const int32_t *counts;  // with them, by number, the counts that the graph depends on and does not bind
  bool chooses_batches;   // no size was named but 1, and runs of many samples are to be fast all the same
} CompileRequest;

// A backend's own program and executor structs start with these.
typedef struct Program {
  int32_t max_samples;    // the most that one run takes; the engine splits larger batches
  int32_t threads;        // in use on the CPU, else 0
  bool restored;          // built from `saved`
  bool never_ran;         // it was compiled for a target, so no device has checked it
  char description[128];  // the device and the instruction set, for people
  // The lowest precision that the products really run in. Above the graph's own, the engine gives a notice.
  kiln_precision arithmetic;
  int32_t extra_batch;  // a size that was not asked for, and has kernels of its own for the self-test to check; or 0
} Program;

typedef struct Executor {
  const Program *program;
  FailedChecks failed;  // in runs that have completed; the caller clears it
  bool was_captured;    // a run of it is part of a caller's CUDA graph, whose replays use its memory
} Executor;

// What an input is made from, where that is not its own elements.
typedef struct Source {
  kiln_type type;             // of the binding's elements, which are in host memory and need not be aligned
  const PixelRecipe *recipe;  // NULL, or they are uint8 pixels for a float32 input, and get its colours and scaling
  // Or the first input, which is float32 or uint8, is made from frames by that recipe. There is a cut for each picture
  // that the input holds. The binding has no data, and its place is the device.
  const Cut *cuts;
  int32_t cut_count;
} Source;

// The elements of one port, in the port's own type, for the samples of this run.
typedef struct Binding {
  void *data;
  kiln_place place;
  const Source *source;  // NULL unless the backend pipelines
} Binding;

typedef struct RunRequest {
  int32_t samples;
  const Binding *inputs, *outputs;  // one for each port of the graph
  void *stream;                     // the caller's; when NULL, or with any host output, the run is complete on return
  bool stops_at_failure;            // of a check, since the caller will then not use the outputs
  // When this is set, the run is complete on return. A backend that accepts counts writes here, by the count's number,
  // the value of each count that its graph binds, and leaves the others alone. An output whose shape has a count is
  // then dense at its true shape, at the start of a binding that has room for the bound.
  int32_t *counts;
  bool is_unsplit;  // a size that has kernels runs on those, even if smaller ones would overlap with transfers
} RunRequest;

// Whether the run is left in the caller's stream.
static inline bool run_is_deferred(const Graph *graph, const RunRequest *request) {
  for (size_t i = 0; request->stream && i < graph->outputs.count; i++)
    if (request->outputs[i].place == KILN_HOST) return false;
  return request->stream && !request->counts;
}

// One kernel launch or loop nest. The strings belong to the program.
typedef struct StepProfile {
  const char *tactic;
  const int32_t *nodes;  // indices of the graph's nodes that the step computes
  int32_t node_count;
  double seconds, flops, bytes;
} StepProfile;
typedef LIST(StepProfile) StepProfiles;

// Memory on a program's device, for the tensors that pass from one program to another.
typedef struct DeviceMemory {
  void *(*allocate)(const Program *program, size_t bytes);
  void (*release)(const Program *program, void *memory);  // accepts NULL
  // One side at least is on the device. The copy follows the work in `stream`, if there is one, and is complete on
  // return.
  kiln_status (*copy)(Executor *executor, Binding to, Binding from, size_t bytes, void *stream);
} DeviceMemory;

typedef struct Backend {
  const char *name;
  // Whether `compile` takes a graph with free sizes. Without `sizes` the result is a template, which cannot run. As the
  // donor, or a donor's donor, it gives a program at any sizes that are not built for, with no compiler. Where it
  // cannot make one, `compile` fails with KILN_ERROR_UNSUPPORTED.
  bool takes_free_sizes;
  // A run may have more than `max_samples`, and inputs with a Source. It moves some samples while it computes others.
  bool pipelines;
  const DeviceMemory *memory;  // NULL when the device works in the host's
  // Optional. Whether the backend computes with this node's count itself, so that the graph is not cut there.
  bool (*accepts_count)(const Graph *graph, const Node *node);
  // Succeeds when that device is present and usable; otherwise the error says what is missing.
  kiln_status (*probe)(int32_t device_index);
  // Optional. Whether a probe failed only because the machine has no such device, which is no news to its user.
  bool (*is_absent)(void);
  // Optional. Succeeds when the name is a target's and, unless only the spelling matters, a compiler for it is here.
  kiln_status (*probe_target)(const char *name, bool only_spelling);
  // Optional. Tells it where Python's packages lie, in folders between colons, for libraries that pip installs.
  void (*set_python_path)(const char *folders);
  kiln_status (*compile)(const CompileRequest *request, Program **program);
  // Appends what `compile` would need to skip its work on a device that it fits.
  kiln_status (*save)(const Program *program, Writer *saved);
  void (*release)(Program *program);

  kiln_status (*open)(const Program *program, Executor **executor);
  // Optional. The same, with the threads of `sibling`, which never runs at the same time, and which may be closed
  // first.
  kiln_status (*open_beside)(const Program *program, const Executor *sibling, Executor **executor);
  void (*close)(Executor *executor);
  // Optional. Moves an executor to a program of the same network at other sizes. It keeps its threads and its memory,
  // which only grows, so a return to an earlier program allocates nothing. After a failure it is as it was.
  kiln_status (*rebind)(Executor *executor, const Program *program);
  // Optional. Takes now whatever memory a run on so many samples would otherwise ask for, to be faster.
  kiln_status (*reserve)(Executor *executor, int32_t samples);
  // Allocates nothing, unless it has more samples or larger sources than any before it. A run that fails a check still
  // succeeds, with results that are not to be used.
  kiln_status (*run)(Executor *executor, const RunRequest *request);
  // Optional. Brings `failed` up to date with the runs that were left in a caller's stream. It waits for them if asked
  // to, or if one of them is already known to have failed.
  kiln_status (*collect)(Executor *executor, bool wait);
  // Optional. Whether such a run has yet to complete.
  bool (*is_busy)(Executor *executor);
  // Optional. Gives a number that is unique to the capture which a caller's stream is in, or 0 if there is none.
  kiln_status (*find_capture)(const Program *program, void *stream, uint64_t *capture);

  // For benchmarks. Both take a request with host bindings, move its inputs to the device once, and time without them:
  // `repeats` runs back to back in all, and the share of each step.
  kiln_status (*time)(Executor *executor, const RunRequest *request, int32_t repeats, double *seconds);
  kiln_status (*profile)(Executor *executor, const RunRequest *request, StepProfiles *steps);
} Backend;

extern const Backend cpu_backend, cuda_backend;

#endif
