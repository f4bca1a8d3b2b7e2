// Chooses INT8 for the GEMMs, which here are convolutions and dense layers, and then for the activations that lead from
// one such GEMM to another.
#include "passes/int8_choice.h"

#include <math.h>
#include <stdlib.h>

#include "ops/composites.h"
#include "passes/affine.h"
#include "passes/rewrite.h"

// A GEMM on a single pixel with less than these shares of the work and of the weights, such as a squeeze-and-excite
// gate, would gain nothing and may cost accuracy.
#define NEGLIGIBLE_WORK 0.002
#define NEGLIGIBLE_WEIGHTS 0.05
// Two GEMMs that share their accumulators round their weights more coarsely, but neither result is requantised. This
// bounds the growth in the variance of the weights' rounding error.
#define MOST_NOISE_GROWTH 2

static bool heads_a_chain(const Node *node) { return node_is_product(node) || node->op == OP_MAP; }

bool *find_chain_interiors(const Graph *graph) {
  bool *interior = HEAP_NEW(bool, graph->nodes.count);
  for (size_t i = 0; interior && i < graph->nodes.count; i++) {
    const Node *map = graph->nodes.items[i], *latest = NULL;
    for (int j = 0; map->op == OP_MAP && j < map->input_count; j++) {
      const Node *operand = map->inputs[j];
      if (operand->uses == 1 && heads_a_chain(operand) && shape_equal(&operand->shape, &map->shape) &&
          (!latest || operand->index > latest->index))
        latest = operand;
    }
    if (latest) interior[latest->index] = true;
  }
  return interior;
}

// f(s x) = s f(x) for s > 0; for a ReLU6, as long as s x stays below 6.
static bool is_rectifier(const Node *node) {
  return node_is_map(node, MAP_LEAKY_RELU) ||
         (node_is_map(node, MAP_CLAMP) && node->as.map.a == 0 && node->as.map.b > 0);
}

Node **find_equalisers(const Graph *graph) {
  Node **producers = HEAP_NEW(Node *, graph->nodes.count);
  Convolution c;
  for (size_t i = 0; producers && i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    Node *source = is_rectifier(node) && node->inputs[0]->uses == 1 ? node->inputs[0] : node;
    if (convolution_of(source, &c)) producers[i] = source;
    const bool is_depthwise = convolution_of(node, &c) && c.groups == c.channels;
    for (int j = is_depthwise; j < node->input_count; j++) producers[node->inputs[j]->index] = NULL;
  }
  for (size_t i = 0; producers && i < graph->outputs.count; i++) producers[graph->outputs.items[i].node->index] = NULL;
  return producers;
}

bool node_keeps_quantisation(const Node *node) {
  if (node->op == OP_PAD) return node->as.pad.mode != PAD_CONSTANT || node->as.pad.value == 0;
  if (node->op == OP_REDUCE) return node->as.reduce.reduction == REDUCE_MAX;
  return node->op == OP_RESHAPE || node->op == OP_TRANSPOSE || node->op == OP_SLICE || node->op == OP_CONCAT ||
         node->op == OP_POOL || node->op == OP_RESIZE;
}

// It does not magnify an error in its operands.
static bool is_well_conditioned(const Node *node) {
  static const bool maps[MAP_FUNCTION_COUNT] = {
      [MAP_COPY] = true,       [MAP_ADD] = true,        [MAP_SUBTRACT] = true, [MAP_MULTIPLY] = true,
      [MAP_MINIMUM] = true,    [MAP_MAXIMUM] = true,    [MAP_CLAMP] = true,    [MAP_PRELU] = true,
      [MAP_LEAKY_RELU] = true, [MAP_ELU] = true,        [MAP_SIGMOID] = true,  [MAP_HARD_SIGMOID] = true,
      [MAP_SWISH] = true,      [MAP_HARD_SWISH] = true, [MAP_TANH] = true,     [MAP_GELU] = true,
      [MAP_GELU_TANH] = true,
  };
  if (node->op == OP_MAP) return maps[node->as.map.function];
  return node_keeps_quantisation(node) || (node->op == OP_REDUCE && node->as.reduce.reduction == REDUCE_MEAN);
}

