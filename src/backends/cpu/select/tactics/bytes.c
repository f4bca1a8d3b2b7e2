// Casts between bytes and floats, with which a quantised model, or one that takes pixels, starts and ends.
#include <string.h>

#include "backends/cpu/select/tactics/tactic.h"

enum { BLOCK = 64 };  // loops of a fixed length are the ones that compilers turn into vector code

static bool is_byte(const Node *node) { return node_is_integer(node) && type_size(node->type) == 1; }

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  if (node->op != OP_CAST) return false;
  const Node *x = node->inputs[0];
  return (is_byte(x) && node->type == KILN_FLOAT32) || (x->type == KILN_FLOAT32 && is_byte(node));
}

// An int8 with its top bit flipped is the uint8 that is 128 more, so `least` serves for both types.
static void widen(const uint8_t *restrict bytes, int32_t least, float *restrict values) {
  for (int i = 0; i < BLOCK; i++) values[i] = (float)((bytes[i] ^ (uint8_t)least) + least);
}

// It saturates, and NaN gives 0.
static void narrow(const float *restrict values, int32_t least, uint8_t *restrict bytes) {
  const float low = (float)least, high = low + UINT8_MAX;
  for (int i = 0; i < BLOCK; i++) {
    const float value = values[i] == values[i] ? values[i] : 0, floored = value > low ? value : low;
    bytes[i] = (uint8_t)(int32_t)(floored < high ? floored : high);
  }
}

static void convert_block(const Node *cast, const void *from, void *to) {
  const Node *x = cast->inputs[0];
  if (is_byte(x))
    widen(from, (int32_t)type_traits(x->type)->least, to);
  else
    narrow(from, (int32_t)type_traits(cast->type)->least, to);
}

static void run(const Step *step, const Job *job) {
  const size_t count = (size_t)node_elements(step->node), rest = count % BLOCK, whole = count - rest;
  const size_t from_size = type_size(step->node->inputs[0]->type), to_size = type_size(step->node->type);
  const char *from = operand_data(&step->inputs.items[0], job);
  char *to = operand_data(&step->output, job);
  for (size_t i = 0; i < whole; i += BLOCK) convert_block(step->node, from + i * from_size, to + i * to_size);
  float last[2][BLOCK] = {{0}};
  memcpy(last[0], from + whole * from_size, rest * from_size);
  convert_block(step->node, last[0], last[1]);
  memcpy(to + whole * to_size, last[1], rest * to_size);
}

const Tactic cpu_tactic_bytes = {"bytes", accepts, NULL, NULL, run, AS_THEY_ARE};
