// Which aliases are legal, under toy policies that accept whatever they are offered.
#include "lower/aliases.h"
#include "support/toy_graph.h"

static bool anything(const void *context, const Node *node, Placement placement) {
  (void)context, (void)node, (void)placement;
  return true;
}

static bool aligned(const void *context, const Node *node, Placement placement) {
  (void)context;
  return placement_is_aligned(&(SizeTable){0}, placement, node, 16);
}

static int64_t pad_to_32(const Node *node) { return (shape_last(&node->shape) + 31) / 32 * 32; }

static const AliasPolicy all_or_none = {NULL, anything, anything};
static const AliasPolicy partial = {NULL, anything, anything, .partial_concats = true};

static Graph *graph;
static Aliases aliases;

static int create(void **unused_state __attribute__((unused))) { return !(graph = graph_create()); }
static int destroy(void **unused_state __attribute__((unused))) { return graph_free(graph), 0; }

static void analyse(const AliasPolicy *policy, Node **outputs) {
  assert_ok(aliases_find(outputs ? toy_finish(graph, outputs) : aliases.uses, policy, &graph->arena, &aliases));
}

static Node *computed(Shape shape) { return toy_tanh(graph, toy_input(graph, shape)); }

#define assert_lies(node, in, at, with_pitch)                      \
  do {                                                             \
    const Placement placement = aliases_placement(&aliases, node); \
    assert_ptr_equal(placement.owner, in);                         \
    assert_int_equal(placement.offset, at);                        \
    assert_int_equal(placement.pitch, with_pitch);                 \
  } while (0)
#define assert_owns(node) assert_ptr_equal(aliases_placement(&aliases, node).owner, node)

TEST(readers_are_listed_once_for_each_input) {
  Node *x = computed(SHAPE(2, 4)), *twice = toy_add(graph, x, x), *y = toy_tanh(graph, twice);
  const Uses *uses = toy_finish(graph, NODES(y));
  assert_int_equal(uses_readers(uses, x)->count, 2);
  assert_null(uses_sole_reader(uses, x));
  assert_ptr_equal(uses_sole_reader(uses, twice), y);
  assert_true(uses_is_output(uses, y));
  assert_false(uses_is_output(uses, twice));
}

TEST(nested_concats_share_the_outermost_buffer) {
  Node *a = computed(SHAPE(2, 3)), *b = computed(SHAPE(2, 4)), *c = computed(SHAPE(2, 5));
  Node *inner = toy_concat(graph, 1, NODES(b, c)), *outer = toy_concat(graph, 1, NODES(a, inner));
  analyse(&all_or_none, NODES(outer));
  assert_lies(a, outer, 0, 12);
  assert_lies(b, outer, 3, 12);
  assert_lies(c, outer, 7, 12);
  assert_true(aliases_is_view(&aliases, inner) && aliases_is_view(&aliases, outer));
  assert_false(aliases_is_alone(&aliases, outer));
}

TEST(ports_constants_and_other_types_stay_out_of_a_concat) {
  Node *free_part = computed(SHAPE(2, 4)), *output = computed(SHAPE(2, 4)), *half = computed(SHAPE(2, 4));
  Node *input = toy_input(graph, SHAPE(2, 4)), *constant = toy_constant(graph, SHAPE(2, 4));
  Node *concat = toy_concat(graph, 1, NODES(free_part, input, constant, output, half));
  half->type = KILN_FLOAT16;
  analyse(&partial, NODES(concat, output));
  assert_lies(free_part, concat, 0, 20);
  for (int i = 1; i < concat->input_count; i++) assert_owns(concat->inputs[i]);
  assert_false(aliases_is_view(&aliases, concat));
  analyse(&all_or_none, NULL);
  assert_lies(free_part, free_part, 0, 4);
}

TEST(int8_tensors_share_a_buffer_only_with_equal_scales_and_zero_points) {
  static const float scales[] = {0.5f, 0.25f};
  Node *same = computed(SHAPE(2, 4)), *scaled = computed(SHAPE(2, 4)), *shifted = computed(SHAPE(2, 4));
  Node *concat = toy_concat(graph, 1, NODES(same, scaled, shifted));
  same->type = scaled->type = shifted->type = concat->type = KILN_INT8;
  same->quantization = concat->quantization = (Quantization){scales, 1, 0};
  scaled->quantization = (Quantization){scales + 1, 1, 0};
  shifted->quantization = (Quantization){scales, 1, 3};
  analyse(&partial, NODES(toy_tanh(graph, concat)));
  assert_lies(same, concat, 0, 12);
  assert_owns(scaled);
  assert_owns(shifted);
}

TEST(a_tensor_lies_in_one_place) {
  Node *x = computed(SHAPE(2, 4)), *y = computed(SHAPE(2, 4));
  Node *twice = toy_concat(graph, 1, NODES(x, x));
  Node *earlier = toy_concat(graph, 1, NODES(y, computed(SHAPE(2, 1))));
  Node *later = toy_concat(graph, 1, NODES(computed(SHAPE(2, 2)), y));
  analyse(&partial, NODES(twice, earlier, later));
  assert_lies(x, twice, 0, 8);
  assert_lies(y, later, 2, 6);
  assert_false(aliases_is_view(&aliases, twice) || aliases_is_view(&aliases, earlier));
  analyse(&all_or_none, NULL);
  assert_owns(x);
  assert_lies(y, later, 2, 6);
}

