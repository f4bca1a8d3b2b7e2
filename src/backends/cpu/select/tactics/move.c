// Data movement, for elements of any type. Each is a few strided copies, less those that the layout made needless.
#include <string.h>

#include "backends/cpu/select/tactics/loops.h"
#include "base/types.h"

enum { TO, FROM };                                  // the tensors of a copy's loops
enum { FILL = -1, MAX_PAD_ZONES = 81, TILE = 32 };  // FILL stands for an input: the pad's value

typedef struct Copy {
  int32_t input;
  int64_t first[2];
  Loops loops;
} Copy;

typedef struct Copies {
  Copy *copies;
  int32_t count;
  size_t element_size;
  uint64_t fill;
  Transpose *transpose;
} Copies;

// ---- Reshapes, which the layout alone deals with

static bool accepts_view(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_RESHAPE && node->inputs[0]->op != OP_CONSTANT && node_keeps_type(node, node->inputs[0]);
}

static kiln_status prepare_view(Planner *planner, Step *step) {
  (void)planner;
  step->phases = 0;
  return KILN_OK;
}

const Tactic cpu_tactic_view = {"view", accepts_view, NULL, prepare_view};

// ---- Strided copies

// Starts a copy of a whole input to the output's corner, which the op then adjusts.
static Copy *start_copy(const Step *step, int32_t input) {
  Copies *plan = step->plan;
  const Shape *shape = &step->node->shape;
  int64_t to[MAX_RANK], from[MAX_RANK];
  operand_strides(&step->output, to);
  operand_strides(&step->inputs.items[input], from);
  Copy *copy = &plan->copies[plan->count++];
  *copy = (Copy){input, .loops = {.count = shape->rank, .tensors = 2}};
  for (int axis = 0; axis < shape->rank; axis++)
    copy->loops.items[axis] = (Loop){shape->dims[axis], {to[axis], from[axis]}};
  return copy;
}

static void list_broadcast(const Step *step) { start_copy(step, 0); }

static void list_transpose(const Step *step) {
  Copy *copy = start_copy(step, 0);
  const Loops original = copy->loops;
  for (int axis = 0; axis < original.count; axis++)
    copy->loops.items[axis].strides[FROM] = original.items[step->node->as.transpose.order[axis]].strides[FROM];
}

// Narrows one axis of a copy to `count` elements, written from `to` on and read from `from` on in steps of `step`.
static void narrow(Copy *copy, int axis, int64_t count, int64_t to, int64_t from, int64_t step) {
  Loop *loop = &copy->loops.items[axis];
  copy->first[TO] += to * loop->strides[TO];
  copy->first[FROM] += from * loop->strides[FROM];
  loop->count = count;
  loop->strides[FROM] *= step;
}

static void list_slice(const Step *step) {
  const Node *node = step->node;
  Copy *copy = start_copy(step, 0);
  for (int axis = 0; axis < node->shape.rank; axis++)
    narrow(copy, axis, node->shape.dims[axis], 0, node->as.slice.start[axis], node->as.slice.step[axis]);
}

static void list_concat(const Step *step) {
  const Node *node = step->node;
  const int axis = node->as.concat.axis;
  int64_t first = 0;
  for (int32_t i = 0; i < node->input_count; first += node->inputs[i++]->shape.dims[axis])
    narrow(start_copy(step, i), axis, node->inputs[i]->shape.dims[axis], first, 0, 1);
}

// Each padded axis has three zones, and each choice of zones is one copy.
static int32_t pad_zones(const Node *node) {
  int32_t zones = 1;
  for (int axis = 0; axis < node->shape.rank; axis++)
    zones *= node->as.pad.before[axis] || node->as.pad.after[axis] ? 3 : 1;
  return zones;
}

