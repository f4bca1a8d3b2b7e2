// Sums of the weights that meet the padding.
#include "backends/cuda/compile/tactics/borders.h"

#include <stdlib.h>

typedef struct Edges {
  int32_t before, inner, kinds;
} Edges;

static bool is_outside(const KSegment *segment, int axis, int64_t position, int64_t tap) {
  const Window *window = &segment->window;
  const int64_t place = position * window->stride[axis] - window->before[axis] + tap * window->dilation[axis];
  return place < 0 || place >= (axis ? segment->image.width : segment->image.height);
}

// Padding with 0 is right as it is when that is the zero point.
static bool meets_padding(const Layer *layer, int axis, int64_t position) {
  bool meets = false;
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++)
    meets |=
        segment->input->quantization.zero_point != 0 &&
        (is_outside(segment, axis, position, 0) || is_outside(segment, axis, position, segment->window.size[axis] - 1));
  return meets;
}

static Edges edges_of(const Layer *layer, int axis) {
  const int32_t size = axis ? layer->result.width : layer->result.height;
  int32_t first = 0, end = size;
  while (first < size - 1 && meets_padding(layer, axis, first)) first++;
  while (end > first + 1 && meets_padding(layer, axis, end - 1)) end--;
  return (Edges){first, end - first, size - (end - first) + 1};
}

static int32_t position_of(Edges edges, int32_t kind) { return kind <= edges.before ? kind : kind + edges.inner - 1; }

int64_t border_kinds(const Layer *layer) {
  if (!layer->is_int8) return 0;
  const int64_t kinds = (int64_t)edges_of(layer, 0).kinds * edges_of(layer, 1).kinds;
  return kinds > 1 || meets_padding(layer, 0, 0) || meets_padding(layer, 1, 0) ? kinds : 0;
}

static void add_tap(const Layer *layer, int segment, int64_t tap, int32_t *corrections) {
  const int32_t channels = layer->segments[segment].image.channels,
                zero = layer->segments[segment].input->quantization.zero_point;
  for (int64_t k = tap * channels; k < (tap + 1) * channels; k++)
    for (int32_t filter = 0; filter < layer->result.channels; filter++)
      corrections[filter] += zero * layer_int8_weight(layer, segment, k, filter);
}

static void add_segment(const Layer *layer, int index, int64_t filters, int32_t *of_tap, int32_t *corrections) {
  const KSegment *segment = &layer->segments[index];
  const Edges rows = edges_of(layer, 0), columns = edges_of(layer, 1);
  const int32_t across = segment->window.size[1];
  for (int32_t tap = 0; tap < segment_taps(segment); tap++) {
    memset(of_tap, 0, (size_t)filters * sizeof *of_tap);
    add_tap(layer, index, tap, of_tap);
    for (int32_t kind = 0; kind < rows.kinds * columns.kinds; kind++) {
      const bool outside = is_outside(segment, 0, position_of(rows, kind / columns.kinds), tap / across) ||
                           is_outside(segment, 1, position_of(columns, kind % columns.kinds), tap % across);
      for (int64_t filter = 0; outside && filter < filters; filter++)
        corrections[kind * filters + filter] += of_tap[filter];
    }
  }
}

void border_corrections(const Layer *layer, int64_t filters, Writer *table) {
  const int32_t kinds = edges_of(layer, 0).kinds * edges_of(layer, 1).kinds;
  int32_t *corrections = write_space(table, (size_t)(kinds * filters) * sizeof *corrections),
          *of_tap = HEAP_NEW(int32_t, filters);
  table->failed |= !of_tap;
  for (int segment = 0; corrections && of_tap && segment < layer->segment_count; segment++)
    add_segment(layer, segment, filters, of_tap, corrections);
  free(of_tap);
}

void emit_borders(Kernel *kernel, const Layer *layer, int64_t filters) {
  const Edges rows = edges_of(layer, 0), columns = edges_of(layer, 1);
  emit(kernel, "  enum { HAS_BORDERS = %d, BEFORE_Y = %d, INNER_Y = %d, BEFORE_X = %d, INNER_X = %d };\n",
       border_kinds(layer) > 0, rows.before, rows.inner, columns.before, columns.inner);
  emit(kernel, "  static DEVICE const char *borders(const Arguments &a) { return ");
  if (border_kinds(layer) == 0) {
    emit(kernel, "nullptr; }\n");
    return;
  }
  Writer table = {0};
  border_corrections(layer, filters, &table);
  emit(kernel, "a.p%d; }\n", kernel_data(kernel, &table));
}
