// The ONNX writer. ONNX's windows want channels first, so each tensor is kept in whichever order of axes its op gave
// it, later ops follow that order where they can, and a Transpose appears only where one cannot.
#ifndef KILN_EXPORT_ONNX_ONNX_H
#define KILN_EXPORT_ONNX_ONNX_H

#include "export/emitter.h"
#include "formats/onnx_schema.h"

// Axis i in the file is the node's axis axes[i].
typedef struct Layout {
  int32_t axes[MAX_RANK];
} Layout;

// A node's value in one layout and type.
typedef struct Form {
  Entry *entry;
  Layout layout;
  kiln_type type;
  bool rounded;  // an int8 node's, after its quantise/dequantise pair
  struct Form *next;
} Form;

// The scale of an INT8 tensor, for the calibration cache.
typedef struct ScaledEntry {
  const Entry *entry;
  float scale;
} ScaledEntry;

typedef struct OnnxPort {
  Entry *entry;
  kiln_type type;
  bool is_scalar;
} OnnxPort;

typedef struct OnnxSubgraph {
  const char *attribute;
  OnnxPort *inputs, *outputs;
  int input_count, output_count;
} OnnxSubgraph;

// An If or a Loop. Its entry's inputs are the op's own, then what the subgraphs capture, and then their ports.
typedef struct OnnxFlow {
  OnnxSubgraph subgraphs[2];
  int own_inputs, outer_inputs;  // where the first two of those parts end
  Entry **results;
  int result_count;
} OnnxFlow;

typedef struct Onnx {
  Emitter emitter;
  const Graph *graph;
  int opset;
  bool writes_pairs;  // or else it notes the scales
  Form *forms;        // for each node, as it was computed, followed by those that were made from that
  Table sizes;        // the entry of each size expression that has been needed, by its handle
  LIST(ScaledEntry) scales;
  Entry ***results;  // for each loop or branch, by its index, the entry of each of its results
} Onnx;

// ---- forms.c

Layout layout_plain(void);
Layout layout_channels_first(int rank);  // the last axis moves to the second place
bool layout_equal(Layout a, Layout b, int rank);
int layout_place(Layout layout, int axis);
Shape layout_shape(Layout layout, const Shape *shape);
// Whether the two have the elements in the same order, as they do when they differ only in axes of size 1.
bool layouts_agree(Layout a, Layout b, const Shape *shape);

static inline Layout onnx_layout(const Onnx *onnx, const Node *node) { return onnx->forms[node->index].layout; }
// The layout that costs least for an op that can work in any.
Layout onnx_common_layout(const Onnx *onnx, const Node *node);
Entry *onnx_value(Onnx *onnx, const Node *node, Layout layout, kiln_type type);
Entry *onnx_cast(Onnx *onnx, Entry *x, kiln_type from, kiln_type to);
Entry *onnx_reshape(Onnx *onnx, Entry *x, Shape shape);
Entry *onnx_slice(Onnx *onnx, Entry *x, int64_t axis, int64_t start, int64_t end);

// ---- sizes.c. Vectors of int64, which are computed from the inputs' shapes unless every element is fixed.

Entry *onnx_size_list(Onnx *onnx, const Size *sizes, int count);
Entry *onnx_sizes(Onnx *onnx, Shape shape);
// The values of OP_SIZES and OP_IOTA.
Form onnx_size_tensor(Onnx *onnx, const Node *node);
Form onnx_iota(Onnx *onnx, const Node *node);
Entry *onnx_range(Onnx *onnx, Shape shape);  // 0, 1, 2... along the one axis of the shape

// ---- file.c. The attribute setters return the entry.

Entry *onnx_integer(Entry *entry, const char *name, int64_t value);
Entry *onnx_real(Entry *entry, const char *name, double value);
Entry *onnx_text(Entry *entry, const char *name, const char *value);
Entry *onnx_integers(Entry *entry, const char *name, const int64_t *values, int count);
Entry *onnx_reals(Entry *entry, const char *name, const float *values, int count);
Entry *onnx_texts(Entry *entry, const char *name, const char *const *values, int count);
kiln_status onnx_write_file(const Onnx *onnx, const char *description, Writer *file);

// ---- The ops. Each writer gives the node's value; `type` is its working type.

typedef Form OnnxWriter(Onnx *onnx, const Node *node, kiln_type type);
OnnxWriter onnx_map, onnx_convert;  // maps.c
OnnxWriter onnx_reshaped, onnx_broadcast, onnx_transpose, onnx_sliced, onnx_pad, onnx_concat,
    onnx_gather;                                              // movement.c
OnnxWriter onnx_reduce, onnx_scan, onnx_top_k, onnx_softmax;  // axes.c
OnnxWriter onnx_conv, onnx_matmul, onnx_pool, onnx_resize;    // windows.c
OnnxWriter onnx_compact, onnx_suppress;                       // selection.c
OnnxWriter onnx_bind_count;                                   // sizes.c
OnnxWriter onnx_recurrent;                                    // recurrent.c

Entry *onnx_sum(Onnx *onnx, Entry *x, const int64_t *axes, int count);  // it keeps the axes (axes.c)

OnnxWriter onnx_control_flow;  // control_flow.c

// What can be written as it is.
bool onnx_has_map(const Node *node, int opset);
bool onnx_has_pool(const Node *node);
bool onnx_has_resize(SizeTable *sizes, const Node *node);
bool onnx_has_recurrence(const Node *node);

#endif
