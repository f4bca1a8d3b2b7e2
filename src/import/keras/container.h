// The files that Keras models come in: .h5, .keras (zipped or not), and JSON or YAML beside a file of weights.
#ifndef KILN_IMPORT_KERAS_CONTAINER_H
#define KILN_IMPORT_KERAS_CONTAINER_H

#include "formats/hdf5.h"
#include "formats/json.h"

// Either the architecture or the weights may be missing.
typedef struct Container {
  const char *kind;  // for people
  Json *architecture;
  Hdf5File *weights;
  const char *version, *backend;  // of the Keras that saved it, where the file says
  Json *metadata;
  Json *settings;  // Keras's global ones, which the Python package adds to the archive of a live model
} Container;

bool keras_recognises(const char *path, Span content);
bool keras_is_archive(const char *path);  // of a zip archive
// End with container_close, also after a failure.
kiln_status container_open(const char *path, Container *container);
void container_close(Container *container);
// Appends an entry of a .keras file, zipped or not.
kiln_status container_read_asset(const char *path, const char *name, Writer *content);

#endif
