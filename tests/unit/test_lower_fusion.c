// Which fusions are legal, under toy rules that accept whatever they are offered. A softmax stands for any anchor.
#include "lower/fusion.h"
#include "support/layer_graph.h"
#include "support/op_graph.h"
#include "support/toy_graph.h"

static bool anchors(const Fusion *fusion, const Node *node) { return (void)fusion, !node_is_injective(node); }
static bool any_consumer(const Fusion *fusion, const Group *group, const Node *node) {
  return (void)fusion, (void)group, (void)node, true;
}
static bool any_producer(const Fusion *fusion, const Group *group, const Node *node, float evaluations) {
  return (void)fusion, (void)group, (void)node, (void)evaluations, true;
}
static bool never_twice(const Fusion *fusion, const Group *group, const Node *node, float evaluations) {
  return (void)fusion, (void)group, (void)node, evaluations <= 1;
}
static bool any_sibling(const Fusion *fusion, const Group *leader, const Group *group) {
  return (void)fusion, (void)leader, (void)group, true;
}
static bool any_placement(const void *context, const Node *node, Placement placement) {
  return (void)context, (void)node, (void)placement, true;
}

static const FusionRule single_output = {anchors, any_consumer, .max_consumers = 8};
static const FusionRule multi_output = {anchors, any_consumer, .multi_output = true, .max_consumers = 8};
static const FusionRule greedy = {anchors, any_consumer, any_producer, any_sibling, true, 8, 2, 2};
static const FusionRule alone = {0}, inlining = {.accepts_producer = any_producer, .max_anchors = 1};

static Graph *graph;
static const Uses *uses;
static Fusion fusion;

static int create(void **unused_state __attribute__((unused))) { return !(graph = graph_create()); }
static int destroy(void **unused_state __attribute__((unused))) { return fusion_free(&fusion), graph_free(graph), 0; }

// The policy is `first` and then `last`, or `last` alone.
static void fuse(const FusionRule *first, const FusionRule *last, const Aliases *aliases) {
  const FusionRule *const rules[] = {first ? first : last, last};
  fusion_free(&fusion);
  assert_ok(fusion_find(uses, &(FusionPolicy){rules, aliases}, &fusion));
}

static Node *input(void) { return toy_input(graph, SHAPE(4, 4)); }
static Node *anchor(Node *x) { return toy_softmax(graph, x); }
static Node *transpose(Node *x) {
  return toy_node(graph, OP_TRANSPOSE, SCALAR_SHAPE, (Attributes){.transpose = {{1, 0}}}, NODES(x));
}
static const Group *group_of(const Node *node) { return fusion_group_of(&fusion, node); }

TEST(an_epilogue_waits_for_its_other_operands) {
  Node *first = anchor(input()), *second = anchor(input()), *sum = toy_add(graph, toy_tanh(graph, first), second);
  uses = toy_finish(graph, NODES(toy_tanh(graph, sum)));
  fuse(&single_output, &alone, NULL);
  assert_int_equal(fusion.groups.count, 2);
  assert_ptr_equal(fusion.groups.items[0], group_of(second));
  assert_int_equal(group_of(first)->value_count, 4);
  assert_int_equal(group_of(first)->position, sum->index);
}

TEST(only_a_multi_output_kernel_goes_past_a_value_that_escapes) {
  Node *root = anchor(input()), *next = toy_tanh(graph, root), *last = toy_tanh(graph, next);
  uses = toy_finish(graph, NODES(last, root));
  fuse(&single_output, &alone, NULL);
  assert_int_equal(group_of(root)->value_count, 1);
  fuse(&multi_output, &alone, NULL);
  assert_int_equal(fusion.groups.count, 1);
  assert_true(group_value_escapes(uses, group_of(root), root) && group_value_escapes(uses, group_of(root), last));
  assert_false(group_value_escapes(uses, group_of(root), next));
}

