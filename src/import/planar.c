// --input-layout nchw. The model is imported as it is, so that its ops can tell which inputs are channels last, and
// each of those then gets a transpose in front.
#include "import/import.h"
#include "passes/layout.h"

static bool could_be_channels(int64_t size) { return size >= 1 && size <= 4; }

// Where no op tells, as before a Flatten, the sizes that the model declares may still leave no doubt. A model that
// declares neither end, and has no op that cares, works in either layout, and so keeps that of Keras and TensorFlow.
static kiln_status find_layout(const Graph *graph, size_t input, const GivenShape *given, ImageLayout *layout) {
  TRY(layout_of_input(graph, input, layout));
  if (*layout != IMAGE_LAYOUT_UNKNOWN) return KILN_OK;
  const Shape *shape = &graph->inputs.items[input].node->shape;
  const int64_t *sizes = given ? given->declared.dims : shape->dims;
  const bool is_free = given && (given->declared.rank < 0 || (sizes[1] < 0 && sizes[3] < 0));
  if (!is_free && could_be_channels(sizes[1]) == could_be_channels(sizes[3]))
    return fail(KILN_ERROR_SHAPE,
                "it is %s, and the model's ops do not show which axis holds its channels; leave out --input-layout, "
                "and feed it as the model takes it",
                shape_text_in(graph->sizes, shape).text);
  *layout = is_free || could_be_channels(sizes[3]) ? IMAGE_LAYOUT_CHANNELS_LAST : IMAGE_LAYOUT_PLANAR;
  return KILN_OK;
}

// The old input turns into the transpose of the new one, so that its readers need no rewiring.
static kiln_status put_transpose_in_front(Graph *graph, Port *port) {
  Node *old = port->node, description = *old;
  description.result_of = NULL;
  for (int axis = 0; axis < 4; axis++) shape_set(&description.shape, axis, shape_dim(&old->shape, planar_order[axis]));
  graph->layer = old->layer;
  port->node = graph_add(graph, &description);
  const Node *transposed = op_move_axis(graph, port->node, 1, -1);
  if (!transposed) return error_status();
  if (transposed == port->node) {  // a single value is the same in both layouts
    port->node = old;
    return KILN_OK;
  }
  description = *transposed;
  description.index = old->index;
  description.result_of = old->result_of;
  *old = description;
  return KILN_OK;
}

static kiln_status make_planar(Importer *importer, size_t input) {
  Port *port = &importer->graph->inputs.items[input];
  const GivenShape *given = table_get(&importer->given_shapes, port->name);
  ImageLayout layout;
  TRY(find_layout(importer->graph, input, given, &layout));
  if (layout == IMAGE_LAYOUT_CHANNELS_LAST) TRY(put_transpose_in_front(importer->graph, port));
  if (given && !shape_equal(&given->planar, &port->node->shape))
    return fail(KILN_ERROR_SHAPE,
                "with --input-layout nchw its shape and its data must be planar, as in %s, and not %s",
                shape_text_in(importer->graph->sizes, &port->node->shape).text,
                shape_text_in(importer->graph->sizes, &given->planar).text);
  return graph_tidy(importer->graph);
}

kiln_status import_make_inputs_planar(Importer *importer) {
  const Graph *graph = importer->graph;
  bool has_image = false;
  for (size_t i = 0; i < graph->inputs.count - (size_t)graph->state_count; i++) {
    if (graph->inputs.items[i].node->shape.rank != 4) continue;
    has_image = true;
    if (make_planar(importer, i) != KILN_OK) return error_context("input %s", graph->inputs.items[i].name);
  }
  if (has_image) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT,
              "--input-layout nchw is for inputs with four axes, and the model has none; leave it out, and feed the "
              "inputs as the model takes them");
}
