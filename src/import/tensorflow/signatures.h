// A MetaGraph's signature: its inputs and outputs under the names that callers know.
#ifndef KILN_IMPORT_TENSORFLOW_SIGNATURES_H
#define KILN_IMPORT_TENSORFLOW_SIGNATURES_H

#include "import/tensorflow/evaluator.h"
#include "import/tensorflow/model.h"

typedef struct TfPort {
  TfFeed feed;   // its name is the signature's key
  TfEdge edge;   // has no node for a sparse or composite tensor
  int position;  // among the arguments or results of the function behind the signature
} TfPort;

// In the order of the function behind the signature, and by key where there is none.
typedef struct TfPorts {
  TfPort *items;
  TfPort **by_key;
  size_t count;
} TfPorts;

typedef struct TfSignature {
  TfPorts inputs, outputs;
} TfSignature;

// The one that the user named, or the usual one. It is empty if the model has none.
kiln_status tf_read_signature(TfEvaluator *evaluator, const TfModel *model, TfSignature *signature);
const TfPort *tf_find_port(const TfPorts *ports, const char *key);

// Finds a tensor by the name that the user gave: a key of `ports`, a tensor of the graph, or one inside a function
// that the signature calls.
kiln_status tf_find_named(TfEvaluator *evaluator, const TfSignature *signature, const TfPorts *ports, const char *name,
                          TfPlace *place);

#endif
