// Finds where outputs keep their channels.
#include "builder/output_channels.h"

#include "passes/layout.h"
#include "preprocess/preprocess.h"

// With no op to tell, an end of one or three is the channels if the other is not, since no picture is that narrow.
static kiln_channels channels_by_size(const Shape *shape) {
  if (shape->rank < 3) return KILN_CHANNELS_UNKNOWN;
  const bool first = is_channel_count(shape->dims[shape->rank - 3]), last = is_channel_count(shape_last(shape));
  return first == last ? KILN_CHANNELS_UNKNOWN : first ? KILN_CHANNELS_FIRST : KILN_CHANNELS_LAST;
}

kiln_channels *find_output_channels(const Graph *graph, Arena *arena) {
  kiln_channels *channels = ARENA_NEW(arena, kiln_channels, graph->outputs.count);
  for (size_t i = 0; channels && i < graph->outputs.count; i++) {
    ImageLayout layout;
    if (layout_of_output(graph, i, &layout) != KILN_OK) return NULL;
    channels[i] = layout == IMAGE_LAYOUT_PLANAR          ? KILN_CHANNELS_FIRST
                  : layout == IMAGE_LAYOUT_CHANNELS_LAST ? KILN_CHANNELS_LAST
                                                         : channels_by_size(&graph->outputs.items[i].node->shape);
  }
  return channels;
}

kiln_status build_attach_output_channels(Build *build) {
  build->plan.output_channels = find_output_channels(build->plan.graph, &build->plan.arena);
  return build->plan.output_channels ? KILN_OK : error_status();
}
