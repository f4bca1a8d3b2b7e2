// TensorFlow's hashing of integers, which follows the conventions of ops.h.
#ifndef KILN_OPS_FINGERPRINT_H
#define KILN_OPS_FINGERPRINT_H

#include "ops/ops.h"

// FarmHash's Fingerprint64 of each integer's decimal text, modulo `buckets`; as int64.
Node *op_hash_bucket(Graph *graph, Node *x, int64_t buckets);

#endif
