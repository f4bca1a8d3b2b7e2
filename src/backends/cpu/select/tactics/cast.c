// Casts. Those between the usual types have loops of their own, and the others go through base/types.h.
#include "backends/cpu/select/tactics/tactic.h"
#include "backends/cpu/select/tactics/typed_rows.h"

// A real that is rounded to an integer saturates, and NaN gives 0.
static inline int32_t to_byte(float x, float low) {
  const float value = x == x ? x : 0, floored = value > low ? value : low;  // NOLINT(misc-redundant-expression)
  return (int32_t)(floored < low + UINT8_MAX ? floored : low + UINT8_MAX);
}

// The greatest float below 2^31 is 127 short of the greatest int32.
static inline int32_t to_int32(float x) {
  const float value = x == x ? x : 0,
              floored = value > -0x1p31f ? value : -0x1p31f;  // NOLINT(misc-redundant-expression)
  return (int32_t)(floored < 0x1.fffffep30f ? floored : 0x1.fffffep30f) + (x >= 0x1p31f ? 127 : 0);
}

// X(from, its C type, to, its C type, formula). No formula here depends on whether the cast wraps.
#define CASTS(X)                                        \
  X(UINT8, uint8_t, FLOAT32, float, x)                  \
  X(INT8, int8_t, FLOAT32, float, x)                    \
  X(INT32, int32_t, FLOAT32, float, x)                  \
  X(BOOL, uint8_t, FLOAT32, float, (int32_t)(x != 0))   \
  X(FLOAT32, float, UINT8, uint8_t, to_byte(x, 0))      \
  X(FLOAT32, float, INT8, int8_t, to_byte(x, INT8_MIN)) \
  X(FLOAT32, float, INT32, int32_t, to_int32(x))        \
  X(FLOAT32, float, BOOL, uint8_t, x != 0)              \
  X(UINT8, uint8_t, INT32, int32_t, x)                  \
  X(INT8, int8_t, INT32, int32_t, x)                    \
  X(BOOL, uint8_t, INT32, int32_t, x != 0)              \
  X(BOOL, uint8_t, UINT8, uint8_t, x != 0)              \
  X(INT32, int32_t, BOOL, uint8_t, x != 0)              \
  X(INT32, int32_t, INT64, int64_t, x)

typedef void Cast(const void *restrict from, void *restrict to, int64_t count);

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse)
#define DEFINE_CAST(FROM, From, TO, To, formula)                                                      \
  static void cast_##FROM##_##TO(const void *restrict from, void *restrict to, int64_t count) {       \
    FOR_EACH_IN_BLOCKS(count, const From x = ((const From *)from)[i]; ((To *)to)[i] = (To)(formula)); \
  }
CASTS(DEFINE_CAST)
// NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse)

static Cast *own_loop(kiln_type from, kiln_type to) {
#define CHOOSE(FROM, From, TO, ...) \
  if (from == KILN_##FROM && to == KILN_##TO) return cast_##FROM##_##TO;
  CASTS(CHOOSE)
  return NULL;
}

static void wrap(kiln_type from, const char *source, kiln_type to, char *target, size_t count) {
  int64_t integers[256];
  for (size_t done = 0, run; done < count; done += run) {
    run = count - done < COUNT_OF(integers) ? count - done : COUNT_OF(integers);
    elements_to_integers(from, source + done * type_size(from), run, integers);
    elements_from_integers(to, integers, run, target + done * type_size(to));
  }
}

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_CAST && !node_is_quantized(node) && !node_is_quantized(node->inputs[0]);
}

static kiln_status prepare(Planner *planner, Step *step) {
  step->parts = planner_parts(planner, (double)node_elements(step->node));
  return KILN_OK;
}

static void run(const Step *step, const Job *job) {
  const kiln_type from = step->node->inputs[0]->type, to = step->node->type;
  const IndexRange elements = job_range(job, node_elements(step->node));
  const size_t first = (size_t)elements.first, count = (size_t)(elements.end - elements.first);
  const char *source = (const char *)operand_data(&step->inputs.items[0], job) + first * type_size(from);
  char *target = (char *)operand_data(&step->output, job) + first * type_size(to);
  Cast *const cast = own_loop(from, to);
  if (cast)
    cast(source, target, (int64_t)count);
  else if (step->node->as.cast.wraps && type_is_integer(from) && type_is_integer(to))
    wrap(from, source, to, target, count);
  else
    elements_convert(from, source, to, target, count);
}

const Tactic cpu_tactic_cast = {"cast", accepts, NULL, prepare, run, AS_THEY_ARE};
