// TensorFlow's tensor bundle, which holds a checkpoint's variables: PREFIX.index and PREFIX.data-00000-of-0000N.
#ifndef KILN_FORMATS_BUNDLE_H
#define KILN_FORMATS_BUNDLE_H

#include "base/bytes.h"
#include "graph/shape.h"

typedef struct Bundle Bundle;

typedef struct BundleTensor {
  int64_t dtype;  // TensorFlow's DataType
  Shape shape;
  Span data;  // valid until the next tensor is read
} BundleTensor;

// True for an index, and also for a checkpoint in the old V1 format, which is the same kind of table.
bool bundle_is_table(Span content);
// Tells the two apart. False for a damaged table.
bool bundle_is_version_1(Span content);

kiln_status bundle_open(const char *prefix, Bundle **bundle);
void bundle_close(Bundle *bundle);  // accepts NULL
bool bundle_has(const Bundle *bundle, const char *key);
// Verifies the tensor's checksum, and joins its parts if it was partitioned. Of strings it reads only a scalar.
kiln_status bundle_read(Bundle *bundle, const char *key, BundleTensor *tensor);

#endif
