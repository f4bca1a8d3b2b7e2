// What every importer shares: the user's choices, the graph under construction, and the account of the model's layers.
#ifndef KILN_IMPORT_IMPORTER_H
#define KILN_IMPORT_IMPORTER_H

#include <kiln/build.h>

#include "base/hash.h"
#include "import/metadata.h"
#include "ops/ops.h"
#include "preprocess/preprocess.h"

// One layer or op of the model, as `kiln inspect` lists it.
typedef struct LayerRecord {
  const char *name, *kind;
  bool has_shape;
  Shape shape;  // of its first result
  int64_t parameters;
  const char *problem;  // why Kiln cannot run it, or NULL
} LayerRecord;

typedef struct StateRecord {
  const char *name;
  Node *state, *next;
} StateRecord;

typedef struct Importer {
  const char *path;
  Span content;                       // the file at `path`; empty for a folder, HDF5 or a zip file
  const kiln_build_options *options;  // complete and never NULL
  int64_t fixed_batch;                // 0 on the first try; then the size that replaces N
  // With --input-layout nchw, a shape from the user that fits an input either way is first taken for a transpose of the
  // model's own. On the second try this is set, and it is taken for the model's own.
  bool shapes_are_the_models;
  bool batch_is_a_size;  // on another try: the batch is an ordinary free size, under the file's name or else n
  Graph *graph;

  const char *format;  // set by the importer, for people: "Keras 2.0.5 HDF5"
  const char *advice;  // set by the importer: the ways round unsupported layers, to end that message
  Sampling resize;     // that of the ModelFormat
  LIST(LayerRecord) layers;
  ModelMetadata metadata;
  Arena arena;  // lives as long as the importer

  // Kept by the functions below.
  LIST(const char *) placeholders;  // every name that import_input saw
  LIST(StateRecord) states;
  Node *has_run;         // false in the first run; made when a state needs it
  int64_t likely_batch;  // what the data or the file says of the batch that is being left free, or 0
  Table given_shapes;    // with --input-layout nchw, a GivenShape by the name of its input
  bool shape_fits_both_ways;
  int batch_sizes;  // how many inputs have had their batch made a size
} Importer;

// The options that only some formats have a use for.
enum { IMPORT_TAKES_SIGNATURE = 1 << 0, IMPORT_TAKES_TAGS = 1 << 1, IMPORT_TAKES_LAYERS = 1 << 2 };
// Refuses those of them that are set but not `taken`. Call it as soon as `format` is known.
kiln_status import_check_options(const Importer *importer, unsigned taken);

// An input's shape as the file declares it.
typedef struct DeclaredShape {
  int rank;                     // -1 when even that is unknown
  int64_t dims[MAX_RANK];       // -1 where free
  const char *names[MAX_RANK];  // of the free sizes that the file names; equal names are equal sizes
  uint32_t may_be_empty;        // a bit for each axis that the model appends to, whose free size may then be 0
} DeclaredShape;

// The planar shape that the user or the data gave an input.
typedef struct GivenShape {
  Shape planar;
  DeclaredShape declared;
} GivenShape;

// The node for a placeholder: a constant if the user pinned it, and else a new graph input, whose sizes come from
// the file, `shapes` and `sample_shapes`. Of those that stay free, a first axis is the batch, and each other is a
// symbol of its own. Call it in the order that the inputs should have.
Node *import_input(Importer *importer, const char *name, kiln_type type, const DeclaredShape *declared);
bool import_is_pinned(const Importer *importer, const char *name);
kiln_status import_output(Importer *importer, const char *name, Node *node, kiln_type declared_type);
// Recurrent state: a node that holds the last run's value, and later the value to keep for the next.
Node *import_typed_state(Importer *importer, const char *name, kiln_type type, Shape shape);
static inline Node *import_state(Importer *importer, const char *name, Shape shape) {
  return import_typed_state(importer, name, KILN_FLOAT32, shape);
}
// State that starts at `initial`, where any other starts at zero. It gives the value when a run starts, and `*state` is
// for import_next_state.
Node *import_state_from(Importer *importer, const char *name, Node *initial, Node **state);
kiln_status import_next_state(Importer *importer, Node *state, Node *next);

// Lists a layer, and marks `result` (which may be NULL) as its value.
kiln_status import_layer(Importer *importer, const char *name, const char *kind, Node *result, int64_t parameters);
// Lists a layer that cannot run, and lets the importer carry on to find the others. If there is any when the importer
// returns, whatever it returns, the import fails with one message that names them all.
kiln_status import_unsupported(Importer *importer, const char *name, const char *kind, const char *format, ...)
    PRINTF_LIKE(4);
// Fails with "no `what` is named `name`" and the nearest of `names`.
kiln_status import_unknown_name(const char *what, const char *name, const char *const *names, size_t count);

// Labels that lie beside a model do not say which output they are for, so it must have only one, and not be cut.
bool import_has_one_own_output(const Importer *importer);
// Takes the status of reading a model's own labels from that file. It runs without them, so a failure is a warning.
kiln_status import_excuse_labels(const Importer *importer, const char *file, kiln_status status);

// A family of model files. `recognises` looks only at the content, or inside the folder, and records no error.
typedef struct ModelFormat {
  bool (*recognises)(const char *path, Span content);
  kiln_status (*import)(Importer *importer);
  Sampling resize;        // how the format's own framework loads pictures, which is the default of --resize
  bool names_free_sizes;  // it treats all free axes alike, so a first one need not be a batch
} ModelFormat;

#endif