TEST(a_group_never_waits_for_what_reads_it) {
  Node *root = anchor(input()), *between = anchor(root), *sum = toy_add(graph, root, between);
  uses = toy_finish(graph, NODES(sum));
  fuse(&multi_output, &alone, NULL);
  assert_ptr_equal(group_of(sum), group_of(between));
  assert_int_equal(groups_first_outside_reader(uses, (const Group *[]){group_of(root)}, 1, root), between->index);
  assert_int_equal(groups_first_outside_reader(uses, (const Group *[]){group_of(root), group_of(sum)}, 2, root),
                   INT32_MAX);
  assert_int_equal(groups_first_outside_reader(uses, (const Group *[]){group_of(sum)}, 1, sum), -1);
}

TEST(a_consumer_reads_values_only_at_its_own_index) {
  Node *row = anchor(toy_input(graph, SHAPE(1, 4))), *spread = toy_add(graph, row, toy_constant(graph, SHAPE(4, 4)));
  Node *square = anchor(input()), *turned = transpose(square), *mixed = toy_add(graph, square, turned);
  Node *other = anchor(input()), *stored = transpose(other), *late = toy_add(graph, stored, input());
  uses = toy_finish(graph, NODES(spread, mixed, late));
  fuse(&multi_output, &alone, NULL);
  assert_int_equal(group_of(row)->value_count, 1);
  assert_int_equal(group_of(square)->value_count, 1);
  assert_ptr_equal(group_result(group_of(other)), stored);
}

TEST(a_producer_is_inlined_in_every_reader_or_in_none) {
  Node *shared = toy_tanh(graph, input()), *output = toy_tanh(graph, input()), *mixed = toy_tanh(graph, input());
  uses = toy_finish(graph, NODES(toy_add(graph, shared, output), toy_add(graph, shared, mixed), anchor(mixed), output));
  fuse(&single_output, &inlining, NULL);
  assert_true(fusion_is_inlined(&fusion, shared));
  assert_false(fusion_is_inlined(&fusion, output) || fusion_is_inlined(&fusion, mixed));
  assert_int_equal(fusion.groups.count, 5);
  fuse(&single_output, &(FusionRule){.accepts_producer = never_twice}, NULL);
  assert_false(fusion_is_inlined(&fusion, shared));
}

TEST(an_anchor_is_inlined_once_and_only_at_the_index_of_the_result) {
  Node *a = anchor(input()), *b = anchor(input()), *turned = anchor(input()), *twice = anchor(input());
  uses =
      toy_finish(graph, NODES(toy_add(graph, a, b), transpose(turned), toy_tanh(graph, twice), toy_tanh(graph, twice)));
  fuse(NULL, &inlining, NULL);
  assert_int_equal(fusion_is_inlined(&fusion, a) + fusion_is_inlined(&fusion, b), 1);
  assert_false(fusion_is_inlined(&fusion, turned) || fusion_is_inlined(&fusion, twice));
  fuse(&greedy, &alone, NULL);
  assert_int_equal(group_of(a)->anchor_count, 2);
}

TEST(siblings_share_a_kernel_unless_one_waits) {
  Node *x = input(), *first = anchor(x), *waits = anchor(x), *second = anchor(x), *third = anchor(x),
       *fourth = anchor(x);
  uses = toy_finish(graph, NODES(first, toy_add(graph, waits, first), second, third, fourth));
  fuse(&greedy, &alone, NULL);
  assert_int_equal(fusion.groups.count, 3);
  assert_ptr_equal(group_of(first)->next_sibling, group_of(second));
  assert_ptr_equal(group_of(second)->next_sibling, group_of(third));
  assert_null(group_of(third)->next_sibling);
  assert_int_equal(group_of(third)->position, first->index);
}

TEST(limits_cut_long_chains_and_wide_concats) {
  Node *x = anchor(input());
  for (int i = 0; i < 11; i++) x = toy_tanh(graph, x);
  uses = toy_finish(graph, NODES(x, toy_concat(graph, 1, NODES(input(), input(), input(), input(), input()))));
  fuse(&multi_output, &(FusionRule){.accepts_producer = any_producer, .max_operands = 2, .max_concat_inputs = 2}, NULL);
  assert_int_equal(fusion.groups.items[0]->value_count, 9);
  assert_int_equal(fusion.groups.count, 1 + 2 + 3);
}