TEST(a_reshape_is_a_view_unless_its_input_has_gaps_elsewhere) {
  Node *part = computed(SHAPE(6, 4)), *concat = toy_concat(graph, 1, NODES(computed(SHAPE(6, 2)), part));
  Node *same_rows = toy_reshape(graph, part, SHAPE(2, 3, 4)), *other_rows = toy_reshape(graph, part, SHAPE(3, 8));
  Node *output = toy_reshape(graph, part, SHAPE(3, 2, 4)), *flat = toy_reshape(graph, concat, SHAPE(36));
  analyse(&all_or_none, NODES(toy_tanh(graph, same_rows), toy_tanh(graph, other_rows), output, flat));
  assert_lies(same_rows, concat, 2, 6);
  assert_lies(flat, concat, 0, 36);
  assert_owns(other_rows);
  assert_owns(output);
}

TEST(a_slice_of_channels_is_read_in_place) {
  Node *x = computed(SHAPE(3, 12)), *slice = toy_slice(graph, x, 1, 4, 8), *inner = toy_slice(graph, slice, 1, 1, 2);
  Node *output = toy_slice(graph, x, 1, 0, 4), *stepped = toy_slice(graph, x, 1, 0, 4);
  stepped->as.slice.step[1] = 2;
  analyse(&all_or_none, NODES(toy_tanh(graph, inner), output, toy_tanh(graph, stepped)));
  assert_lies(inner, x, 5, 12);
  assert_true(aliases_is_view(&aliases, inner));
  assert_owns(output);
  assert_owns(stepped);

  analyse(&(AliasPolicy){NULL, aligned, anything}, NULL);
  assert_lies(slice, x, 4, 12);
  assert_owns(inner);
  analyse(&(AliasPolicy){NULL, anything}, NULL);
  assert_owns(slice);
}

TEST(a_box_whose_rows_are_evenly_spaced_is_a_view) {
  Node *x = computed(SHAPE(4, 5, 6)), *samples = toy_slice(graph, x, 0, 1, 2), *step = toy_slice(graph, x, 1, 3, 1);
  Node *row = toy_slice(graph, step, 0, 2, 1), *uneven = toy_slice(graph, x, 1, 0, 2);
  Node *alternate = toy_slice(graph, step, 0, 1, 2), *reversed = toy_slice(graph, step, 0, 2, 2);
  alternate->as.slice.step[0] = 2;
  reversed->as.slice.step[0] = -1;
  analyse(&all_or_none, NODES(toy_tanh(graph, samples), toy_tanh(graph, row), toy_tanh(graph, uneven),
                              toy_add(graph, alternate, reversed)));
  assert_lies(samples, x, 30, 6);
  assert_lies(step, x, 18, 30);
  assert_lies(row, x, 78, 6);
  assert_lies(alternate, x, 48, 60);
  assert_owns(uneven);
  assert_owns(reversed);
}

TEST(a_concat_along_an_outer_axis_holds_its_inputs) {
  Node *a = computed(SHAPE(1, 2, 4)), *b = computed(SHAPE(1, 3, 4)), *rows = toy_concat(graph, 1, NODES(a, b));
  Node *step = computed(SHAPE(2, 1, 4)), *uneven = computed(SHAPE(2, 3, 4));
  Node *sequence = toy_concat(graph, 1, NODES(uneven, step));
  analyse(&partial, NODES(rows, sequence));
  assert_lies(b, rows, 8, 4);
  assert_true(aliases_is_view(&aliases, rows));
  assert_lies(step, sequence, 12, 16);
  assert_owns(uneven);
}

TEST(an_output_is_never_a_part_of_a_buffer) {
  Node *part = computed(SHAPE(2, 4)), *concat = toy_concat(graph, 0, NODES(computed(SHAPE(2, 4)), part));
  Node *slice = toy_slice(graph, concat, 0, 1, 2);
  Node *flat_part = toy_reshape(graph, part, SHAPE(8)), *flat_slice = toy_reshape(graph, slice, SHAPE(8));
  analyse(&partial, NODES(flat_part, flat_slice));
  assert_lies(flat_part, part, 0, 8);
  assert_lies(flat_slice, slice, 0, 8);
}

TEST(rows_are_padded_unless_a_port_or_a_reshape_needs_them_dense) {
  Node *x = toy_input(graph, SHAPE(2, 20)), *padded = toy_tanh(graph, x), *reshaped = toy_tanh(graph, padded);
  Node *output = toy_tanh(graph, toy_reshape(graph, reshaped, SHAPE(4, 10)));
  analyse(&(AliasPolicy){NULL, anything, .padded_pitch = pad_to_32}, NODES(output));
  assert_lies(x, x, 0, 20);
  assert_lies(padded, padded, 0, 32);
  assert_lies(reshaped, reshaped, 0, 20);
  assert_lies(output, output, 0, 10);
}

int main(void) {
#define CASE(name) cmocka_unit_test_setup_teardown(name, create, destroy)
  const struct CMUnitTest tests[] = {
      CASE(readers_are_listed_once_for_each_input),
      CASE(nested_concats_share_the_outermost_buffer),
      CASE(ports_constants_and_other_types_stay_out_of_a_concat),
      CASE(int8_tensors_share_a_buffer_only_with_equal_scales_and_zero_points),
      CASE(a_tensor_lies_in_one_place),
      CASE(a_reshape_is_a_view_unless_its_input_has_gaps_elsewhere),
      CASE(a_slice_of_channels_is_read_in_place),
      CASE(a_box_whose_rows_are_evenly_spaced_is_a_view),
      CASE(a_concat_along_an_outer_axis_holds_its_inputs),
      CASE(an_output_is_never_a_part_of_a_buffer),
      CASE(rows_are_padded_unless_a_port_or_a_reshape_needs_them_dense),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
