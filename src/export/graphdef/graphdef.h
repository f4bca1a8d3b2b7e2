// The GraphDef writer. It keeps to the ops and attributes that TensorFlow 1.14 runs on a CPU.
#ifndef KILN_EXPORT_GRAPHDEF_GRAPHDEF_H
#define KILN_EXPORT_GRAPHDEF_GRAPHDEF_H

#include "export/emitter.h"
#include "formats/tensorflow_writer.h"

typedef struct Typed {
  Entry *entry;
  kiln_type type;
} Typed;

typedef struct Frozen {
  Emitter emitter;
  const Graph *graph;
  Typed *values;  // for each node
  Entry *batch;   // N as one int32, once it is needed
} Frozen;

// ---- values.c. The attribute setters return the entry.

int64_t frozen_type_number(kiln_type type);
Entry *frozen_type(Entry *entry, const char *name, kiln_type type);
Entry *frozen_integer(Entry *entry, const char *name, int64_t value);
Entry *frozen_flag(Entry *entry, const char *name, bool value);
Entry *frozen_text(Entry *entry, const char *name, const char *value);
// An op whose attribute T is the type.
#define FROZEN(frozen, op, type, ...) frozen_type(EMIT(&(frozen)->emitter, (op), __VA_ARGS__), "T", (type))

Entry *frozen_value(Frozen *frozen, const Node *node, kiln_type type);
Entry *frozen_integers(Frozen *frozen, const int64_t *values, int count);
Entry *frozen_sizes(Frozen *frozen, Shape shape);  // computed from the batch if need be
Entry *frozen_reshape(Frozen *frozen, Entry *x, kiln_type type, Shape shape);
// The node's value with that shape, for the ops that do not broadcast.
Entry *frozen_spread(Frozen *frozen, const Node *node, kiln_type type, Shape shape);

// ---- The ops. Each writer gives the node's value; `type` is its working type.

typedef Typed FrozenWriter(Frozen *frozen, const Node *node, kiln_type type);
FrozenWriter frozen_map, frozen_cast;  // maps.c
FrozenWriter frozen_reshaped, frozen_broadcast, frozen_transpose, frozen_slice, frozen_pad, frozen_concat,
    frozen_gather;  // movement.c
FrozenWriter frozen_reduce, frozen_scan, frozen_top_k, frozen_softmax, frozen_conv, frozen_matmul, frozen_pool,
    frozen_resize;  // arithmetic.c

// What can be written as it is.
bool frozen_has_map(const Node *node);
bool frozen_has_conv(const Node *node);
bool frozen_has_pool(const Node *node);

#endif
