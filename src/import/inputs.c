// Turns a placeholder into a constant or a graph input, settling its shape from the file, the user and the data.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "import/assignments.h"
#include "import/import.h"
#include "import/symbols.h"

// "Nx?x?x3"
static void describe_declared(const DeclaredShape *declared, Writer *text) {
  if (declared->rank <= 0) write_string(text, declared->rank ? "of unknown rank" : "scalar");
  for (int axis = 0; axis < declared->rank; axis++) {
    if (axis) write_string(text, "x");
    if (declared->dims[axis] >= 0)
      write_format(text, "%lld", (long long)declared->dims[axis]);
    else
      write_string(text, axis ? "?" : "N");
  }
}

static kiln_status fail_declared(const DeclaredShape *declared, const char *before, const char *shape,
                                 const char *after) {
  Writer text = {0};
  describe_declared(declared, &text);
  error_record(KILN_ERROR_SHAPE, "in the model it is %s, %s%s%s", writer_text(&text), before, shape, after);
  writer_free(&text);
  return KILN_ERROR_SHAPE;
}

static bool is_free(const DeclaredShape *declared, int axis) { return declared->rank < 0 || declared->dims[axis] < 0; }

// The first axis may differ from the file's, since many a model was saved with the batch that it was trained with.
static bool fits(const DeclaredShape *declared, const Shape *shape) {
  bool agrees = declared->rank < 0 || declared->rank == shape->rank;
  for (int axis = 1; agrees && axis < shape->rank; axis++)
    agrees = is_free(declared, axis) || declared->dims[axis] == shape->dims[axis];
  return agrees;
}

static kiln_status shape_from_user(Importer *importer, const DeclaredShape *declared, const char *value, Shape *shape) {
  TRY(import_read_shape(importer, declared, value, shape));
  return fits(declared, shape) ? KILN_OK : fail_declared(declared, "but --shape says ", value, "");
}

// A picture's shape has its channels last. An input that declares one or three channels first, before two free sizes,
// takes the picture's height and width there.
static void turn_picture_planar(const DeclaredShape *declared, Shape *sample) {
  if (declared->rank != 4 || sample->rank != 4 || !is_free(declared, 2) || !is_free(declared, 3)) return;
  const int64_t wanted = declared->dims[1], last = sample->dims[3];
  if ((wanted == 1 || wanted == 3) && (last == 1 || last == 3) && sample->dims[1] != wanted)
    *sample = SHAPE(sample->dims[0], wanted, sample->dims[1], sample->dims[2]);
}

// Data may lack the batch axis. Data of any other rank says nothing: its rank becomes -1.
static kiln_status read_sample(const DeclaredShape *declared, const char *value, Shape *sample) {
  Shape given = {.rank = -1};
  if (value) TRY(assignment_parse_shape(value, &given));
  *sample = given;
  turn_picture_planar(declared, sample);
  if (!value || declared->rank < 0 || given.rank == declared->rank) return KILN_OK;
  *sample = SHAPE(1);
  for (int axis = 0; axis < given.rank; axis++) shape_append(sample, (Dim){given.dims[axis], false});
  if (sample->rank != declared->rank) sample->rank = -1;
  return KILN_OK;
}

// What neither the file nor the data fixes stays free.
static kiln_status shape_from_file(const DeclaredShape *declared, const char *value, const Shape *sample,
                                   Shape *shape) {
  const int rank = declared->rank < 0 ? sample->rank : declared->rank;
  if (rank < 0)
    return fail_declared(declared, "so give its shape, as in --shape ", "NAME=Nx224x224x3",
                         " for images, or NxL for token ids");
  *shape = SCALAR_SHAPE;
  for (int axis = 0; axis < rank; axis++) {
    Dim dim = {SIZE_UNKNOWN, false};
    if (!is_free(declared, axis))
      dim.size = declared->dims[axis];
    else if (axis == 0 && (sample->rank < 0 || sample->dims[0] > 0))
      dim = (Dim){1, true};
    else if (sample->rank >= 0)
      dim.size = sample->dims[axis];
    else if (value)
      return fail_declared(declared, "but the data is ", value, "");
    shape_append(shape, dim);
  }
  return KILN_OK;
}

