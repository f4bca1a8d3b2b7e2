// Keeps a model's own labels.
#include "import/metadata.h"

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
