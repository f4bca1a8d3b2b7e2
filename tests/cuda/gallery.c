// Compiles kernels of every kind for one target with the real NVRTC, and no GPU.
//
//     cuda_gallery TARGET EXAMPLES FOLDER
//
// It takes that many examples of each kind from seeded graphs, writes their code to FOLDER/KEY.code, and prints a line
// for each with the key, the threads and the tactic.
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/compile/compiler.h"
#include "backends/cuda/compile/helper_kernels.h"
#include "backends/cuda/compile/named_targets.h"
#include "backends/cuda/compile/select.h"
#include "base/file.h"
#include "base/parallel.h"
#include "graph/unknowns.h"
#include "ops/suppression.h"
#include "support/free_graph.h"
#include "support/layer_graph.h"
#include "support/lone_op_graphs.h"
#include "support/op_graph.h"

enum { LAYER_SEEDS = 60 };

typedef struct Gallery {
  Compiler compiler;
  const char *folder;
  long examples;
  Table counts;  // by kind
  Arena arena;
  KernelList kernels;
} Gallery;

// The words of its tactic without their numbers, which check it is, and the narrowest type that a tuned kernel reads.
static void kind_of(const Kernel *kernel, Writer *kind) {
  for (const char *letter = kernel->tactic; *letter; letter++)
    if (*letter < '0' || *letter > '9') write_bytes(kind, letter, 1);
  const char *source = writer_text(&kernel->source);
  if (strstr(source, "check_peaks(")) write_string(kind, " peak");
  if (kernel->network->has_free_sizes) write_string(kind, " free");
  if (strncmp(kernel->tactic, "general", 7) != 0)
    write_string(kind, strstr(source, "const signed char *p") ? " int8"
                       : strstr(source, "const half *p")      ? " half"
                                                              : "");
}

// Takes the kernel over if its kind lacks examples.
static kiln_status offer(Gallery *gallery, Kernel *kernel) {
  Writer kind = {0};
  kind_of(kernel, &kind);
  long *count = table_get(&gallery->counts, writer_text(&kind));
  if (!count) count = ARENA_NEW(&gallery->arena, long, 1);
  const kiln_status status = count ? table_set(&gallery->counts, writer_text(&kind), count) : error_status();
  writer_free(&kind);
  if (status != KILN_OK || (*count)++ >= gallery->examples) return status;
  TRY(LIST_PUSH(&gallery->kernels, *kernel));
  *kernel = (Kernel){0};
  return KILN_OK;
}

// Frees the graph.
static kiln_status offer_graph(Gallery *gallery, Graph *graph, uint64_t seed) {
  char text[24];
  snprintf(text, sizeof text, "%" PRIu64, seed);
  setenv("KILN_CUDA_SHUFFLE", text, true);
  const SymbolValues typical = {{0, 12, 9}};
  Network network = {0};
  KernelList kernels = {0};
  kiln_status status = graph ? network_create(&gallery->compiler.target, graph, 1 + (int32_t)(seed % 3),
                                              graph_is_bound(graph) ? NULL : &typical, &network)
                             : error_status();
  if (status == KILN_OK) status = select_kernels(&(SelectRequest){&network, gallery->compiler.store}, &kernels);
  for (size_t i = 0; i < kernels.count && status == KILN_OK; i++) status = offer(gallery, &kernels.items[i]);
  kernel_list_free(&kernels);
  network_free(&network);
  graph_free(graph);
  return status;
}

// Hard suppression of boxes whose inputs have limits: a range for the boxes, and a least peak for the scores.
static Graph *detector_graph(void) {
  Graph *graph = graph_create();
  if (!graph) return NULL;
  const Shape boxes = BATCHED_SHAPE(1, 1, 300, 4), scores = BATCHED_SHAPE(1, 3, 300);
  const Suppression suppression = {graph_add_input(graph, "boxes", KILN_FLOAT32, &boxes),
                                   graph_add_input(graph, "scores", KILN_FLOAT32, &scores),
                                   op_scalar(graph, KILN_INT32, 10), op_real(graph, 0.5), op_real(graph, 0.25)};
  Selected selected;
  if (op_suppress(graph, &suppression, &selected) != KILN_OK ||
      graph_add_output(graph, "kept", selected.boxes) != KILN_OK || graph_tidy(graph) != KILN_OK) {
    graph_free(graph);
    return NULL;
  }
  suppression.boxes->as.input = (InputAttributes){.low = -1, .high = 1};
  suppression.scores->as.input = (InputAttributes){.least_peak = 0x1p-10f};
  return graph;
}

