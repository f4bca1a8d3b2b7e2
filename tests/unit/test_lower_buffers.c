// Lifetimes and in-place safety, for a toy backend that runs one node in each step and would overwrite its first input.
#include "lower/buffers.h"
#include "support/toy_graph.h"

enum { BYTES = 2 * 8 * sizeof(float) };  // of the tensors below

static Graph *graph;
static BufferUses uses;
static Aliases aliases;

static int create(void **unused_state __attribute__((unused))) { return !(graph = graph_create()); }

static int destroy(void **unused_state __attribute__((unused))) {
  graph_free(graph);
  free(uses.items);
  uses = (BufferUses){0};
  return 0;
}

static bool anything(const void *context, const Node *node, Placement placement) {
  (void)context, (void)node, (void)placement;
  return true;
}

static void list_uses(Node **outputs, bool in_place) {
  assert_ok(
      aliases_find(toy_finish(graph, outputs), &(AliasPolicy){NULL, anything, anything}, &graph->arena, &aliases));
  const int32_t count = (int32_t)graph->nodes.count;
  for (int32_t step = 0; step < count; step++) {
    const Node *node = graph->nodes.items[step];
    if (aliases_is_view(&aliases, node)) continue;
    for (int i = 0; i < node->input_count; i++) assert_ok(LIST_PUSH(&uses, (BufferUse){step, node->inputs[i]}));
    assert_ok(LIST_PUSH(&uses, (BufferUse){step, node, true, in_place && node->input_count ? node->inputs[0] : NULL}));
  }
  for (; *outputs; outputs++) assert_ok(LIST_PUSH(&uses, (BufferUse){count, *outputs}));
}

static size_t assign(BufferPolicy policy) {
  size_t bytes;
  assert_ok(buffers_assign(&aliases, &policy, &uses, &bytes));
  return bytes;
}

static size_t offset_of(const Node *node) {
  for (size_t i = 0; i < uses.count; i++)
    if (uses.items[i].node == node) return uses.items[i].offset;
  fail_msg("node %d has no use", node->index);
}

static Node *input(void) { return toy_input(graph, SHAPE(2, 8)); }

static Node *chain(int length) {
  Node *x = input();
  for (int i = 0; i < length; i++) x = toy_tanh(graph, x);
  return x;
}

TEST(a_chain_needs_two_buffers_or_more_when_they_linger) {
  list_uses(NODES(chain(6)), false);
  assert_int_equal(assign((BufferPolicy){4}), 2 * BYTES);
  assert_int_equal(assign((BufferPolicy){4, .linger = 1}), 3 * BYTES);
  assert_int_equal(assign((BufferPolicy){4, .guard_bytes = 16}), 7 * (BYTES + 16));
}

TEST(a_chain_in_place_needs_one) {
  list_uses(NODES(chain(6)), true);
  assert_int_equal(assign((BufferPolicy){4}), BYTES);
}

TEST(scratch_lasts_for_its_step) {
  list_uses(NODES(chain(3)), true);
  assert_ok(LIST_PUSH(&uses, (BufferUse){1, .scratch_bytes = 20}));
  assert_ok(LIST_PUSH(&uses, (BufferUse){2, .scratch_bytes = 12}));
  assert_int_equal(assign((BufferPolicy){4}), BYTES + 20);
}

TEST(what_is_read_later_or_is_an_output_is_not_overwritten) {
  Node *x = input(), *y = toy_tanh(graph, x), *sum = toy_add(graph, y, x), *last = toy_tanh(graph, sum);
  list_uses(NODES(last, sum), true);
  assign((BufferPolicy){4});
  assert_int_not_equal(offset_of(y), offset_of(x));
  assert_int_equal(offset_of(sum), offset_of(y));
  assert_int_not_equal(offset_of(last), offset_of(sum));
}

TEST(what_a_step_reads_twice_is_not_overwritten) {
  Node *x = input(), *sum = toy_add(graph, x, x);
  list_uses(NODES(sum), true);
  assert_int_equal(assign((BufferPolicy){4}), 2 * BYTES);
}

TEST(a_broadcast_or_another_type_is_not_overwritten) {
  Node *row = toy_input(graph, SHAPE(1, 8)), *sum = toy_add(graph, row, input()), *half = toy_tanh(graph, sum);
  half->type = KILN_FLOAT16;
  list_uses(NODES(half), true);
  assign((BufferPolicy){4});
  assert_int_not_equal(offset_of(sum), offset_of(row));
  assert_int_not_equal(offset_of(half), offset_of(sum));
}

TEST(a_view_keeps_its_buffer_alive_and_is_not_overwritten) {
  Node *x = input(), *view = toy_slice(graph, x, 1, 4, 4), *y = toy_tanh(graph, x), *z = toy_tanh(graph, view);
  list_uses(NODES(y, z), true);
  assert_int_equal(assign((BufferPolicy){4}), 2 * BYTES + BYTES / 2);
  assert_int_equal(offset_of(view), offset_of(x) + 4 * sizeof(float));
}

TEST(a_concat_lives_from_the_write_of_its_first_input) {
  Node *first = chain(1), *second = chain(3), *concat = toy_concat(graph, 1, NODES(first, second));
  list_uses(NODES(concat), true);
  assert_int_equal(assign((BufferPolicy){4}), 4 * BYTES);
  assert_int_equal(offset_of(first), offset_of(concat));
  assert_int_equal(offset_of(second), offset_of(concat) + 8 * sizeof(float));
}

int main(void) {
#define CASE(name) cmocka_unit_test_setup_teardown(name, create, destroy)
  const struct CMUnitTest tests[] = {
      CASE(a_chain_needs_two_buffers_or_more_when_they_linger),
      CASE(a_chain_in_place_needs_one),
      CASE(scratch_lasts_for_its_step),
      CASE(what_is_read_later_or_is_an_output_is_not_overwritten),
      CASE(what_a_step_reads_twice_is_not_overwritten),
      CASE(a_broadcast_or_another_type_is_not_overwritten),
      CASE(a_view_keeps_its_buffer_alive_and_is_not_overwritten),
      CASE(a_concat_lives_from_the_write_of_its_first_input),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
