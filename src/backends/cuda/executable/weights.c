// Writes and follows the recipes of weight buffers.
#include "backends/cuda/executable/weights.h"

#include <string.h>

#include "base/half.h"
#include "base/numbers.h"
#include "base/types.h"

typedef enum StepKind { STEP_BYTES, STEP_CONSTANT, STEP_MATRIX } StepKind;

// ---- Writing

void recipe_add_bytes(Writer *recipe, Span bytes) {
  enum { LONGEST_GAP = 64 };  // a shorter run of zeros costs about what a new step does
  for (size_t start = 0, end; start < bytes.size; start = end) {
    while (start < bytes.size && !bytes.data[start]) start++;
    end = start;
    for (size_t i = start; i < bytes.size && i < end + LONGEST_GAP; i++)
      if (bytes.data[i]) end = i + 1;
    if (start == end) break;
    write_u32(recipe, STEP_BYTES);
    write_u64(recipe, start);
    write_u64(recipe, end - start);
    write_bytes(recipe, bytes.data + start, end - start);
  }
}

void recipe_add_constant(Writer *recipe, const Node *constant) {
  write_u32(recipe, STEP_CONSTANT);
  write_u32(recipe, (uint32_t)constant->index);
}

static bool repeats_after(const PackedAxis *axis, int64_t period) {
  const int64_t *offsets = axis->offsets, stride = offsets[period] - offsets[0];
  for (int64_t i = 1; i + period < axis->count; i++)
    if (offsets[i + period] - offsets[i] != stride) return false;
  return true;
}

// Layouts are tiled, so the offsets are stored as those of one tile and the stride between tiles.
static void write_axis(Writer *recipe, const PackedAxis *axis) {
  int64_t period = 1;
  while (period < axis->count && !repeats_after(axis, period)) period++;
  write_u64(recipe, (uint64_t)axis->first);
  write_u64(recipe, (uint64_t)axis->count);
  write_u64(recipe, period < axis->count ? (uint64_t)(axis->offsets[period] - axis->offsets[0]) : 0);
  write_u32(recipe, (uint32_t)period);
  for (int64_t i = 0; i < period; i++) write_u64(recipe, (uint64_t)axis->offsets[i]);
}

void recipe_add_matrix(Writer *recipe, const MatrixPacking *packing) {
  if (!packing->rows.count || !packing->columns.count) return;
  write_u32(recipe, STEP_MATRIX);
  write_u32(recipe, (uint32_t)packing->node);
  write_u64(recipe, (uint64_t)packing->width);
  write_u32(recipe, packing->type);
  write_u32(recipe, float_bits(packing->gain));
  write_u32(recipe, packing->swizzle_mask);
  write_axis(recipe, &packing->rows);
  write_axis(recipe, &packing->columns);
}

// ---- Following

enum { BLOCK_COLUMNS = 256 };  // few enough that the lines which neighbouring rows write stay in the cache

typedef struct StoredAxis {
  uint64_t first, count, stride, period;
  Span offsets;
} StoredAxis;

typedef struct StoredMatrix {
  const Node *constant;
  uint64_t width;
  kiln_type type;
  float gain;
  uint32_t swizzle_mask;
  StoredAxis rows, columns;
} StoredMatrix;

typedef struct Destination {
  uint8_t *data;
  size_t size;
} Destination;

static const Node *read_constant(Reader *reader, const Graph *graph) {
  const uint32_t index = read_u32(reader);
  return index < graph->nodes.count && node_is_constant(graph->nodes.items[index]) ? graph->nodes.items[index] : NULL;
}

static bool read_axis(Reader *reader, uint64_t length, StoredAxis *axis) {
  axis->first = read_u64(reader);
  axis->count = read_u64(reader);
  axis->stride = read_u64(reader);
  axis->period = read_u32(reader);
  axis->offsets = read_span(reader, axis->period * sizeof(uint64_t));
  return !reader->failed && axis->period && axis->first <= length && axis->count <= length - axis->first;
}

static bool read_matrix(Reader *reader, const Graph *graph, StoredMatrix *matrix) {
  matrix->constant = read_constant(reader, graph);
  matrix->width = read_u64(reader);
  matrix->type = (kiln_type)read_u32(reader);
  const uint32_t gain = read_u32(reader);
  memcpy(&matrix->gain, &gain, sizeof gain);
  matrix->swizzle_mask = read_u32(reader);
  return matrix->constant && matrix->width && type_is_known(matrix->type) &&
         read_axis(reader, (uint64_t)node_elements(matrix->constant) / matrix->width, &matrix->rows) &&
         read_axis(reader, matrix->width, &matrix->columns);
}

static uint64_t axis_offset(const StoredAxis *axis, uint64_t index) {
  uint64_t offset;
  memcpy(&offset, axis->offsets.data + index % axis->period * sizeof offset, sizeof offset);
  return offset + index / axis->period * axis->stride;
}