static kiln_status collect(Gallery *gallery) {
  for (int i = 0; i < 4; i++) TRY(LIST_PUSH(&gallery->kernels, (Kernel){"trial", .threads = 256}));
  Kernel *fixed = gallery->kernels.items;
  TRY(transfer_kernel_make(&gallery->compiler.target, &fixed[0]));
  TRY(frame_kernel_make(&gallery->compiler.target, &fixed[1]));
  TRY(convert_kernel_make(&gallery->compiler.target, &fixed[2]));
  kernel_scratch(&fixed[3], 0);
  emit(&fixed[3], "#include \"trial.cuh\"\nKERNEL(256, 1) { run_trial_job(*(TrialJob *)a.p0, (float *)a.p0); }\n");
  TRY(kernel_finish(&fixed[3]));
  for (uint64_t seed = 1; seed <= 2 * TYPED_GRAPH_OPS; seed++)
    TRY(offer_graph(gallery, typed_graph(seed, 1 << 12), seed));
  for (uint64_t seed = 1; seed <= 4 * OP_GRAPH_OPS; seed++) TRY(offer_graph(gallery, op_graph(seed, 1 << 12), seed));
  static const kiln_precision precisions[] = {KILN_PRECISION_FP32, KILN_PRECISION_FP16, KILN_PRECISION_FP16,
                                              KILN_PRECISION_INT8};
  for (uint64_t seed = 1; seed <= LAYER_SEEDS; seed++)
    TRY(offer_graph(gallery, layer_graph(seed, precisions[seed % COUNT_OF(precisions)], 12), seed));
  for (uint64_t seed = 1; seed <= LAYER_SEEDS; seed++) {
    const kiln_type type = seed / LONE_OPS % 4 ? KILN_FLOAT16 : KILN_FLOAT32;
    TRY(offer_graph(gallery, lone_op_graph(seed % LONE_OPS, seed, type, seed % 2 ? 256 : 100, false), seed));
  }
  static const LayerForm forms[] = {FORM_CONVOLUTION, FORM_DENSE, FORM_BY_CHANNEL};
  for (uint64_t seed = 1; seed <= LAYER_SEEDS; seed++)
    TRY(offer_graph(gallery, layer_graph(seed, precisions[seed % COUNT_OF(precisions)], 0), seed));
  for (uint64_t seed = 1; seed <= 2 * FREE_GRAPH_STEPS; seed++)
    TRY(offer_graph(gallery, free_graph(seed, seed % 2), seed));
  for (uint64_t seed = 1; seed <= LAYER_SEEDS; seed++)
    TRY(offer_graph(gallery, single_layer_graph(seed, forms[seed % 3], KILN_INT8, seed % 3 == 1 ? 6 : 200), seed));
  return offer_graph(gallery, detector_graph(), 1);
}

static kiln_status compile_one(void *user, size_t index) {
  const Gallery *gallery = user;
  const Kernel *kernel = &gallery->kernels.items[index];
  const uint64_t key = code_key(&gallery->compiler, kernel);
  char path[PATH_MAX];
  Module module;
  snprintf(path, sizeof path, "%s/%016" PRIx64 ".code", gallery->folder, key);
  TRY(compile_kernel(&gallery->compiler, kernel, &module));
  printf("%016" PRIx64 " %d %s\n", key, kernel->threads, kernel->tactic);
  return file_replace_unsynced(path, &module.code, 1);
}

// On a GPU of few multiprocessors, small graphs get the kernels that large ones would.
static kiln_status run(Gallery *gallery, const char *name) {
  Target target;
  TRY(target_from_name(name, &target));
  if (target.multiprocessors > 8) target.multiprocessors = 8;
  TRY(compiler_open(&target, &gallery->compiler));
  TRY(collect(gallery));
  return run_in_parallel(&(ParallelWork){compile_one, gallery, gallery->kernels.count, NULL, "compiling"});
}

int main(int count, char **words) {
  if (count != 4) {
    fprintf(stderr, "usage: cuda_gallery TARGET EXAMPLES FOLDER\n");
    return 2;
  }
  setenv("KILN_CACHE", "off", true);
  Gallery gallery = {.examples = strtol(words[2], NULL, 10), .folder = words[3]};
  const kiln_status status = run(&gallery, words[1]);
  if (status != KILN_OK) fprintf(stderr, "%s\n", kiln_error_message());
  kernel_list_free(&gallery.kernels);
  table_free(&gallery.counts);
  arena_free(&gallery.arena);
  compiler_close(&gallery.compiler);
  return status != KILN_OK;
}
