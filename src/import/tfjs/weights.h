// The weights of a TensorFlow.js model. Its manifest lists groups of them, and each group's bytes are cut into shards.
#ifndef KILN_IMPORT_TFJS_WEIGHTS_H
#define KILN_IMPORT_TFJS_WEIGHTS_H

#include "base/hash.h"
#include "formats/hdf5.h"
#include "formats/json.h"

typedef struct TfjsWeights {
  LIST(Hdf5Object) arrays;  // as the Keras importer takes them. Quantised ones have been made float32 or int32 again
  Table others;             // the names of those that hold strings or complex numbers
  Arena arena;
} TfjsWeights;

// `path` is that of the JSON file. The names are borrowed from the manifest. Free the weights even after a failure.
kiln_status tfjs_read_weights(const char *path, const Json *manifest, TfjsWeights *weights);
void tfjs_weights_free(TfjsWeights *weights);

#endif
