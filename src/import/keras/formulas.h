// Applies the user's --layer NAME=FORMULA choices to a described model.
#ifndef KILN_IMPORT_KERAS_FORMULAS_H
#define KILN_IMPORT_KERAS_FORMULAS_H

#include "import/keras/model.h"

// NAME is a layer's, MODEL/LAYER, or a class. `choices` may be NULL. Call it once the layers have their weights.
kiln_status keras_apply_formulas(KerasLayer *model, const char *const *choices);

#endif
