// Walks the graph backwards, and decides for each node between inlining it into its readers and storing it.
#include "backends/cuda/compile/general/fusion.h"

#include <stdlib.h>

#include "backends/cuda/compile/kernel.h"
#include "base/numbers.h"
#include "base/types.h"

enum {
  MAX_USES = 4,
  MAX_STEP_SIZE = MAX_ARGUMENTS / 2 - 8,  // an operand may bring a table with it
  MAX_PARTS = 48,                         // of a join, in one step
  REREADS = 16,                           // a guess at how often products and windows read each element
  FREE_EVALUATIONS = 32768                // so few that even a small GPU does them in less time than one more step
};

// One place where a node's value is wanted. Readers that share a place evaluate the node once between them.
typedef struct Use {
  int32_t step;
  int32_t place;   // 0 where the step stores its result
  int32_t copies;  // in the text
  float repeats;   // evaluations of each element
} Use;

typedef struct Sites {
  Use items[MAX_USES];
  int32_t count;
} Sites;

typedef struct Fuser {
  const Network *network;
  const bool *taken;
  GeneralFusion *fusion;
  Sites *uses;  // by node index
  int32_t places;
} Fuser;

static bool is_expression(const Node *node) {
  static const bool expressions[OP_COUNT] = {
      [OP_MAP] = true,   [OP_CAST] = true, [OP_RESHAPE] = true, [OP_BROADCAST] = true, [OP_TRANSPOSE] = true,
      [OP_SLICE] = true, [OP_PAD] = true,  [OP_CONCAT] = true,  [OP_GATHER] = true,    [OP_RESIZE] = true};
  return expressions[node->op];
}

static bool blends_pixels(const Node *node) {
  return node->op == OP_RESIZE && node->as.resize.interpolation == RESIZE_LINEAR;
}

// Whether evaluating it again takes much more than loading it would.
static bool is_costly(const Node *node) {
  static const bool cheap[MAP_FUNCTION_COUNT] = {
      [MAP_COPY] = true,       [MAP_NEGATE] = true,       [MAP_ABS] = true,     [MAP_CLAMP] = true,
      [MAP_LEAKY_RELU] = true, [MAP_HARD_SIGMOID] = true, [MAP_ADD] = true,     [MAP_SUBTRACT] = true,
      [MAP_MULTIPLY] = true,   [MAP_MINIMUM] = true,      [MAP_MAXIMUM] = true, [MAP_PRELU] = true,
      [MAP_EQUAL] = true,      [MAP_NOT_EQUAL] = true,    [MAP_LESS] = true,    [MAP_LESS_EQUAL] = true,
      [MAP_SELECT] = true};
  if (node->op != OP_MAP) return blends_pixels(node);
  int streams = 0;
  for (int i = 0; i < node->input_count; i++) streams += reads_in_step(node, node->inputs[i]);
  return streams > 1 || !cheap[node->as.map.function];
}

// How often each element of the input is read when the node is evaluated once.
static float reads_of(const Node *node, const Node *input) {
  static const bool reads_once[OP_COUNT] = {[OP_PAD] = true,  [OP_CONCAT] = true,  [OP_REDUCE] = true,
                                            [OP_SCAN] = true, [OP_SOFTMAX] = true, [OP_NORMALIZE] = true};
  if (reads_once[node->op]) return 1;
  if (!is_expression(node)) return REREADS;
  return (float)node_elements(node) / (float)node_elements(input) * (blends_pixels(node) ? 4.0f : 1.0f);
}

static void add_use(Fuser *fuser, const Node *node, Use use) {
  GeneralStep *step = &fuser->fusion->steps.items[use.step];
  if (node->op != OP_CONSTANT) step->narrowest = (int32_t)min64(step->narrowest, (int64_t)type_size(node->type));
  Sites *uses = &fuser->uses[node->index];
  for (int i = 0; i < uses->count; i++)
    if (uses->items[i].step == use.step && uses->items[i].place == use.place) return;
  if (uses->count < MAX_USES) {
    uses->items[uses->count++] = use;
  } else {
    fuser->fusion->in_memory[node->index] = true;
  }
}

static int32_t copies_of_inputs(const Node *node, Use use) { return use.copies * (blends_pixels(node) ? 4 : 1); }

