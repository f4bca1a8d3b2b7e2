// The forms of matmuls and of recurrence.
#include "backends/cuda/compile/general/forms.h"
#include "backends/cuda/compile/magnitudes.h"
#include "backends/cuda/compile/tactics/range_checks.h"

// Prints `name(matrix)`, where the operand's part in that matrix of the result begins.
static void print_matrix_start(Generator *generator, const char *name, const Node *operand, const Node *node,
                               int axes) {
  const int index = generator->names++;
  emit(generator->kernel, "static DEVICE u32 %s(const Arguments &a, u32 i%d) { return ", name, index);
  walk_emit(generator, walk_broadcasting(generator, &operand->shape, &node->shape, axes), index);
  emit(generator->kernel, "; }\n");
}

static Extents matrices_of(const Generator *generator, const Node *node) {
  return extents_around(generator, &node->shape, node->inputs[1]->shape.rank - 2, node->shape.rank - 1);
}

// The side of a block's square tile: up to `largest`, but less for small matrices, or to reach more multiprocessors.
static int choose_tile(const Generator *generator, const Node *node, int smallest, int largest) {
  const Network *network = generator->network;
  const Extents result = matrices_of(generator, node);
  const int64_t rows = typical_size(network, result.length), columns = typical_size(network, result.inner);
  for (int tile = largest;; tile /= 2) {
    const int64_t blocks = typical_size(network, result.outer) * divide_up(rows, tile) * divide_up(columns, tile);
    if (tile == smallest || (blocks >= network->target->multiprocessors && min64(rows, columns) > tile * 3 / 4))
      return tile;
  }
}

// Loads have up to `load_width` elements, and stores up to `store_width`.
static void print_tiled_matmul(Generator *generator, const Node *node, int tile, int load_width, int store_width) {
  const Node *x = node->inputs[0], *y = node->inputs[1];
  const Extents result = matrices_of(generator, node);
  const Size depth = shape_last(&x->shape);
  const int x_width = power_of_two_in(generator, depth, load_width),
            y_width = power_of_two_in(generator, result.inner, load_width);
  const int width = (int)min64(y_width, store_width);
  const Size down = divided_up(generator, result.length, tile), across = divided_up(generator, result.inner, tile),
             tiles = times(generator, down, across);
  FORM_SIZES(generator, {"rows", result.length}, {"columns", result.inner}, {"depth", depth}, {"down", down},
             {"across", across}, {"tiles", tiles});
  FORM_CONSTANTS(generator, {"X_WIDTH", x_width}, {"Y_WIDTH", y_width}, {"WIDTH", width});
  generator->kernel->blocks = times(generator, result.outer, tiles);
  print_matrix_start(generator, "x_start", x, node, y->shape.rank - 2);
  print_matrix_start(generator, "y_start", y, node, y->shape.rank - 2);
  expression_operand(generator, "x", x, x_width);
  expression_operand(generator, "y", y, y_width);
  form_bias(generator, node, width);
  expression_epilogue(generator, width);
}

// 16 by 16 threads each make `thread_tile` by `thread_tile` results.
void form_matmul(Generator *generator, const Node *node) {
  const Size depth = shape_last(&node->inputs[0]->shape);
  const int tile = choose_tile(generator, node, 16, 128), thread_tile = tile / 16, tile_k = 1024 / tile;
  FORM_CONSTANTS(generator, {"K_STEPS", size_is_free(depth) ? tile_k : min64(tile_k, depth)},
                 {"THREAD_TILE", thread_tile}, {"TILE_K", tile_k});
  generator->kernel->threads = 256;
  generator->kernel->shared_bytes = tile_k * (2 * tile + 4) * (int)sizeof(float);
  print_tiled_matmul(generator, node, tile, 4, thread_tile);
}

bool matmul_takes_tensor_cores(const Network *network, const Node *node) {
  return node->op == OP_MATMUL && network->target->tier >= TIER_MMA && node->inputs[0]->type == KILN_FLOAT16 &&
         node->inputs[1]->type == KILN_FLOAT16;
}

// An operand that is computed in the kernel is rounded to float16 there for the first time.
void form_matmul_mma(Generator *generator, const Node *node) {
  enum { ROW_PADDING = 8 };
  const int tile = choose_tile(generator, node, 32, 64), tile_k = 2048 / tile;
  FORM_CONSTANTS(generator, {"TILE", tile}, {"TILE_K", tile_k});
  FORM_SIZES(generator, {"matrices", matrices_of(generator, node).outer});
  for (int i = 0; i < 2; i++) {
    const Node *operand = node->inputs[i];
    emit_range_check(generator->kernel, i ? "check_y" : "check_x", operand,
                     fusion_is_inlined(generator->fusion, operand) &&
                         may_overflow_fp16(generator->network->magnitudes[operand->index]));
  }
  generator->kernel->threads = 128;
  generator->kernel->shared_bytes = (tile * (tile_k + ROW_PADDING) + tile_k * (tile + ROW_PADDING)) * (int)sizeof(Half);
  print_tiled_matmul(generator, node, tile, 8, 2);
}

