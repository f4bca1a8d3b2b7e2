// The forms of the ops that work along an axis.
#include "backends/cuda/compile/general/forms.h"

enum {
  LOADS_IN_FLIGHT = 4,  // so many loads take a thread no longer than one
  MOST_KEPT = 32        // elements of a row that a thread holds in registers
};

// Integers accumulate in 64 bits, and wrap round to their own type afterwards.
static void print_number_type(Generator *generator, const Node *node) {
  emit(generator->kernel, "typedef %s Number;\n", arithmetic_type_name(node_arithmetic(node)));
}

// How many threads share each of `teams` runs of `items` loads. Up to `coalesced` of them read side by side, which is
// always worth it; more are added only while the device has threads to spare.
static int team_size(const Generator *generator, int64_t teams, int64_t items, int coalesced, int most) {
  const Target *target = generator->network->target;
  const int64_t room = (int64_t)target->multiprocessors * target->multiprocessor_threads / 2;
  int size = 1;
  while (size < coalesced && size < items) size *= 2;
  while (size < most && items > (int64_t)size * LOADS_IN_FLIGHT && teams * size < room) size *= 2;
  return size;
}

// Fills blocks with whole teams, and gives each warp `bytes` of shared memory when a team is more than one warp.
static void launch_teams(Generator *generator, Size teams, int size, int bytes) {
  Kernel *kernel = generator->kernel;
  kernel->threads = (int32_t)max64(size, size_is_free(teams) ? 128 : min64(128, round_up(teams * size, 32)));
  kernel->blocks = divided_up(generator, times(generator, teams, size), kernel->threads);
  kernel->shared_bytes = size > 32 ? kernel->threads / 32 * bytes : 0;
}

void form_reduce(Generator *generator, const Node *node) {
  static const char *const names[] = {
      [REDUCE_SUM] = "Sum", [REDUCE_MEAN] = "Mean",      [REDUCE_PRODUCT] = "Product", [REDUCE_MIN] = "Min",
      [REDUCE_MAX] = "Max", [REDUCE_ARG_MIN] = "ArgMin", [REDUCE_ARG_MAX] = "ArgMax"};
  const ReduceAttributes *reduce = &node->as.reduce;
  const Node *input = node->inputs[0];
  const Network *network = generator->network;
  const Extents x =
      extents_around(generator, &input->shape, reduce->first_axis, reduce->first_axis + reduce->axis_count);
  const bool along_rows = x.inner == 1;
  const int width =
      (int)min64(8, form_width(generator, along_rows ? x.length : x.inner, element_count(network, input)));
  const int results = along_rows ? 1 : width;
  const int64_t items = typical_size(network, x.length) / (along_rows ? width : 1);
  const Size columns = divided_up(generator, element_count(network, node), results);
  // Neighbouring threads read a whole cache line, or less of one when that makes use of more multiprocessors.
  int side_by_side = 1;
  while (side_by_side < 8 && side_by_side * results < typical_size(network, x.inner)) side_by_side *= 2;
  while (side_by_side * width * group_narrowest_element(generator->group) > 32 && side_by_side > 1 &&
         typical_size(network, columns) / side_by_side < network->target->multiprocessors)
    side_by_side /= 2;
  const Size teams = divided_up(generator, columns, side_by_side);
  const int most = form_most_threads(generator) / (node_is_narrow_real(input) ? 1 : 2) / side_by_side;
  const int parts = team_size(generator, typical_size(network, teams) * side_by_side, items, along_rows ? 32 : 1, most);
  const int64_t batch = min64(max64(divide_up(items, parts), 1), width > 4 ? 4 : 8);

  print_number_type(generator, input);
  emit(generator->kernel, "typedef %s<Number, %s> Reduction;\n", names[reduce->reduction],
       node_is_narrow_real(input) ? "float"
       : input->type == KILN_BOOL ? "bool"
                                  : element_type_name(input->type));
  FORM_CONSTANTS(generator, {"WIDTH", width}, {"RESULTS", results}, {"SIDE_BY_SIDE", side_by_side}, {"PARTS", parts},
                 {"BATCH", batch});
  FORM_SIZES(generator, {"length", x.length}, {"inner", x.inner}, {"columns", columns});
  launch_teams(generator, teams, side_by_side * parts, side_by_side * results * (node_is_narrow_real(input) ? 8 : 16));
  expression_operand(generator, "x", input, width);
  expression_epilogue(generator, results);
}