// Gives `count` of the constant's elements in the packed type: where they lie, or else converted in `spare`.
static const uint8_t *converted(const StoredMatrix *matrix, size_t first, size_t count, void *spare) {
  const Node *constant = matrix->constant;
  const uint8_t *stored = (const uint8_t *)constant->data + first * type_size(constant->type);
  if (!matrix->gain && constant->type == matrix->type) return stored;
  float floats[BLOCK_COLUMNS];
  if (matrix->gain) {
    double values[BLOCK_COLUMNS];
    node_load(constant, constant->data, first, count, values);
    for (size_t i = 0; i < count; i++) floats[i] = (float)(values[i] * matrix->gain);
  } else {
    elements_convert(constant->type, stored, KILN_FLOAT32, floats, count);
  }
  elements_convert(KILN_FLOAT32, floats, matrix->type, spare, count);
  return spare;
}

// Inlined for each common size, so that an element moves in one instruction.
static inline bool scatter(const uint8_t *elements, size_t size, const uint64_t *offsets, size_t count, uint64_t row,
                           uint32_t swizzle_mask, Destination to) {
  for (size_t i = 0; i < count; i++) {
    uint64_t place = (row + offsets[i]) * size;
    place ^= (place >> 7 & swizzle_mask) << 4;
    if (place >= to.size || size > to.size - place) return false;
    memcpy(to.data + place, elements + i * size, size);
  }
  return true;
}

static bool pack_columns(const StoredMatrix *matrix, uint64_t first, size_t count, Destination to) {
  uint64_t offsets[BLOCK_COLUMNS], spare[BLOCK_COLUMNS];
  for (size_t i = 0; i < count; i++) offsets[i] = axis_offset(&matrix->columns, first + i);
  const size_t size = type_size(matrix->type);
  const uint32_t mask = matrix->swizzle_mask;
  bool inside = true;
  for (uint64_t row = 0; row < matrix->rows.count && inside; row++) {
    const uint64_t start = (matrix->rows.first + row) * matrix->width + matrix->columns.first + first;
    const uint64_t offset = axis_offset(&matrix->rows, row);
    const uint8_t *elements = converted(matrix, start, count, spare);
    inside = size == 1   ? scatter(elements, 1, offsets, count, offset, mask, to)
             : size == 2 ? scatter(elements, 2, offsets, count, offset, mask, to)
             : size == 4 ? scatter(elements, 4, offsets, count, offset, mask, to)
                         : scatter(elements, size, offsets, count, offset, mask, to);
  }
  return inside;
}

static bool pack_matrix(Reader *reader, const Graph *graph, Destination to) {
  StoredMatrix matrix;
  if (!read_matrix(reader, graph, &matrix)) return false;
  const uint64_t columns = matrix.rows.count ? matrix.columns.count : 0;
  for (uint64_t first = 0; first < columns; first += BLOCK_COLUMNS)
    if (!pack_columns(&matrix, first, (size_t)min64(BLOCK_COLUMNS, (int64_t)(columns - first)), to)) return false;
  return true;
}

static bool copy_to(Destination to, uint64_t offset, Span bytes) {
  if (offset > to.size || bytes.size > to.size - offset) return false;
  if (bytes.size) memcpy(to.data + offset, bytes.data, bytes.size);
  return true;
}

static bool follow_step(Reader *reader, const Graph *graph, Destination to) {
  switch (read_u32(reader)) {
    case STEP_BYTES: {
      const uint64_t offset = read_u64(reader);
      return copy_to(to, offset, read_span(reader, read_u64(reader)));
    }
    case STEP_CONSTANT: {
      const Node *constant = read_constant(reader, graph);
      return constant && copy_to(to, 0, (Span){constant->data, node_bytes(constant)});
    }
    case STEP_MATRIX: return pack_matrix(reader, graph, to);
    default: return false;
  }
}

kiln_status recipe_follow(Span recipe, const Graph *graph, void *buffer, size_t bytes) {
  for (Reader reader = {recipe}; reader.rest.size;)
    if (!follow_step(&reader, graph, (Destination){buffer, bytes}) || reader.failed)
      return fail(KILN_ERROR_FORMAT, "the description of a kernel's weights is damaged");
  return KILN_OK;
}

// A step's constant, or NULL if it has none.
static const Node *skip_step(Reader *reader, const Graph *graph) {
  StoredMatrix matrix;
  switch (read_u32(reader)) {
    case STEP_BYTES: read_u64(reader), read_span(reader, read_u64(reader)); return NULL;
    case STEP_CONSTANT: matrix.constant = read_constant(reader, graph); break;
    case STEP_MATRIX: reader->failed |= !read_matrix(reader, graph, &matrix); break;
    default: matrix.constant = NULL;
  }
  reader->failed |= !matrix.constant;
  return matrix.constant;
}

bool recipe_is_common(Span recipe, const Graph *a, const Graph *b) {
  for (Reader reader = {recipe}; reader.rest.size;) {
    const Node *constant = skip_step(&reader, a);
    if (reader.failed) return false;
    if (constant &&
        ((size_t)constant->index >= b->nodes.count || b->nodes.items[constant->index]->data != constant->data))
      return false;
  }
  return true;
}