static void list_pad(const Step *step) {
  const PadAttributes *pad = &step->node->as.pad;
  const Shape *shape = &step->node->inputs[0]->shape;
  const int64_t skip = pad->mode == PAD_REFLECT, direction = pad->mode == PAD_EDGE ? 0 : -1;
  for (int32_t zones = 0; zones < pad_zones(step->node); zones++) {
    Copy *copy = start_copy(step, 0);
    for (int32_t axis = 0, rest = zones; axis < shape->rank; axis++) {
      const int64_t size = shape->dims[axis], before = pad->before[axis], after = pad->after[axis];
      if (!before && !after) continue;
      if (rest % 3 == 0) narrow(copy, axis, size, before, 0, 1);
      if (rest % 3 == 1) narrow(copy, axis, before, 0, direction ? before - 1 + skip : 0, direction);
      if (rest % 3 == 2) narrow(copy, axis, after, before + size, size - 1 - skip, direction);
      rest /= 3;
    }
    if (zones == 0 || pad->mode != PAD_CONSTANT) continue;
    copy->input = FILL;
    copy->first[FROM] = 0;
    for (int axis = 0; axis < shape->rank; axis++) copy->loops.items[axis].strides[FROM] = 0;
  }
}

static void (*const listers[OP_COUNT])(const Step *step) = {
    [OP_BROADCAST] = list_broadcast,
    [OP_TRANSPOSE] = list_transpose,
    [OP_SLICE] = list_slice,
    [OP_CONCAT] = list_concat,
    [OP_PAD] = list_pad,
};

static bool accepts_move(const Planner *planner, const Node *node) {
  (void)planner;
  for (int32_t i = 0; i < node->input_count; i++)
    if (!node_keeps_type(node, node->inputs[i])) return false;
  return listers[node->op] && (node->op != OP_PAD || pad_zones(node) <= MAX_PAD_ZONES);
}

static kiln_status claim_move(Planner *planner, Step *step) {
  (void)planner;
  step->strided = true;
  return step_add_node_inputs(step);
}

static bool is_needless(const Step *step, const Copy *copy, size_t element_size) {
  bool in_place = copy->input != FILL && !step->inputs.items[copy->input].constant &&
                  step->inputs.items[copy->input].offset + (size_t)copy->first[FROM] * element_size ==
                      step->output.offset + (size_t)copy->first[TO] * element_size;
  for (const Loop *loop = copy->loops.items; loop < copy->loops.items + copy->loops.count; loop++) {
    if (loop->count == 0) return true;
    in_place = in_place && (loop->count == 1 || loop->strides[TO] == loop->strides[FROM]);
  }
  return in_place;
}

// Finding a block costs more than copying a tiny one, so a longer loop from outside becomes its rows.
static void lengthen_rows(Loops *loops) {
  enum { TINY_BLOCK = 128 };
  Loop *rows = &loops->items[loops->count - 2];
  for (int32_t i = loops->count - 3; i >= 0 && rows->count * loops_columns(loops)->count < TINY_BLOCK; i--) {
    const Loop outer = loops->items[i];
    if (outer.count <= rows->count) continue;
    loops->items[i] = *rows;
    *rows = outer;
  }
}

// A transposition is done in tiles that are contiguous one way in the source and the other way in the result.
static void cut_copy(Loops *loops) {
  loops_simplify(loops);
  bool tiled = false;
  for (int32_t i = 0; i < loops->count - 1 && !tiled; i++) {
    if (loops->items[i].strides[FROM] != 1 || loops_columns(loops)->strides[FROM] <= 1) continue;
    const Loop contiguous = loops->items[i];
    loops->items[i] = *loops_rows(loops);
    loops->items[loops->count - 2] = contiguous;
    tiled = true;
  }
  if (!tiled) lengthen_rows(loops);
  loops_cut(loops, tiled && loops_rows(loops)->count > TILE ? TILE : INT32_MAX);
}

static kiln_status prepare_move(Planner *planner, Step *step) {
  const Node *node = step->node;
  Arena *arena = &planner->program->arena;
  Copies *plan = step->plan = ARENA_NEW(arena, Copies, 1);
  Copy *copies = ARENA_NEW(arena, Copy, node->op == OP_PAD ? pad_zones(node) : node->input_count);
  if (!plan || !copies) return error_status();
  *plan = (Copies){copies, 0, type_size(node->type), .transpose = planner->settings->kernels->transpose};
  if (node->op == OP_PAD) node_store(node, &(double){node->as.pad.value}, 0, 1, &plan->fill);
  listers[node->op](step);
  int32_t kept = 0;
  for (int32_t i = 0; i < plan->count; i++) {
    if (is_needless(step, &copies[i], plan->element_size)) continue;
    cut_copy(&copies[i].loops);
    copies[kept++] = copies[i];
  }
  plan->count = kept;
  step->phases = kept > 0;
  step->parts = planner_parts(planner, (double)node_bytes(node) / 16);
  return KILN_OK;
}

