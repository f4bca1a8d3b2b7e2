// The order of the passes.
#include "passes/passes.h"

#include <stdlib.h>

#include "base/file.h"

typedef struct Pass {
  const char *name;
  kiln_status (*run)(Optimiser *optimiser);
} Pass;

// Idioms are found before folding takes them apart, and chains are merged before a kernel is scaled by each link.
static const Pass repeated_passes[] = {
    {"merge-duplicates", pass_merge_duplicates},
    {"simplify", pass_simplify},
    {"remove-needless-counts", pass_remove_needless_counts},
    {"find-activations", pass_find_activations},
    {"find-layer-norms", pass_find_layer_norms},
    {"sink-views", pass_sink_views},
    {"find-group-norms", pass_find_group_norms},
    {"merge-affine-chains", pass_merge_affine_chains},
    {"fold-into-products", pass_fold_into_products},
    {"fold-padding", pass_fold_padding},
    {"hoist-subsampling", pass_hoist_subsampling},
};
static const Pass first_pass = {"decompose-quantization", pass_decompose_quantization};
static const Pass last_pass = {"separate-outputs", pass_separate_outputs};
// The views around a new attention op cancel against the model's own.
static const Pass attention_passes[] = {
    {"find-attention", pass_find_attention},         {"sink-views", pass_sink_views},
    {"fold-into-products", pass_fold_into_products}, {"merge-duplicates", pass_merge_duplicates},
    {"separate-outputs", pass_separate_outputs},
};
static const Pass means_pass = {"split-means", pass_split_means};

// Real models settle in three or four rounds. The limit keeps the time in proportion for any other.
enum { MOST_ROUNDS = 12 };

kiln_status passes_dump(const Graph *graph, int number, const char *name) {
  const char *folder = getenv("KILN_DUMP_GRAPHS");
  if (!folder || !*folder) return KILN_OK;
  Writer path = {0}, text = {0};
  write_format(&path, "%s/%03d-%s.txt", folder, number, name);
  graph_print(graph, &text);
  const Span content = writer_span(&text);
  kiln_status status = path.failed || text.failed ? fail_memory() : folder_create(folder);
  if (status == KILN_OK) status = file_replace_unsynced(writer_text(&path), &content, 1);
  writer_free(&path);
  writer_free(&text);
  return status == KILN_OK ? KILN_OK : error_context("KILN_DUMP_GRAPHS=%s", folder);
}

static kiln_status run_pass(const Pass *pass, Optimiser *optimiser, int *changes) {
  optimiser->changed = false;
  if (pass->run(optimiser) != KILN_OK) return error_context("pass %s", pass->name);
  if (!optimiser->changed) return KILN_OK;
  TRY(passes_dump(optimiser->graph, ++*changes, pass->name));
  if (graph_verify(optimiser->graph) == KILN_OK) return KILN_OK;
  if (error_status() == KILN_ERROR_MEMORY) return KILN_ERROR_MEMORY;
  return fail(KILN_ERROR_INTERNAL, "pass %s broke the graph: %s", pass->name, kiln_error_message());
}

kiln_status passes_optimise(Graph *graph, kiln_precision precision) {
  Optimiser optimiser = {graph, precision};
  TRY(passes_dump(graph, 0, "import"));
  int changes = 0;
  TRY(run_pass(&first_pass, &optimiser, &changes));
  optimiser.is_optional = true;
  for (int round = 0, before = -1; round < MOST_ROUNDS && changes != before; round++) {
    before = changes;
    for (size_t i = 0; i < COUNT_OF(repeated_passes); i++) TRY(run_pass(&repeated_passes[i], &optimiser, &changes));
  }
  return run_pass(&last_pass, &optimiser, &changes);
}

kiln_status passes_decompose_quantization(Graph *graph) {
  return run_pass(&first_pass, &(Optimiser){graph, KILN_PRECISION_FP32}, &(int){PASSES_LAST_DUMP});
}

kiln_status passes_prepare_for_engine(Graph *graph, kiln_precision precision) {
  int changes = MOST_ROUNDS * COUNT_OF(repeated_passes) + 2;  // so that its dump comes after the others
  Optimiser optimiser = {graph, precision, .is_optional = true};
  TRY(run_pass(&attention_passes[0], &optimiser, &changes));
  const bool found = optimiser.changed;
  for (size_t i = 1; found && i < COUNT_OF(attention_passes); i++)
    TRY(run_pass(&attention_passes[i], &optimiser, &changes));
  return run_pass(&means_pass, &optimiser, &changes);
}
