// A plan: the optimised graph, and all that is stored beside it. docs/plan-format.md describes its file.
#ifndef KILN_PLAN_PLAN_H
#define KILN_PLAN_PLAN_H

#include <kiln/unstable/inspect.h>

#include "base/sources.h"
#include "graph/graph.h"
#include "plan/plan_file.h"
#include "plan/self_test.h"
#include "preprocess/preprocess.h"

enum { PLAN_FORMAT = 1, PLAN_MAX_BATCHES = 32, PLAN_MAX_TUNED_SIZES = 32 };

typedef struct ClassNames {
  const char *const *names;
  int32_t count;
} ClassNames;

// What one backend saved of its tuning. A plan is whole without it.
typedef struct SavedKernels {
  const char *backend;
  Span bytes;
} SavedKernels;

// A layer whose value an INT8 graph holds with a factor on each channel.
typedef struct EqualisedLayer {
  const char *name;  // NULL where the model has none for it, and in a plan that was opened
  const Node *node;
  const float *factors;
} EqualisedLayer;

// A zeroed Plan is empty. It owns its graph, and everything else lives in `arena` or in the file's bytes.
typedef struct Plan {
  Graph *graph;
  kiln_precision precision;
  const char *backend;                // the kind of device that it was built for
  int32_t batches[PLAN_MAX_BATCHES];  // ascending
  int32_t batch_count;
  bool chooses_batches;            // none was named, so a backend may add to the only one, which is 1
  LIST(SymbolValues) tuned_sizes;  // the free sizes to tune for, in the order given; often there are none
  uint64_t workspace;
  Preprocess preprocess;
  ClassNames *labels;              // NULL, or one for each output
  kiln_channels *output_channels;  // likewise
  SelfTest self_test;
  LIST(EqualisedLayer) equalised;
  LIST(SavedKernels) kernels;

  // For people.
  const char *source_format;
  int64_t parameters;
  LIST(kiln_setting) settings;
  kiln_accuracy_check accuracy_check;
  double tolerance;  // the one that the build was given, or 0
  Sources sources;   // the files that the build read, which are not saved

  Arena arena;
  PlanFile *file;  // the file that it was opened from,
  void *copy;      // or the bytes
} Plan;

// These check everything, so that the graph is safe to run. After a failure the plan is empty.
kiln_status plan_open(const char *path, Plan *plan);
kiln_status plan_open_memory(Span content, Plan *plan);
void plan_free(Plan *plan);
// Frees the elements of the constants that are not `kept`, by node index, if they can be read from the file again.
// Whoever needs them afterwards calls plan_file_restore first.
void plan_drop_weights(const Plan *plan, const bool *kept);
// Checks that the largest batch size, and every tensor at that size, is within the limits.
kiln_status plan_check_batches(const Plan *plan);

// The file as runs of bytes, which borrow the plan's weights. A zeroed one is empty.
typedef struct PlanImage {
  LIST(Span) parts;
  size_t size;
  Arena arena;
} PlanImage;

// `fresh` takes the place of the plan's own kernels for that backend. Free the image even after a failure.
kiln_status plan_write(const Plan *plan, const SavedKernels *fresh, PlanImage *image);
void plan_image_free(PlanImage *image);

bool plan_has_magic(Span content);
const char *precision_name(kiln_precision precision);  // "fp16", or NULL when unknown

#endif