// Inlined for each size, so that an element is one load and one store. The longer loop goes inside.
static inline void copy_elements(char *to, const char *from, Loop rows, Loop columns, const int64_t size) {
  const Loop *outer = rows.count > columns.count ? &columns : &rows, *inner = outer == &rows ? &columns : &rows;
  const int64_t count = inner->count, to_step = inner->strides[TO] * size, from_step = inner->strides[FROM] * size;
  for (int64_t i = 0; i < outer->count; i++, to += outer->strides[TO] * size, from += outer->strides[FROM] * size)
    for (int64_t j = 0; j < count; j++) memcpy(to + j * to_step, from + j * from_step, (size_t)size);
}

// Each run is one to two pieces long, and is copied as two that may overlap.
static inline void copy_short_runs(char *to, const char *from, Loop rows, int64_t size, int64_t bytes,
                                   const int64_t piece) {
  for (int64_t i = 0; i < rows.count; i++, to += rows.strides[TO] * size, from += rows.strides[FROM] * size) {
    memcpy(to, from, (size_t)piece);
    memcpy(to + bytes - piece, from + bytes - piece, (size_t)piece);
  }
}

static void copy_runs(char *to, const char *from, Loop rows, int64_t size, int64_t bytes) {
  if (bytes > 64) {
    for (int64_t i = 0; i < rows.count; i++)
      memcpy(to + i * rows.strides[TO] * size, from + i * rows.strides[FROM] * size, (size_t)bytes);
  } else if (bytes > 32) {
    copy_short_runs(to, from, rows, size, bytes, 32);
  } else if (bytes > 16) {
    copy_short_runs(to, from, rows, size, bytes, 16);
  } else {
    copy_short_runs(to, from, rows, size, bytes, 8);
  }
}

// `transpose` is NULL for a source that a kernel may not read past.
static void copy_block(char *to, const char *from, const Loops *loops, const LoopBlock *block, int64_t size,
                       Transpose *transpose) {
  enum { LEAST_RUN_BYTES = 8, LEAST_TILE_ROWS = 3, LEAST_TILE_COLUMNS = 8 };
  Loop rows = *loops_rows(loops), columns = *loops_columns(loops);
  rows.count = block->rows;
  columns.count = block->columns;
  if (columns.strides[TO] == 1 && columns.strides[FROM] == 1 && columns.count * size >= LEAST_RUN_BYTES) {
    copy_runs(to, from, rows, size, columns.count * size);
  } else if (transpose && size == sizeof(float) && columns.strides[TO] == 1 && rows.strides[FROM] == 1 &&
             rows.count >= LEAST_TILE_ROWS && columns.count >= LEAST_TILE_COLUMNS) {
    transpose((const float *)from, columns.strides[FROM], columns.count, rows.count, (float *)to, rows.strides[TO]);
  } else if (size == 1) {
    copy_elements(to, from, rows, columns, 1);
  } else if (size == sizeof(float)) {
    copy_elements(to, from, rows, columns, sizeof(float));
  } else {
    copy_elements(to, from, rows, columns, size);
  }
}

static void run_move(const Step *step, const Job *job) {
  const Copies *plan = step->plan;
  const int64_t size = (int64_t)plan->element_size;
  char *to = operand_data(&step->output, job);
  for (const Copy *copy = plan->copies; copy < plan->copies + plan->count; copy++) {
    const char *from =
        copy->input == FILL ? (const void *)&plan->fill : operand_data(&step->inputs.items[copy->input], job);
    const bool is_constant = copy->input == FILL || step->inputs.items[copy->input].constant;
    const IndexRange blocks = job_range(job, copy->loops.block_count);
    for (int64_t index = blocks.first; index < blocks.end; index++) {
      const LoopBlock block = loops_block(&copy->loops, index);
      copy_block(to + (copy->first[TO] + block.offsets[TO]) * size,
                 from + (copy->first[FROM] + block.offsets[FROM]) * size, &copy->loops, &block, size,
                 is_constant ? NULL : plan->transpose);
    }
  }
}

const Tactic cpu_tactic_move = {"move", accepts_move, claim_move, prepare_move, run_move, AS_THE_RESULT};

bool node_only_moves(const Node *node) { return accepts_view(NULL, node) || accepts_move(NULL, node); }
