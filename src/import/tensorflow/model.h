// A TensorFlow model, whichever files it came from, and its import.
#ifndef KILN_IMPORT_TENSORFLOW_MODEL_H
#define KILN_IMPORT_TENSORFLOW_MODEL_H

#include "formats/protobuf.h"
#include "import/importer.h"
#include "import/tensorflow/graph_def.h"

typedef struct TfModel {
  Span graph;                  // a GraphDef that has passed proto_check
  Span meta_graph;             // the MetaGraphDef around it, if there is one
  const char *checkpoint;      // a bundle's prefix, or NULL
  const char *const *outputs;  // the names of its outputs, if the file lists them; ends with NULL
  bool is_saved_model;
  const char *const
      *keras_outputs;  // the keys of a Keras 2 model's outputs in its own order, ending with NULL; or NULL

  Span content;  // the memory behind the messages
  Writer converted, extended_graph, extended_meta_graph;
} TfModel;

// ---- files.c

bool tf_recognises(const char *path, Span content);
// Finds and reads the files, and sets `importer->format`. End with tf_model_close, even after a failure.
kiln_status tf_model_open(Importer *importer, TfModel *model);
void tf_model_close(TfModel *model);

// ---- keras_metadata.c

// Sets `keras_outputs`, if Keras 2 wrote the SavedModel whose graph is at that path.
kiln_status tf_read_keras_outputs(Importer *importer, const char *graph_path, TfModel *model);
// The names of the functions that Keras 2 traced from the model's call.
Reader tf_keras_traces(Span meta_graph);
bool tf_next_keras_trace(Reader *traces, Span *function);
// The keys that the first `count` results of one of those would have, ending with NULL; or NULL on failure.
const char **tf_keras_outputs_of_trace(Arena *arena, const TfBody *trace, size_t count);

// ---- callable.c

#define TF_ADDED_CALL "__call__/StatefulPartitionedCall"  // the node that stands for it, with no wrapper round it

// Gives a SavedModel that has no signature one for its `__call__`, if it has that.
kiln_status tf_add_call_signature(Importer *importer, TfModel *model);
// TensorFlow lists a SavedModel's initialiser among its signatures.
static inline bool tf_is_internal_signature(Span key) {
  return span_starts_with(key, "__saved_model_", sizeof "__saved_model_" - 1);
}

// ---- checkpoints.c

// Whether the path is, or holds, a part of a checkpoint other than its graph.
bool tf_is_checkpoint_path(const char *path);
// The prefix that a path stands for: itself, one of the checkpoint's files, or their folder. It need not exist.
const char *tf_checkpoint_prefix(Importer *importer, const char *path);
// Leaves `*prefix` as NULL if there is no such checkpoint, and fails for one in the V1 format.
kiln_status tf_check_checkpoint(Importer *importer, const char **prefix);
// The graph that was saved with a checkpoint.
const char *tf_checkpoint_graph(Importer *importer, const char *prefix);
const char *tf_folder_of(Arena *arena, const char *path);

// ---- tensorflow.c

// Evaluates the model between the inputs and outputs that the user named, or else the model's own.
kiln_status tf_import_model(Importer *importer, const TfModel *model);

#endif
