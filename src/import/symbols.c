// Makes and names the symbols of free sizes, and writes the options that fix them again.
#include "import/symbols.h"

#include <stdio.h>
#include <string.h>

#include "import/assignments.h"
#include "import/import.h"

// Whether any --shape has that letter on `first_axis` or a later one.
static bool user_wrote(const Importer *importer, char letter, int first_axis) {
  for (const char *const *entry = importer->options->shapes; entry && *entry; entry++) {
    WrittenShape written;
    if (assignment_parse_free_shape(assignment_split(*entry).value, &written) != KILN_OK) continue;
    for (int axis = first_axis; axis < written.shape.rank; axis++)
      if (written.letters[axis] == letter) return true;
  }
  return false;
}

static kiln_status make_symbol(Importer *importer, const char *name, const DeclaredShape *declared, int axis,
                               Shape *shape) {
  Size *size = &shape->dims[axis];
  *size = (declared->may_be_empty >> axis & 1 ? size_symbol_from_zero : size_symbol)(importer->graph->sizes, name);
  if (*size != SIZE_UNKNOWN) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "the inputs are over the limit of %d free sizes; fix some with --shape",
              MAX_SYMBOLS - 1);
}

// The batch can only be a first axis. So an N on any other, as in LxNx8, is an ordinary size, and its symbol is n.
kiln_status import_read_shape(Importer *importer, const DeclaredShape *declared, const char *value, Shape *shape) {
  WrittenShape written;
  TRY(assignment_parse_free_shape(value, &written));
  *shape = written.shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    const char letter = written.letters[axis];
    if (letter == '?')
      shape->dims[axis] = SIZE_UNKNOWN;
    else if (letter == 'N' && !user_wrote(importer, 'N', 1))
      shape_set(shape, axis, (Dim){1, true});
    else if (letter)
      TRY(make_symbol(importer, letter == 'N' ? "n" : (char[]){letter, 0}, declared, axis, shape));
  }
  return KILN_OK;
}

bool may_be_lone_image(const Shape *shape) {
  return shape->rank == 3 && shape->dims[1] == SIZE_UNKNOWN && shape->dims[2] == 3;
}

// Images and volumes have their channels last, unless the second size is fixed and the last is free.
static char usual_letter(const Shape *shape, int axis) {
  if (shape->dims[0] == SIZE_UNKNOWN && may_be_lone_image(shape)) return "HWC"[axis];
  const bool is_planar = !size_is_free(shape->dims[1]) && size_is_free(shape_last(shape));
  if (shape->rank == 4) return (is_planar ? "LCHW" : "LHWC")[axis];
  if (shape->rank == 5) return (is_planar ? "LCDHW" : "LDHWC")[axis];
  return 'L';
}

static bool is_taken(const Importer *importer, const char *name) {
  const SizeTable *sizes = importer->graph->sizes;
  for (int32_t symbol = 0; symbol < sizes->symbol_count; symbol++)
    if (strcmp(sizes->names[symbol], name) == 0) return true;
  return !name[1] && user_wrote(importer, name[0], 0);
}

kiln_status import_name_free_sizes(Importer *importer, const DeclaredShape *declared, Shape *shape) {
  const Shape unnamed = *shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    const char *own = declared->names[axis];
    if (shape->dims[axis] == SIZE_UNKNOWN && own)
      TRY(make_symbol(importer, strcmp(own, "N") == 0 ? "n" : own, declared, axis, shape));
    if (shape->dims[axis] != SIZE_UNKNOWN) continue;
    char name[16] = {usual_letter(&unnamed, axis)};
    for (int number = 2; is_taken(importer, name); number++) snprintf(name + 1, sizeof name - 1, "%d", number);
    TRY(make_symbol(importer, name, declared, axis, shape));
  }
  return KILN_OK;
}

kiln_status import_suggest_shapes(const Importer *importer) {
  const Graph *graph = importer->graph;
  Writer flags = {0};
  for (size_t i = 0; graph && i < graph->inputs.count; i++) {
    const Port *port = &graph->inputs.items[i];
    Shape shape = port->node->shape;
    if (!shape_has_free_size(&shape)) continue;
    if (importer->fixed_batch && shape.dims[0] == importer->fixed_batch)
      shape_set(&shape, 0, (Dim){1, true});  // the batch may not have been to blame
    write_format(&flags, " --shape %s=%s", port->name, shape_text_in(graph->sizes, &shape).text);
  }
  if (flags.size)
    error_record(error_status(), "%s\nTo fix the free sizes, write numbers for them in%s", kiln_error_message(),
                 writer_text(&flags));
  writer_free(&flags);
  return error_status();
}

kiln_status import_options_at_sizes(const Graph *graph, const SymbolValues *symbols, Arena *arena,
                                    kiln_build_options *options) {
  const size_t count = graph->inputs.count - (size_t)graph->state_count;
  const char **shapes = ARENA_NEW(arena, const char *, count + 1);
  if (!shapes) return error_status();
  options->shapes = shapes;
  for (size_t i = 0; i < count; i++) {
    const Port *port = &graph->inputs.items[i];
    Shape shape = port->node->shape;
    for (int axis = 0; axis < shape.rank; axis++)
      if (size_is_free(shape.dims[axis]))
        shape.dims[axis] = symbols->of[size_symbol_number(graph->sizes, shape.dims[axis])];
    if (!shape_elements(&shape)) continue;  // --shape takes no 0, so that came from the file or the data
    if (!(*shapes++ = arena_printf(arena, "%s=%s", port->name, shape_text(&shape).text))) return error_status();
  }
  return KILN_OK;
}