static bool is_one_pixel(const Node *node) { return node_elements(node) == shape_last(&node->shape); }

typedef struct Role {
  bool follows_gemm;  // through well-conditioned nodes
  bool leads_to_gemm;
  bool is_operand;  // of a GEMM, perhaps after data movement
  bool needed_in_fp32;
  int32_t group;  // a node that has the same quantisation; the chain of these ends at one that points to itself
} Role;

typedef struct Chooser {
  const Graph *graph;
  const bool *keep_float;
  const Calibration *calibration;
  bool *interior, *brittle;
  Role *roles;
  Int8Choice *choices;
} Chooser;

static void choose_gemms(const Chooser *chooser) {
  const Graph *graph = chooser->graph;
  Convolution c;
  double work = 0, weights = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    work += node_flops(graph->nodes.items[i]);
    if (convolution_of(graph->nodes.items[i], &c)) weights += (double)node_elements(c.kernel);
  }
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (convolution_of(node, &c) && !chooser->keep_float[i] && node_flops(node) > 0 &&
        chooser->calibration->nodes[c.input->index].has_range) {
      const bool negligible = is_one_pixel(node) && node_flops(node) < NEGLIGIBLE_WORK * work &&
                              (double)node_elements(c.kernel) < NEGLIGIBLE_WEIGHTS * weights;
      chooser->choices[i].is_int8_gemm = !negligible && constant_is_finite(c.kernel);
    }
    bool follows = chooser->choices[i].is_int8_gemm;
    for (int j = 0; is_well_conditioned(node) && j < node->input_count; j++)
      follows |= chooser->roles[node->inputs[j]->index].follows_gemm;
    chooser->roles[i] = (Role){.follows_gemm = follows, .group = node->index};
  }
}

static bool can_share_accumulators(const Chooser *chooser, const Node *gemm, const Node *sum, Convolution *c) {
  return chooser->choices[gemm->index].is_int8_gemm && gemm->uses == 1 && shape_equal(&gemm->shape, &sum->shape) &&
         convolution_of(gemm, c) && c->groups == 1 && c->channels > 1 && c->kernel->uses == 1;
}

// A GEMM's rounded weights add noise in proportion to its depth, and to the square of its accumulators' scale.
static double noise_growth(const Chooser *chooser, const Convolution c[2], float *peaks) {
  double spans[2], apart = 0, together = 0;
  for (int i = 0; i < 2; i++) {
    const ValueRange range = chooser->calibration->nodes[c[i].input->index].range;
    spans[i] = (double)fmaxf(range.high, 0) - fminf(range.low, 0);
    kernel_peaks(&c[i], peaks + i * c->filters);
  }
  for (int32_t f = 0; f < c->filters; f++) {
    const double steps[] = {spans[0] * peaks[f], spans[1] * peaks[c->filters + f]}, shared = fmax(steps[0], steps[1]);
    for (int i = 0; i < 2; i++) {
      apart += steps[i] * steps[i] * (double)kernel_rows(&c[i]);
      together += shared * shared * (double)kernel_rows(&c[i]);
    }
  }
  return together / apart;
}

// TensorRT, for which symmetric ranges are, wants an int8 shortcut instead.
static kiln_status choose_shared_accumulators(const Chooser *chooser) {
  for (size_t i = 0; i < chooser->graph->nodes.count && !chooser->calibration->symmetric; i++) {
    const Node *sum = chooser->graph->nodes.items[i];
    Convolution c[2];
    if (!node_is_map(sum, MAP_ADD) || !can_share_accumulators(chooser, sum->inputs[0], sum, &c[0]) ||
        !can_share_accumulators(chooser, sum->inputs[1], sum, &c[1]))
      continue;
    float *peaks = HEAP_NEW(float, 2 * (size_t)c->filters);
    if (!peaks) return error_status();
    const bool pairs = noise_growth(chooser, c, peaks) <= MOST_NOISE_GROWTH;
    free(peaks);
    for (int j = 0; pairs && j < 2; j++) {
      chooser->choices[sum->inputs[j]->index].shares_accumulators_with = sum->inputs[1 - j];
      chooser->interior[sum->inputs[j]->index] = true;
    }
  }
  return KILN_OK;
}

