// An engine: a plan, compiled for one device. The kiln_internal_* functions are for libkiln-build alone, which must be
// of the same version.
#ifndef KILN_ENGINE_ENGINE_H
#define KILN_ENGINE_ENGINE_H

#include <pthread.h>
#include <stdatomic.h>

#include "engine/size_cache.h"
#include "graph/size_rules.h"

typedef struct FoundDevice {
  const Backend *backend;
  int32_t index;
  bool has_own_memory;    // and streams
  char name[24];          // "cpu", "cuda:I", or the name of a target
  bool is_target;         // it is not in this machine, so it can only be compiled for
  char passed_over[512];  // why "auto" did not take an accelerator that is installed, or ""
} FoundDevice;

struct kiln_engine {
  atomic_int references;  // the caller's, and one for each context
  Plan plan;
  FoundDevice device;
  int32_t threads;                    // the most that a context may use
  Program *program;                   // the first specialization's
  bool *borrowed;                     // as in CompileRequest; the elements of the other constants may have been dropped
  int32_t input_count, output_count;  // without the state
  kiln_tensor_info *inputs, *outputs;

  bool has_free_sizes;
  SizeTable sizes;  // a copy of the graph's, which tools that share the engine may add to
  SizeRules rules;
  SymbolValues unit_sizes;  // 1 for each symbol
  SizeCache cache;
  bool first_is_template;  // the first specialization only lends its kernels and weights to others

  // A graph with cuts is not compiled itself. Each of its partitions has an engine of its own
  // (partitions/partitions.h).
  struct Partitions *partitions;
  const struct Partition *partition;  // of such an engine
  const int32_t *built_counts;        // and the counts at which it is built

  Graph *fp32_graph;  // for fallbacks; NULL until a run needs one
  pthread_mutex_t fallback_lock;
};

// Finds the device that `name` stands for, which may be NULL or "auto", and checks that it is there. For "auto",
// `preferred` is a kind of device to try first, or NULL.
KILN_API kiln_status kiln_internal_find_device(const char *name, const char *preferred, FoundDevice *device);
// The same for a target, which it checks that this machine can compile for. `device` is the option of that name.
KILN_API kiln_status kiln_internal_find_target(const char *name, const char *device, FoundDevice *target);
// Checks only the spelling of a device and of a target, which may be NULL, and touches no device.
KILN_API kiln_status kiln_internal_check_device_name(const char *name, const char *target);
// For the Python package: the folders of its sys.path, between colons, where pip may have put a GPU's compiler.
KILN_API void kiln_internal_set_python_path(const char *folders);
// For it too. The first two are as `is_busy` and `find_capture` in a Backend. The third makes a DLManagedTensor of that
// type and shape on the engine's device, which keeps the engine alive until its deleter is called.
typedef struct DlpackTensor DlpackTensor;
KILN_API int kiln_internal_context_is_busy(kiln_context *context);
KILN_API kiln_status kiln_internal_find_capture(const kiln_engine *engine, void *stream, uint64_t *capture);
KILN_API kiln_status kiln_internal_create_dlpack(kiln_engine *engine, const kiln_buffer *like, DlpackTensor **tensor);

// Compiles the plan, which it takes over and leaves empty, even when it fails. `options` is complete. It does not run
// the self-test.
KILN_API kiln_status kiln_internal_create_engine(Plan *plan, const kiln_open_options *options, kiln_tune tune,
                                                 kiln_engine **engine);
// The same for what kiln_internal_find_target found. The engine can be saved and described, but has no contexts.
KILN_API kiln_status kiln_internal_create_target_engine(Plan *plan, const kiln_open_options *options,
                                                        const FoundDevice *target, kiln_engine **engine);

// Runs the self-test at the batch size that the backend has added, if it has.
KILN_API kiln_status kiln_internal_test_extra_batch(kiln_engine *engine, const kiln_callbacks *callbacks);

// An engine that has taken over the plan, and has its rules but no device and no programs. It is NULL on failure.
kiln_engine *engine_from_plan(Plan *plan, const struct Partition *partition);

bool device_is_automatic(const char *name);

// The reference, as a device: slow, and for telling a fault in a kernel from one in the graph.
extern const Backend reference_backend;

#endif
