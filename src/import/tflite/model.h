// A TFLite file: its subgraphs, with every index in them checked, and the tensors that they describe.
#ifndef KILN_IMPORT_TFLITE_MODEL_H
#define KILN_IMPORT_TFLITE_MODEL_H

#include "formats/flatbuffer.h"
#include "import/importer.h"
#include "ops/quantized.h"

// The schema's numbers for the types that need a word of their own.
enum { LITE_STRING = 5, LITE_COMPLEX64 = 8, LITE_RESOURCE = 13, LITE_VARIANT = 14, LITE_INT4 = 17, LITE_BFLOAT16 = 18 };

typedef struct LiteTensor {
  FlatTable table;
  const char *name;  // never empty, and no other in its subgraph has it
  int type;
  bool is_variable;  // an op updates it in place, and it lasts from run to run
  const struct LiteOperator *producer;
  Node *value;  // of a constant once it has been read, and of a variable as it now is
  Node *state;  // of a variable: its value when the run started
} LiteTensor;

// An input that an op goes without is NULL.
typedef struct LiteTensors {
  LiteTensor **items;
  int count;
} LiteTensors;

typedef struct LiteOperator {
  const char *kind;          // "CONV_2D", or the name of a custom op
  const struct LiteOp *row;  // NULL when Kiln does not have it
  LiteTensors inputs, outputs;
  int version;
  FlatTable options;
  Span custom_options;
  const char *layer;  // its name in the graph, from its first run on
  bool is_listed;     // among the importer's layers, however often a loop runs it
} LiteOperator;

// Its operators are in an order in which they can run.
typedef struct LiteSubgraph {
  LiteTensor *tensors;
  LiteOperator *operators;
  int tensor_count, operator_count;
  LiteTensors inputs, outputs;
  Table by_name;
  bool has_run_once;  // it sets the variables up, and has done so
} LiteSubgraph;

typedef struct LiteModel {
  FlatFile file;
  FlatTable root;
  LiteSubgraph *subgraphs;
  int subgraph_count;
  double bytes_left;  // see lite_spend
  Arena arena;
} LiteModel;

// ---- model.c

// `content` must outlive the model. End with lite_model_close, even after a failure.
kiln_status lite_model_open(Span content, LiteModel *model);
void lite_model_close(LiteModel *model);
// Fails if anything that has been read so far lay outside the file.
kiln_status lite_check_whole(const LiteModel *model);
// Counts bytes that are copied or unpacked from the file. Its tables may share what they point to, so that a small
// file could otherwise ask for any amount.
kiln_status lite_spend(LiteModel *model, double bytes);
const char *lite_copy_string(LiteModel *model, Span text);
LiteSubgraph *lite_subgraph(LiteModel *model, int64_t index);
Span lite_buffer(LiteModel *model, int64_t index);
// The content of an entry of the model's metadata, or nothing.
Span lite_metadata(LiteModel *model, const char *name);

// ---- tensors.c

// Fails for strings and the other types that are not plain numbers. An int4 is held in an int8.
kiln_status lite_element_type(const LiteTensor *tensor, kiln_type *type);
// Free sizes are those of its shape_signature.
kiln_status lite_declared_shape(const LiteTensor *tensor, DeclaredShape *shape);
// The sizes that it had when the file was written, which are all numbers.
kiln_status lite_stored_shape(const LiteTensor *tensor, Shape *shape);
bool lite_has_data(LiteModel *model, const LiteTensor *tensor);
// Its elements as the file holds them, or made dense if it is sparse.
Node *lite_read_constant(LiteModel *model, Graph *graph, const LiteTensor *tensor);

// A tensor of integers is quantised if it has a scale. Accepts NULL.
bool lite_is_quantized(const LiteTensor *tensor);
bool lite_same_quantization(const LiteTensor *a, const LiteTensor *b);
FlatVector lite_scales(const LiteTensor *tensor);
int64_t lite_zero_point(const LiteTensor *tensor);  // the first, if each channel has its own
// Between the elements that a tensor holds and the values that they stand for. For a tensor that is not quantised they
// only cast. They accept a NULL node.
Node *lite_to_values(LiteModel *model, Graph *graph, const LiteTensor *tensor, Node *elements);
Node *lite_to_elements(LiteModel *model, Graph *graph, const LiteTensor *tensor, Node *values);
// The two in a row: the nearest values that the tensor can hold.
Node *lite_round_to(LiteModel *model, Graph *graph, const LiteTensor *tensor, Node *values);

// ---- sparse.c

// Puts the `stored` elements of a sparse tensor in their places in `dense`, which is zeroed and has that shape.
kiln_status lite_densify(LiteModel *model, FlatTable sparsity, const Shape *shape, Span stored, size_t element_size,
                         void *dense);

#endif
