// A file's list of ops while it is being made. Ops are added freely, and only those that an output needs are written.
//
// An emitter remembers its first failure and then hands out a blank entry, so one check at the end is enough.
#ifndef KILN_EXPORT_EMITTER_H
#define KILN_EXPORT_EMITTER_H

#include "base/hash.h"
#include "export/nodes.h"

enum { MOST_RESULTS = 3 };

// An op, which stands for its first result too.
typedef struct Entry {
  const char *op;  // NULL for a constant, and for a later result of inputs[0]
  const char *name;
  struct Entry **inputs;  // an optional one is NULL
  int input_count;
  struct Entry *results[MOST_RESULTS];  // from the second on, as far as they are asked for
  Writer attributes;
  // Of ONNX's If and Loop. The inputs after the op's own are there so that what its subgraphs read is kept.
  const struct OnnxFlow *flow;

  kiln_type type;  // these three are a constant's
  Shape shape;
  Span data;

  const char *layer;  // from which it is named, unless it is a port
  bool needed, is_output;
  const void *wanted_by;  // these two serve while ONNX's subgraphs are written
  bool is_in_scope;
} Entry;

// A zeroed one is empty.
typedef struct Emitter {
  LIST(Entry *) entries;
  const char *layer;  // of new entries
  kiln_status status;
  Entry blank;
  Table names;
  Arena arena;
} Emitter;

Entry *emit_op(Emitter *emitter, const char *op, Entry *const *inputs, int count);
#define EMIT(emitter, op, ...) \
  emit_op((emitter), (op), (Entry *[]){__VA_ARGS__}, (int)(sizeof((Entry *[]){__VA_ARGS__}) / sizeof(Entry *)))
Entry *emitter_result(Emitter *emitter, Entry *entry, int index);
// Notes the error that was just recorded.
Entry *emitter_fail(Emitter *emitter);
void *emitter_array(Emitter *emitter, size_t count, size_t size);  // NULL is noted too

// Converts `values`, which are of the type `from`.
Entry *emit_constant(Emitter *emitter, kiln_type type, Shape shape, kiln_type from, const void *values);
Entry *emit_scalar(Emitter *emitter, kiln_type type, double value);
Entry *emit_vector(Emitter *emitter, kiln_type type, const int64_t *values, int count);
// A constant node's values, with axis i of the entry being its axis order[i].
Entry *emit_node_constant(Emitter *emitter, const Node *constant, kiln_type type, const int32_t *order);

// Gives the port that name, or one like it if it is taken, and returns it.
const char *emitter_claim_port(Emitter *emitter, Graph *graph, Port *port, const char *name);
// Whether an output is just the input whose name it has, and so needs no entry.
bool emitter_is_input_of_same_name(const Entry *value, const Port *output);
// Names the entry, or an Identity of it if it is named or is not an op, and marks it as needed.
Entry *emit_output(Emitter *emitter, Entry *entry, const char *name);
// Marks what the outputs need, and names it.
kiln_status emitter_finish(Emitter *emitter);
const char *emitter_plain_name(Emitter *emitter, const char *name);  // in characters that TensorFlow takes
void emitter_free(Emitter *emitter);

#endif