TEST(a_view_gets_no_group_and_its_inputs_are_stored) {
  Node *part = toy_tanh(graph, input()), *concat = toy_concat(graph, 1, NODES(part, anchor(input())));
  Node *flat = toy_reshape(graph, concat, SHAPE(32));
  Node *cheap = toy_concat(graph, 1, NODES(toy_tanh(graph, input()), toy_tanh(graph, input())));
  uses = toy_finish(graph, NODES(flat, cheap));
  Aliases aliases;
  assert_ok(aliases_find(uses, &(AliasPolicy){NULL, any_placement}, &graph->arena, &aliases));
  fuse(NULL, &inlining, &aliases);
  assert_true(!group_of(concat) && !group_of(flat));
  assert_ptr_equal(group_root(group_of(part)), part);
  assert_int_equal(group_of(cheap)->producers.count, 2);
}

// ---- Any graph, replayed kernel by kernel

static void assert_at_hand(const Group *group, const Node *node, const bool *in_memory) {
  if (group_has_value(group, node)) return;
  if (!fusion_is_inlined(&fusion, node)) {
    assert_true(in_memory[node->index] || node->input_count == 0 || node_is_empty(node));
    return;
  }
  bool listed = false;
  for (size_t i = 0; i < group->producers.count; i++) listed |= group->producers.items[i] == node;
  assert_true(listed);
  for (int i = 0; i < node->input_count; i++) assert_at_hand(group, node->inputs[i], in_memory);
}

static void replay(void) {
  bool *in_memory = ARENA_NEW(&graph->arena, bool, graph->nodes.count);
  for (size_t i = 0; i < fusion.groups.count; i++) {
    for (const Group *group = fusion.groups.items[i]; group; group = group->next_sibling)
      for (const Node **value = group->values; value < group->values + group->value_count; value++)
        for (int j = 0; j < (*value)->input_count; j++) assert_at_hand(group, (*value)->inputs[j], in_memory);
    for (const Group *group = fusion.groups.items[i]; group; group = group->next_sibling)
      for (int32_t j = group->rule->multi_output ? 0 : group->value_count - 1; j < group->value_count; j++)
        in_memory[group->values[j]->index] = group_value_escapes(uses, group, group->values[j]);
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    assert_at_hand(&(Group){0}, graph->outputs.items[i].node, in_memory);
}

TEST(every_kernel_finds_what_it_reads_whatever_the_rules_accept) {
  const FusionRule *const firsts[] = {NULL, &single_output, &multi_output, &greedy}, *const lasts[] = {&alone,
                                                                                                       &inlining};
  for (uint64_t seed = 1; seed <= 200; seed++) {
    graph_free(graph);
    assert_non_null(graph = seed % 2 ? op_graph(seed / 2, 64) : layer_graph(seed, KILN_PRECISION_FP32, 8));
    uses = toy_finish(graph, (Node *[]){NULL});
    for (size_t i = 0; i < COUNT_OF(firsts) * COUNT_OF(lasts); i++) {
      fuse(firsts[i / 2], lasts[i % 2], NULL);
      replay();
    }
  }
}

int main(void) {
#define CASE(name) cmocka_unit_test_setup_teardown(name, create, destroy)
  const struct CMUnitTest tests[] = {
      CASE(an_epilogue_waits_for_its_other_operands),
      CASE(only_a_multi_output_kernel_goes_past_a_value_that_escapes),
      CASE(a_group_never_waits_for_what_reads_it),
      CASE(a_consumer_reads_values_only_at_its_own_index),
      CASE(a_producer_is_inlined_in_every_reader_or_in_none),
      CASE(an_anchor_is_inlined_once_and_only_at_the_index_of_the_result),
      CASE(siblings_share_a_kernel_unless_one_waits),
      CASE(limits_cut_long_chains_and_wide_concats),
      CASE(a_view_gets_no_group_and_its_inputs_are_stored),
      CASE(every_kernel_finds_what_it_reads_whatever_the_rules_accept),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
