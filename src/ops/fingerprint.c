// The text of an int64 has at most 20 bytes, and FarmHash has four formulas for such lengths. All four are computed, in
// uint64 arithmetic that wraps round, and the length selects one. The text lies along a new last axis.
#include "ops/fingerprint.h"

#include "ops/arithmetic.h"

enum { MOST_DIGITS = 19 };
static const uint64_t k0 = 0xc3a5c85c97cb3127, k1 = 0xb492b66fbe98f273, k2 = 0x9ae16a3b2f90404f;

typedef struct Text {
  Graph *graph;
  Node *magnitude, *is_negative, *length;  // each with a last axis of size 1; the length is int32
  Node *powers_of_ten;
} Text;

static Node *word(Graph *g, uint64_t value) { return op_constant(g, KILN_UINT64, SCALAR_SHAPE, &value); }
static Node *times(Graph *g, Node *x, uint64_t factor) { return op_multiply(g, x, word(g, factor)); }
static Node *shifted_down(Graph *g, Node *x, int bits) { return op_binary(g, MAP_DIVIDE, x, word(g, 1ull << bits)); }
static Node *xor_of(Graph *g, Node *x, Node *y) { return op_binary(g, MAP_BIT_XOR, x, y); }
static Node *shift_mix(Graph *g, Node *x) { return xor_of(g, x, shifted_down(g, x, 47)); }
static Node *rotated(Graph *g, Node *x, int bits) {
  return op_add(g, shifted_down(g, x, bits), times(g, x, 1ull << (64 - bits)));
}

static Node *mix_pair(Graph *g, Node *u, Node *v, Node *multiplier) {
  Node *a = shift_mix(g, op_multiply(g, xor_of(g, u, v), multiplier));
  return op_multiply(g, shift_mix(g, op_multiply(g, xor_of(g, v, a), multiplier)), multiplier);
}

// The little-endian number in `count` bytes from position `start`. It means nothing if they lie outside the text.
static Node *fetch(const Text *text, Node *start, int count) {
  Graph *g = text->graph;
  uint64_t weights[8];
  for (int i = 0; i < count; i++) weights[i] = 1ull << 8 * i;
  Node *positions = op_add(g, start, op_iota(g, count));
  Node *places = op_subtract(g, op_subtract(g, text->length, op_scalar(g, KILN_INT32, 1)), positions);
  Node *leading = op_binary(g, MAP_DIVIDE, text->magnitude, op_gather(g, text->powers_of_ten, places, 0, 0));
  Node *digits = op_add(g, op_binary(g, MAP_REMAINDER, leading, word(g, 10)), word(g, '0'));
  Node *is_sign = op_binary(g, MAP_MINIMUM, text->is_negative, op_not(g, positions));
  Node *bytes = op_select(g, is_sign, word(g, '-'), digits);
  return op_reduce_axis(g, REDUCE_SUM, op_multiply(g, bytes, op_constant(g, KILN_UINT64, SHAPE(count), weights)), -1,
                        true);
}

// A negative offset counts from the end.
static Node *fetch_at(const Text *text, int offset, int count) {
  Node *start = op_scalar(text->graph, KILN_INT32, offset);
  return fetch(text, offset < 0 ? op_add(text->graph, text->length, start) : start, count);
}

static Text text_of(Graph *g, Node *x) {
  uint64_t powers[MOST_DIGITS] = {1};
  for (int i = 1; i < MOST_DIGITS; i++) powers[i] = 10 * powers[i - 1];
  Text text = {g, op_cast(g, op_unary(g, MAP_ABS, x), KILN_UINT64), op_compare(g, x, MAP_LESS, 0),
               .powers_of_ten = op_constant(g, KILN_UINT64, SHAPE(MOST_DIGITS), powers)};
  Node *digits =
      op_reduce_axis(g, REDUCE_SUM, op_binary(g, MAP_LESS_EQUAL, text.powers_of_ten, text.magnitude), -1, true);
  text.length = op_add(g, op_clamp(g, digits, 1, MOST_DIGITS), text.is_negative);
  return text;
}

static Node *fingerprint(const Text *text) {
  Graph *g = text->graph;
  Node *length = op_cast(g, text->length, KILN_UINT64), *multiplier = op_add(g, times(g, length, 2), word(g, k2));

  Node *middle = fetch(text, op_binary(g, MAP_DIVIDE, text->length, op_scalar(g, KILN_INT32, 2)), 1);
  Node *y = op_add(g, fetch_at(text, 0, 1), times(g, middle, 256));
  Node *z = op_add(g, length, times(g, fetch_at(text, -1, 1), 4));
  Node *below_4 = times(g, shift_mix(g, xor_of(g, times(g, y, k2), times(g, z, k0))), k2);

  Node *below_8 = mix_pair(g, op_add(g, length, times(g, fetch_at(text, 0, 4), 8)), fetch_at(text, -4, 4), multiplier);

  Node *first = fetch_at(text, 0, 8), *last = fetch_at(text, -8, 8), *a = op_add(g, first, word(g, k2));
  Node *below_17 = mix_pair(g, op_add(g, op_multiply(g, rotated(g, last, 37), multiplier), a),
                            op_multiply(g, op_add(g, rotated(g, a, 25), last), multiplier), multiplier);

  a = times(g, first, k1);
  Node *b = fetch_at(text, 8, 8), *c = op_multiply(g, last, multiplier), *d = times(g, fetch_at(text, -16, 8), k2);
  Node *longer = mix_pair(g, op_add(g, op_add(g, rotated(g, op_add(g, a, b), 43), rotated(g, c, 30)), d),
                          op_add(g, op_add(g, a, rotated(g, op_add(g, b, word(g, k2)), 18)), c), multiplier);

  Node *hash = op_select(g, op_compare(g, text->length, MAP_LESS, 17), below_17, longer);
  hash = op_select(g, op_compare(g, text->length, MAP_LESS, 8), below_8, hash);
  return op_select(g, op_compare(g, text->length, MAP_LESS, 4), below_4, hash);
}

Node *op_hash_bucket(Graph *graph, Node *x, int64_t buckets) {
  if (!x) return NULL;
  if (!node_is_integer(x) || x->type == KILN_UINT64)
    return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln has no strings, and hashes only integers that int64 holds");
  if (buckets < 1) return fail_null(KILN_ERROR_FORMAT, "it has no buckets");
  const Text text = text_of(graph, op_expand_dims(graph, op_cast(graph, x, KILN_INT64), -1));
  Node *bucket = op_binary(graph, MAP_REMAINDER, fingerprint(&text), word(graph, (uint64_t)buckets));
  return op_squeeze(graph, op_cast(graph, bucket, KILN_INT64), -1);
}