// `size` is what this input's data, or else the file, says of its first axis, or 0.
static kiln_status settle_batch(Importer *importer, int64_t size, Shape *shape) {
  if (importer->fixed_batch) {
    *shape = shape_with_batch(shape, size ? size : importer->fixed_batch);
    return KILN_OK;
  }
  if (size && importer->likely_batch && size != importer->likely_batch)
    return fail_needs_fixed_batch("a first axis whose size differs between the inputs");
  if (size) importer->likely_batch = size;
  return KILN_OK;
}

// Unless the file names it, each input gets a symbol of its own, n, n2 and so on, since two may differ in their rows.
static kiln_status make_batch_a_size(Importer *importer, const DeclaredShape *declared, Shape *shape) {
  DeclaredShape named = {1, .names = {declared->names[0]}};
  if (!named.names[0]) {
    const int number = ++importer->batch_sizes;
    if (!(named.names[0] = number == 1 ? "n" : arena_printf(&importer->arena, "n%d", number))) return error_status();
  }
  Shape first = SHAPE(SIZE_UNKNOWN);
  TRY(import_name_free_sizes(importer, &named, &first));
  shape_set(shape, 0, shape_dim(&first, 0));
  return KILN_OK;
}

// Finds an input's --shape, or NULL. One that has just the axes after a free batch, as Keras's input_shape does, is
// given that batch.
static kiln_status find_given_shape(Importer *importer, const char *name, const DeclaredShape *declared,
                                    const char **value) {
  *value = assignments_find(importer->options->shapes, name, true);
  if (!*value || declared->rank < 2 || !is_free(declared, 0) || strchr(*value, 'N')) return KILN_OK;
  WrittenShape written;
  TRY(assignment_parse_free_shape(*value, &written));
  if (written.shape.rank == declared->rank - 1) *value = arena_printf(&importer->arena, "Nx%s", *value);
  return *value ? KILN_OK : error_status();
}

static kiln_status settle_shape(Importer *importer, const char *name, const DeclaredShape *declared, Shape *shape) {
  const kiln_build_options *options = importer->options;
  const char *given;
  TRY(find_given_shape(importer, name, declared, &given));
  const char *data = assignments_find(options->sample_shapes, name, true);
  Shape sample;
  TRY(read_sample(declared, data, &sample));
  TRY(given ? shape_from_user(importer, declared, given, shape) : shape_from_file(declared, data, &sample, shape));
  if (importer->batch_is_a_size && shape->batched) {
    if (!given && is_free(declared, 0) && may_be_lone_image(shape))
      shape_set(shape, 0, (Dim){SIZE_UNKNOWN});
    else
      TRY(make_batch_a_size(importer, declared, shape));
  }
  TRY(import_name_free_sizes(importer, declared, shape));
  if (!shape->batched) return KILN_OK;
  return settle_batch(importer, sample.rank > 0 ? sample.dims[0] : is_free(declared, 0) ? 0 : declared->dims[0], shape);
}

// The shape that the user gives an input, or that its data gives sizes that the file leaves free. Else its rank is -1.
static kiln_status read_given_shape(Importer *importer, const char *name, const DeclaredShape *declared, Shape *given) {
  const char *value;
  TRY(find_given_shape(importer, name, declared, &value));
  if (value) return import_read_shape(importer, declared, value, given);
  const bool is_open = is_free(declared, 1) || is_free(declared, 2) || is_free(declared, 3);
  return read_sample(declared, is_open ? assignments_find(importer->options->sample_shapes, name, true) : NULL, given);
}

// With --input-layout nchw a given shape is planar, whichever layout the model has; `shape` is in the model's.
static kiln_status settle_image_shape(Importer *importer, const char *name, const DeclaredShape *declared,
                                      Shape *shape) {
  Shape given;
  TRY(read_given_shape(importer, name, declared, &given));
  if (given.rank != 4) return settle_shape(importer, name, declared, shape);
  DeclaredShape transposed = *declared;
  for (int axis = 0; axis < 4; axis++) {
    transposed.dims[axis] = declared->dims[planar_order[axis]];
    transposed.names[axis] = declared->names[planar_order[axis]];
  }
  const bool both_fit = fits(declared, &given) && fits(&transposed, &given);
  const bool is_transposed = both_fit ? !importer->shapes_are_the_models : !fits(declared, &given);
  importer->shape_fits_both_ways |= both_fit;
  TRY(settle_shape(importer, name, is_transposed ? &transposed : declared, &given));
  *shape = given;
  for (int axis = 0; is_transposed && axis < 4; axis++) shape_set(shape, planar_order[axis], shape_dim(&given, axis));
  GivenShape *kept = arena_copy(&importer->arena, &(GivenShape){given, *declared}, sizeof *kept);
  return kept ? table_set(&importer->given_shapes, name, kept) : error_status();
}

