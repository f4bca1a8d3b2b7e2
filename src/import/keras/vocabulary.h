// The vocabulary of an IntegerLookup, wherever the file keeps it.
#ifndef KILN_IMPORT_KERAS_VOCABULARY_H
#define KILN_IMPORT_KERAS_VOCABULARY_H

#include "import/keras/layer.h"

typedef struct Vocabulary {
  Node *tokens;                    // an int64 constant, without the special tokens
  int64_t first_oov, first_token;  // the indices of the first out-of-vocabulary bucket and of the first token
  bool has_mask;
  int64_t mask_token, oov_token;
} Vocabulary;

kiln_status keras_read_vocabulary(LayerCall *call, Vocabulary *vocabulary);

#endif
