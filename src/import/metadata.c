// Keeps a model's own labels.
#include "import/metadata.h"

#include "base/callbacks.h"
#include "import/importer.h"

kiln_status model_metadata_add_labels(ModelMetadata *metadata, const char *output, Labels labels) {
  const OwnLabels own = {arena_string(&metadata->arena, output), labels, metadata->labels};
  OwnLabels *kept = own.output ? arena_copy(&metadata->arena, &own, sizeof own) : NULL;
  if (kept) metadata->labels = kept;
  return kept ? KILN_OK : error_status();
}

void model_metadata_free(ModelMetadata *metadata) {
  arena_free(&metadata->arena);
  *metadata = (ModelMetadata){0};
}

bool import_has_one_own_output(const Importer *importer) {
  const char *const *cut = importer->options->outputs;
  return importer->graph->outputs.count == 1 + (size_t)importer->graph->state_count && !(cut && *cut);
}

kiln_status import_excuse_labels(const Importer *importer, const char *file, kiln_status status) {
  if (status == KILN_OK || status == KILN_ERROR_MEMORY) return status;
  report(importer->options->callbacks, KILN_LOG_WARNING, "the model's own labels, in %.200s, cannot be read: %s", file,
         kiln_error_message());
  return KILN_OK;
}