void form_activation(Kernel *kernel, const char *name, Map map) {
  emit(kernel, "static DEVICE float %s(float x) { return ", name);
  emit_map(kernel, map, ARITHMETIC_FLOAT, (const char *[]){"x"});
  emit(kernel, "; }\n");
}

// A block takes a sequence. Its working memory is h, c and the partial accumulators of each split; then come as many
// rows of the recurrent kernel as fit.
static void lay_out_recurrence(Generator *generator, const Node *node, int width) {
  Kernel *kernel = generator->kernel;
  const Node *weights = node->inputs[RECURRENT_KERNEL];
  const int64_t units = weights->shape.dims[0], columns = weights->shape.dims[1], most = form_most_threads(generator);
  const int64_t room = generator->network->target->block_shared_bytes;
  int64_t parts = 1;
  while (parts < 8 && parts * 16 <= units && 2 * parts * columns / width <= most) parts *= 2;
  kernel->blocks = node->shape.dims[0];
  kernel->threads = (int32_t)min64(most, round_up(max64(units, parts * columns / width), 32));

  const int64_t work_bytes = round_up((2 * units + parts * columns) * (int64_t)sizeof(float), 16);
  const int64_t shared_work = work_bytes <= room ? work_bytes : 0;
  if (shared_work) {
    emit(kernel, "static DEVICE char *work(const Arguments &) { return shared_memory(); }\n");
  } else {
    emit(kernel, "static DEVICE char *work(const Arguments &a) { return a.p%d + blockIdx.x * %lldull; }\n",
         kernel_scratch(kernel, times(generator, kernel->blocks, work_bytes)), (long long)work_bytes);
  }
  const bool is_fp16 = weights->type == KILN_FLOAT16;
  const int64_t row_bytes = columns * (is_fp16 ? 2 : 4), fitting = (room - shared_work) / row_bytes;
  const int64_t kept = node->inputs[RECURRENT_PROJECTED]->shape.dims[1] == 1 ? 0
                       : fitting >= units                                    ? units
                                                                             : fitting / parts * parts;
  kernel->shared_bytes = (int32_t)(shared_work + kept * row_bytes);
  emit(kernel, "typedef %s Weight;\n", is_fp16 ? "half" : "float");
  FORM_CONSTANTS(generator, {"PARTS", parts}, {"KEPT_ROWS", kept}, {"KEPT_OFFSET", shared_work},
                 {"CONSTANT_WEIGHTS", weights->op == OP_CONSTANT});
}

void form_recurrent_operands(Generator *generator, const Node *node) {
  const RecurrentAttributes *recurrent = &node->as.recurrent;
  FORM_CONSTANTS(generator, {"UNITS", shape_last(&node->shape)}, {"GATES", cell_gates(recurrent->cell)},
                 {"STATES", cell_states(recurrent->cell)}, {"REVERSE", recurrent->reverse});
  FORM_SIZES(generator, {"steps", node->inputs[RECURRENT_PROJECTED]->shape.dims[1]});
  expression_operand(generator, "bias", node->inputs[RECURRENT_BIAS], 1);
  expression_operand(generator, "state", node->inputs[RECURRENT_STATE], 1);
  if (node->input_count > RECURRENT_MASK) {
    expression_operand(generator, "mask", node->inputs[RECURRENT_MASK], 1);
  } else {
    emit(generator->kernel, "static DEVICE Pack<int, 1> mask(const Arguments &, u32) { return {{1}}; }\n");
  }
  expression_epilogue(generator, 1);
}

void form_recurrent(Generator *generator, const Node *node) {
  const RecurrentAttributes *recurrent = &node->as.recurrent;
  const int width = power_of_two_in(generator, shape_last(&node->shape), 4);
  FORM_CONSTANTS(generator, {"RESETS_FIRST", recurrent->cell == CELL_GRU}, {"WIDTH", width});
  lay_out_recurrence(generator, node, width);
  form_activation(generator->kernel, "activate", recurrent->activation);
  form_activation(generator->kernel, "gate", recurrent->gate);
  expression_operand(generator, "projected", node->inputs[RECURRENT_PROJECTED], 1);
  expression_operand(generator, "weights", node->inputs[RECURRENT_KERNEL], width);
  form_recurrent_operands(generator, node);
}
