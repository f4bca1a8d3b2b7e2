// Takes a graph that is in memory through the builder's stages, and lays out a checkpoint for it.
#include "fuzz/support/graphs.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/limits.h"
#include "export/export.h"
#include "fuzz/support/fuzzing.h"
#include "graph/bind.h"
#include "graph/bodies.h"
#include "import/import.h"
#include "passes/passes.h"

static const ModelFormat *real_format;
static Span real_content;

// Large constants and long loops show nothing that small ones do not, and would take nearly all of a run's time.
enum { FOLDING_STEPS = 300000 };

static int cancel_long_import(void *user) {
  (void)user;
  return 1;
}

static kiln_status import_from_memory(Importer *importer) {
  importer->graph->folding.steps = LIMIT_FOLDING_STEPS - FOLDING_STEPS;
  importer->content = real_content;
  return real_format->import(importer);
}

static bool can_be_frozen(const Graph *graph) { return !graph_has_free_sizes(graph) && !graph_has_cuts(graph); }

void fuzz_graph(const ModelFormat *format, Span content, const char *weights) {
  static const char path[] = "/dev/null/model";  // beside which no file can be found
  if (!format->recognises(path, content)) return;
  real_format = format;
  real_content = content;
  const kiln_callbacks callbacks = {sizeof callbacks, .cancelled = cancel_long_import};
  const kiln_build_options options = {sizeof options, .weights = weights, .callbacks = &callbacks};
  Importer importer;
  Writer file = {0};
  if (fuzz_accepted(import_model_as(&(ModelFormat){NULL, import_from_memory}, path, &options, &importer)) &&
      fuzz_accepted(passes_optimise(importer.graph, options.precision)))
    fuzz_accepted(content.size % 2 || !can_be_frozen(importer.graph) ? export_onnx(importer.graph, 13, &file, NULL)
                                                                     : export_graphdef(importer.graph, &file));
  writer_free(&file);
  import_free(&importer);
}

// ---- Checkpoints

static const char *const suffixes[] = {".index", ".data-00000-of-00001", ".data-00000-of-00002",
                                       ".data-00001-of-00002"};
static char folder[PATH_MAX / 2], prefix[PATH_MAX - 32];

static const char *checkpoint_file(size_t index) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s%s", prefix, suffixes[index]);
  return path;
}

static void remove_checkpoint(void) {
  for (size_t i = 0; i < COUNT_OF(suffixes); i++) unlink(checkpoint_file(i));
  rmdir(folder);
}

static void create_checkpoint(void) {
  const char *parent = getenv("TMPDIR");
  snprintf(folder, sizeof folder, "%s/kiln-fuzz-XXXXXX", parent ? parent : "/tmp");
  FUZZ_REQUIRE(mkdtemp(folder) && atexit(remove_checkpoint) == 0);
  snprintf(prefix, sizeof prefix, "%s/model", folder);
  for (size_t i = 2; i < COUNT_OF(suffixes); i++)
    FUZZ_REQUIRE(symlink("model.data-00000-of-00001", checkpoint_file(i)) == 0);
}

const char *fuzz_write_checkpoint(Span index, Span shard) {
  if (!*prefix) create_checkpoint();
  const Span contents[] = {index, shard};
  for (size_t i = 0; i < COUNT_OF(contents); i++) {
    unlink(checkpoint_file(i));  // some file systems flush a file that is truncated and written again
    FILE *file = fopen(checkpoint_file(i), "wbe");
    FUZZ_REQUIRE(file);
    FUZZ_REQUIRE(!contents[i].size || fwrite(contents[i].data, contents[i].size, 1, file) == 1);
    FUZZ_REQUIRE(fclose(file) == 0);
  }
  return prefix;
}