static void choose_activations(const Chooser *chooser) {
  const Graph *graph = chooser->graph;
  for (size_t i = 0; i < graph->outputs.count; i++)
    chooser->roles[graph->outputs.items[i].node->index].needed_in_fp32 = true;
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    Role *role = &chooser->roles[i];
    Int8Choice *choice = &chooser->choices[i];
    const Calibrated *calibrated = &chooser->calibration->nodes[i];
    role->needed_in_fp32 |= op_is_control_flow(node->op) || chooser->brittle[i] || holds_moments(node) ||
                            !calibrated->has_range || (chooser->keep_float[i] && !node_is_product(node));
    choice->is_int8 = node_is_narrow_real(node) && node->input_count && !chooser->interior[i] &&
                      !role->needed_in_fp32 && role->leads_to_gemm &&
                      (role->is_operand || (role->follows_gemm && !is_one_pixel(node)));
    choice->equalised = choice->is_int8 && calibrated->factors;
    choice->range = choice->equalised ? calibrated->equalised_range : calibrated->range;

    for (int j = 0; j < node->input_count; j++) {
      Role *operand = &chooser->roles[node->inputs[j]->index];
      operand->leads_to_gemm |= choice->is_int8_gemm || (role->leads_to_gemm && is_well_conditioned(node));
      operand->is_operand |= choice->is_int8_gemm || (role->is_operand && node_keeps_quantisation(node));
      operand->needed_in_fp32 |= node_is_product(node) || op_is_composite(node->op)
                                     ? !choice->is_int8_gemm
                                     : role->needed_in_fp32 && node_keeps_quantisation(node);
    }
  }
}

static int32_t group_of(Role *roles, int32_t index) {
  while (roles[index].group != index) index = roles[index].group = roles[roles[index].group].group;
  return index;
}

ValueRange range_hull(ValueRange a, ValueRange b) { return (ValueRange){fminf(a.low, b.low), fmaxf(a.high, b.high)}; }

// A group's range covers those of the members that bring values into it.
static void share_ranges(const Chooser *chooser) {
  const Graph *graph = chooser->graph;
  Int8Choice *choices = chooser->choices;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (!choices[i].is_int8 || !node_keeps_quantisation(node)) continue;
    bool brings_values = false;
    for (int j = 0; j < node->input_count; j++) brings_values |= !choices[node->inputs[j]->index].is_int8;
    if (!brings_values) choices[i].range = (ValueRange){0, 0};
    for (int j = 0; j < node->input_count; j++) {
      if (!choices[node->inputs[j]->index].is_int8) continue;
      const int32_t group = group_of(chooser->roles, node->inputs[j]->index);
      chooser->roles[group].group = node->index;
      choices[i].range = range_hull(choices[i].range, choices[group].range);
    }
  }
  for (size_t i = 0; i < graph->nodes.count; i++)
    choices[i].range = choices[group_of(chooser->roles, (int32_t)i)].range;
}

Int8Choice *choose_int8(const Graph *graph, const bool *keep_float, const Calibration *calibration) {
  Chooser chooser = {graph, keep_float, calibration, find_chain_interiors(graph), find_brittle_nodes(graph)};
  chooser.roles = HEAP_NEW(Role, graph->nodes.count);
  if (chooser.interior && chooser.brittle && chooser.roles) chooser.choices = HEAP_NEW(Int8Choice, graph->nodes.count);
  if (chooser.choices) choose_gemms(&chooser);
  if (chooser.choices && choose_shared_accumulators(&chooser) == KILN_OK) {
    choose_activations(&chooser);
    share_ranges(&chooser);
  } else {
    free(chooser.choices);
    chooser.choices = NULL;
  }
  free(chooser.interior);
  free(chooser.brittle);
  free(chooser.roles);
  return chooser.choices;
}
