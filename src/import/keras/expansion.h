// How large a model is once every call of a layer is written out. A small file can describe a vast one, through models
// that call each other, and the work of an import is in proportion to this.
#ifndef KILN_IMPORT_KERAS_EXPANSION_H
#define KILN_IMPORT_KERAS_EXPANSION_H

#include "base/error.h"
#include "base/limits.h"

typedef struct Expansion {
  size_t layers, bulk;  // the second as json_bulk counts
} Expansion;

static inline kiln_status expand_by(Expansion *expansion, size_t layers, size_t bulk) {
  if ((expansion->layers += layers) > LIMIT_KERAS_LAYERS)
    return fail(KILN_ERROR_LIMIT, "the model is over the limit of %d layers, counting every call", LIMIT_KERAS_LAYERS);
  if ((expansion->bulk += bulk) > LIMIT_KERAS_VALUES)
    return fail(KILN_ERROR_LIMIT, "the architecture is over the limit of %d values, counting every call",
                LIMIT_KERAS_VALUES);
  return KILN_OK;
}

#endif
