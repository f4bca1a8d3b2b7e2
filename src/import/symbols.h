// The symbols that stand for the free sizes of a model's inputs.
#ifndef KILN_IMPORT_SYMBOLS_H
#define KILN_IMPORT_SYMBOLS_H

#include "import/importer.h"

// Reads a value of --shape, whose letters become symbols of the graph. A "?" is left as SIZE_UNKNOWN.
kiln_status import_read_shape(Importer *importer, const DeclaredShape *declared, const char *value, Shape *shape);
// Whether it is ?x?x3, if its first axis is free and no batch.
bool may_be_lone_image(const Shape *shape);
// Gives each SIZE_UNKNOWN the symbol that the file names, or else one that nothing else has: H and W in an image, L in
// a sequence, and then H2, W2 and L2.
kiln_status import_name_free_sizes(Importer *importer, const DeclaredShape *declared, Shape *shape);
// Adds the inputs that have free sizes to the recorded error, as the flags in which to fix them.
kiln_status import_suggest_shapes(const Importer *importer);

#endif