static Node *add_port(Importer *importer, const char *name, kiln_type type, const DeclaredShape *declared) {
  const bool is_image =
      importer->options->input_layout == KILN_LAYOUT_NCHW && (declared->rank < 0 || declared->rank == 4);
  Shape shape;
  if ((is_image ? settle_image_shape : settle_shape)(importer, name, declared, &shape) != KILN_OK) return NULL;
  Graph *graph = importer->graph;
  Node *node = graph_add_input(graph, name, storage_type(type), &shape);
  if (node) graph->inputs.items[graph->inputs.count - 1].declared_type = type;
  return node;
}

// Free sizes are 1, except that the last of them takes whatever values are left over.
static kiln_status pinned_shape(const DeclaredShape *declared, int64_t count, Shape *shape) {
  *shape = declared->rank < 0 && count > 1 ? SHAPE(count) : SCALAR_SHAPE;
  int free_axis = -1;
  for (int axis = 0; axis < declared->rank; axis++) {
    if (is_free(declared, axis)) free_axis = axis;
    shape_append(shape, (Dim){is_free(declared, axis) ? 1 : declared->dims[axis], false});
  }
  TRY(shape_check(shape));
  const int64_t known = shape_elements(shape);
  if (free_axis >= 0 && known && count % known == 0) shape->dims[free_axis] = count / known;
  if (count == 1 || count == shape_elements(shape)) return KILN_OK;
  return fail_declared(declared, "and --set gives it another number of values", "", "");
}

static kiln_status check_fit(kiln_type type, double value) {
  double stored;
  uint64_t element;
  elements_from_doubles(type, &value, 1, &element);
  elements_to_doubles(type, &element, 1, &stored);
  if (type_is_real(type) || (stored == value && fabs(value) < 0x1p53)) return KILN_OK;
  if (stored == value) return fail(KILN_ERROR_ARGUMENT, "--set takes integers only below 2^53; leave it as an input");
  return fail(KILN_ERROR_ARGUMENT, "--set gives it %g, but it is of type %s", value, type_name(type));
}

static Node *pin(Graph *graph, kiln_type type, const DeclaredShape *declared, const char *text) {
  int64_t count;
  Shape shape;
  if (assignment_parse_values(text, NULL, &count) != KILN_OK || pinned_shape(declared, count, &shape) != KILN_OK)
    return NULL;
  double *values = HEAP_NEW(double, count);
  kiln_status status = values ? assignment_parse_values(text, values, &count) : error_status();
  for (int64_t i = 0; i < count && status == KILN_OK; i++) status = check_fit(type, values[i]);
  Node *node = NULL;
  void *data;
  if (status == KILN_OK)
    node = count == 1 ? op_full(graph, type, shape, *values) : graph_add_constant(graph, type, &shape, &data);
  if (node && count > 1) elements_from_doubles(type, values, (size_t)count, data);
  free(values);
  return node;
}

bool import_is_pinned(const Importer *importer, const char *name) {
  return assignments_find(importer->options->constants, name, false) != NULL;
}

Node *import_input(Importer *importer, const char *name, kiln_type type, const DeclaredShape *declared) {
  const char *copy = arena_string(&importer->arena, name);
  if (!copy || LIST_PUSH(&importer->placeholders, copy) != KILN_OK) return NULL;
  const char *values = assignments_find(importer->options->constants, name, false);
  Node *node;
  if (declared->rank > MAX_RANK)
    node = fail_null(KILN_ERROR_LIMIT, "it has %d axes, over the limit of %d", declared->rank, MAX_RANK);
  else if (values && assignments_find(importer->options->shapes, name, false))
    node = fail_null(KILN_ERROR_ARGUMENT, "--set makes it a constant, which takes no --shape; leave one of them out");
  else
    node =
        values ? pin(importer->graph, storage_type(type), declared, values) : add_port(importer, name, type, declared);
  if (!node) error_prefix("input %s", name);
  return node;
}