void form_rows(Generator *generator, const Node *node) {
  const Network *network = generator->network;
  const Extents x = extents_around(generator, &node->shape, (int)max64(node->shape.rank - 1, 0), node->shape.rank);
  const Size rows = times(generator, x.outer, size_minimum(sizes_of(network), x.length, 1));
  const int64_t length = typical_size(network, x.length);
  const int width = (int)min64(8, form_width(generator, x.length, element_count(network, node))),
            most = form_most_threads(generator);
  int team = team_size(generator, typical_size(network, rows), length / width, 32, most);
  while (team < most && length > (int64_t)team * MOST_KEPT) team *= 2;
  // A norm comes nearest to the rate of a copy with about three loads for each thread, and so with fewer shuffles.
  while (node->op == OP_NORMALIZE && team > 4 && team <= 32 && length / width <= 3L * (team / 2) &&
         typical_size(network, rows) * team >= (int64_t)network->target->multiprocessors * 512)
    team /= 2;
  // A row of a free length stays in registers until it is twice as long as is typical.
  const int64_t rounds = size_is_free(x.length) ? min64(divide_up(2 * length / width + 1, team), MOST_KEPT / width)
                         : length <= (int64_t)team * MOST_KEPT ? divide_up(length / width, team)
                                                               : 1;
  FORM_CONSTANTS(generator, {"WIDTH", width}, {"TEAM", team}, {"ROUNDS", rounds});
  FORM_SIZES(generator, {"rows", rows}, {"length", x.length});
  if (node->op == OP_SOFTMAX) {
    FORM_CONSTANTS(generator, {"LOGARITHM", node->as.softmax.logarithm});
  } else {
    FORM_CONSTANTS(generator, {"UNCENTRED", node->as.normalize.uncentred});
    emit(generator->kernel, "static DEVICE float epsilon() { return %s; }\n",
         float_text(node->as.normalize.epsilon).text);
  }
  launch_teams(generator, rows, team, 2 * sizeof(float));
  expression_operand(generator, "x", node->inputs[0], width);
  expression_epilogue(generator, width);
}

void form_scan(Generator *generator, const Node *node) {
  const ScanAttributes *scan = &node->as.scan;
  const Extents x = extents_around(generator, &node->shape, scan->axis, scan->axis + 1);
  const Size runs = times(generator, x.outer, x.inner);
  const int width = form_width(generator, x.inner, runs);
  print_number_type(generator, node);
  FORM_SIZES(generator, {"length", x.length}, {"inner", x.inner});
  FORM_CONSTANTS(generator, {"WIDTH", width}, {"PRODUCT", scan->reduction == REDUCE_PRODUCT},
                 {"EXCLUSIVE", scan->exclusive}, {"REVERSE", scan->reverse});
  form_thread_each(generator, divided_up(generator, runs, width));
  expression_operand(generator, "x", node->inputs[0], width);
  expression_epilogue(generator, width);
}

void form_top_k(Generator *generator, const Node *node) {
  const Node *input = node->inputs[0];
  const int width = power_of_two_in(generator, shape_last(&input->shape), 4);
  FORM_CONSTANTS(generator, {"WIDTH", width});
  FORM_SIZES(generator, {"length", shape_last(&input->shape)}, {"k", shape_last(&node->shape)});
  form_thread_each(generator, element_count(generator->network, input));
  expression_operand(generator, "x", input, width);
  expression_epilogue(generator, 1);
}

void form_scatter(Generator *generator, const Node *node) {
  const Size inner = extents_around(generator, &node->shape, 0, 1).inner,
             elements = element_count(generator->network, node);
  const int width = form_width(generator, inner, elements);
  const char *type = expression_type(node);
  FORM_CONSTANTS(generator, {"WIDTH", width});
  FORM_SIZES(generator, {"update_count", element_count(generator->network, node->inputs[1])}, {"inner", inner});
  form_thread_each(generator, divided_up(generator, elements, width));
  emit(generator->kernel, "static DEVICE %s combine(%s update, %s old) { return ", type, type, type);
  expression_conversion(generator->kernel, node, true);
  emit(generator->kernel, "(");
  emit_map(generator->kernel, (Map){node->as.scatter.combine}, node_arithmetic(node),
           (const char *[]){"update", "old"});
  emit(generator->kernel, "); }\n");
  expression_operand(generator, "x", node->inputs[0], width);
  expression_operand(generator, "indices", node->inputs[1], 1);
  expression_operand(generator, "updates", node->inputs[2], width);
  expression_epilogue(generator, width);
}
