// The subgraph of a TFLite model that is run, and the tensors at which it is fed and read.
#ifndef KILN_IMPORT_TFLITE_PORTS_H
#define KILN_IMPORT_TFLITE_PORTS_H

#include "import/tflite/model.h"

typedef struct LitePorts {
  LiteTensors tensors;
  const char **names;
} LitePorts;

typedef struct LiteInterface {
  LiteSubgraph *subgraph;
  LitePorts own_inputs, own_outputs;  // under the names of their tensors, or with --signature under that one's
  LitePorts inputs, pinned;           // the tensors that --inputs and --set name
  LitePorts outputs;                  // those that --outputs names, or else its own
  bool is_cut;
} LiteInterface;

// Everything lives as long as the model.
kiln_status lite_choose_interface(const Importer *importer, LiteModel *model, LiteInterface *interface);

#endif