// Makes the node, with its inputs from `first` up to `end`, a part of a step.
static void inline_at(Fuser *fuser, const Node *node, Use use, int first, int end) {
  const int32_t copies = copies_of_inputs(node, use);
  fuser->fusion->steps.items[use.step].size += (end - first) * copies;
  for (int i = first; i < end; i++) {
    const Node *input = node->inputs[i];
    if (node_elements(input) == 0) continue;
    const int32_t place = reads_in_step(node, input) ? use.place : ++fuser->places;
    add_use(fuser, input, (Use){use.step, place, copies, use.repeats * reads_of(node, input)});
  }
}

static bool should_inline(const Fuser *fuser, const Node *node) {
  const Sites *uses = &fuser->uses[node->index];
  const GeneralStep *steps = fuser->fusion->steps.items;
  int64_t growth = 0;
  float repeats = 0;
  for (int i = 0; i < uses->count; i++) {
    growth += (int64_t)node->input_count * copies_of_inputs(node, uses->items[i]);
    repeats += uses->items[i].repeats;
  }
  for (int i = 0; i < uses->count; i++)
    if (steps[uses->items[i].step].size + growth > MAX_STEP_SIZE) return false;
  if (!is_expression(node)) return uses->count == 1 && uses->items[0].place == 0 && !steps[uses->items[0].step].anchor;
  return repeats <= 1 || !is_costly(node) || repeats * (float)node_elements(node) <= FREE_EVALUATIONS;
}

// A join that could be a view is better computed as a whole when nothing else would store any of its parts.
static bool is_filled_by_parts(const Fuser *fuser, const Node *node) {
  if (node->op != OP_CONCAT || !aliases_is_view(&fuser->network->aliases, node)) return false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *part = node->inputs[i];
    if (fuser->taken[part->index] || !is_expression(part) || part->uses > 1 || part->op == OP_CONCAT) return true;
  }
  return false;
}

static void store_inputs(Fuser *fuser, const Node *node) {
  for (int i = 0; i < node->input_count; i++) fuser->fusion->in_memory[node->inputs[i]->index] = true;
}

static kiln_status add_steps(Fuser *fuser, const Node *node) {
  for (int first = 0; first < node->input_count; first += MAX_PARTS) {
    const GeneralStep step = {node, is_expression(node) ? NULL : node, first,
                              (int32_t)min64(first + MAX_PARTS, node->input_count), (int32_t)type_size(node->type)};
    TRY(LIST_PUSH(&fuser->fusion->steps, step));
    inline_at(fuser, node, (Use){(int32_t)fuser->fusion->steps.count - 1, 0, 1, 1}, step.first_part, step.end_part);
  }
  return KILN_OK;
}

static kiln_status decide(Fuser *fuser, const Node *node) {
  bool *in_memory = &fuser->fusion->in_memory[node->index];
  const Sites *uses = &fuser->uses[node->index];
  if (node->op == OP_INPUT || node->op == OP_CONSTANT || fuser->taken[node->index]) {
    *in_memory = true;
    store_inputs(fuser, node);
    return KILN_OK;
  }
  *in_memory |= uses_readers(fuser->network->uses, node)->count < node->uses;
  if (node_elements(node) == 0 || (!*in_memory && uses->count == 0)) return KILN_OK;

  const bool filled = is_filled_by_parts(fuser, node);
  if (!*in_memory && !filled && should_inline(fuser, node)) {
    if (!is_expression(node)) fuser->fusion->steps.items[uses->items[0].step].anchor = node;
    for (int i = 0; i < uses->count; i++) inline_at(fuser, node, uses->items[i], 0, node->input_count);
    return KILN_OK;
  }
  *in_memory = true;
  if (!filled && !(node->op == OP_RESHAPE && aliases_is_view(&fuser->network->aliases, node)))
    return add_steps(fuser, node);
  store_inputs(fuser, node);
  return KILN_OK;
}

kiln_status general_fuse(const Network *network, const bool *taken, GeneralFusion *fusion) {
  const size_t count = network->graph->nodes.count;
  *fusion = (GeneralFusion){.in_memory = HEAP_NEW(bool, count)};
  Fuser fuser = {network, taken, fusion, HEAP_NEW(Sites, count)};
  kiln_status status = fusion->in_memory && fuser.uses ? KILN_OK : error_status();
  for (size_t i = count; i-- > 0 && status == KILN_OK;) status = decide(&fuser, network->graph->nodes.items[i]);
  free(fuser.uses);
  if (status != KILN_OK) general_fusion_free(fusion);
  return status;
}

void general_fusion_free(GeneralFusion *fusion) {
  free(fusion->steps.items);
  free(fusion->in_memory);
  *fusion = (GeneralFusion){0};
}
