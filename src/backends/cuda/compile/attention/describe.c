// Describes an attention op to the search, to the tactics' estimates and to the kernels.
#include "backends/cuda/compile/attention/describe.h"

#include <math.h>

#include "backends/cuda/compile/general/expression.h"
#include "backends/cuda/compile/magnitudes.h"
#include "backends/cuda/compile/tactics/range_checks.h"
#include "base/numbers.h"
#include "graph/attention.h"

static bool accepts_root(const Fusion *fusion, const Node *node) {
  (void)fusion;
  return node->op == OP_ATTENTION;
}

const FusionRule attention_rule = {accepts_root, .max_anchors = 1};

kiln_status describe_attention(const Network *network, const Group *group, Layer *layer) {
  const Node *node = group_root(group), *q = node->inputs[ATTENTION_QUERY];
  LayerPart *part = ARENA_NEW(&network->graph->arena, LayerPart, 1);
  if (!part) return error_status();
  *part = (LayerPart){{node}, 0, (int32_t)shape_last(&node->shape), {node}, {true}, 1};
  *layer = (Layer){LAYER_ATTENTION,
                   .result = image_of(network, node),
                   .is_fp16 = attention_rounds_weights(node),
                   .segments = {{q, image_of(network, q), {{1, 1}, {1, 1}, {1, 1}}, 1}},
                   .parts = part,
                   .segment_count = 1,
                   .part_count = 1,
                   .position = group->position,
                   .group = group};
  for (int i = ATTENTION_KEY; i < node->input_count; i++)
    part->operands[part->operand_count++] = (EpilogueOperand){OPERAND_BROADCAST, node->inputs[i], node->inputs[i]};
  return KILN_OK;
}

// ---- Estimates

static bool heads_are_multiples(const Node *node, int64_t of) {
  const AttentionSizes sizes = attention_sizes(node);
  return sizes.head_size % of == 0 && sizes.value_size % of == 0;
}

AttentionProblem attention_problem(const Problem *problem) {
  const double cycles_by_key = 0.02, cycles_by_pair = 0.06;  // estimates, for a load and the arithmetic
  const Network *network = problem->network;
  const Node *node = problem->layers->parts->anchors[0];
  const AttentionSizes sizes = attention_sizes(node);
  const int64_t queries = max64(typical_size(network, sizes.queries), 1);
  AttentionProblem p = {network,
                        problem->layers,
                        node,
                        max64(typical_elements(network, node) / shape_last(&node->shape) / queries, 1),
                        sizes.heads,
                        queries,
                        max64(typical_size(network, sizes.keys), 1),
                        sizes.head_size,
                        sizes.value_size,
                        attention_can_skip_hidden_keys(node),
                        heads_are_multiples(node, 8)};
  for (int i = ATTENTION_MODIFIERS; i < node->input_count; i++) {
    const Shape *shape = &node->inputs[i]->shape;
    p.modifier_cycles += shape_last(shape) != 1 && shape->dims[shape->rank - 2] != 1 ? cycles_by_pair : cycles_by_key;
  }
  return p;
}

double attention_steps(const AttentionProblem *p, int64_t rows, int64_t keys) {
  if (!p->skips_hidden_keys) return (double)divide_up(p->keys, keys);
  int64_t steps = 0;
  for (int64_t end = rows; end < p->queries + rows; end += rows) steps += divide_up(min64(p->keys, end), keys);
  return (double)steps / (double)divide_up(p->queries, rows);
}

double attention_traffic_cycles(const AttentionProblem *p, int64_t rows) {
  const double token_bytes = (double)(p->head_size + p->value_size) * (p->layer->is_fp16 ? 2 : 4);
  const double tiles = ceil((double)attention_tiles(p, rows) / p->network->target->multiprocessors);
  const double tokens = (double)min64(rows, p->queries) + attention_steps(p, rows, 1);
  return tiles * tokens * token_bytes / BUSY_CACHE_BYTES_PER_CYCLE;
}

// ---- Printing

Size attention_samples(const Network *network, const Node *node) {
  return shape_count(sizes_of(network), &node->shape, 0, node->shape.rank - 2).size;
}

static void emit_dequantization(Kernel *kernel, const Node *node, const char *element) {
  if (node_is_quantized(node))
    emit(kernel, "(%s - (%d)) * %s", element, node->quantization.zero_point, scale_text(node).text);
  else
    emit(kernel, "%s", element);
}

static void emit_operand(Kernel *kernel, const char *name, const Node *node) {
  emit(kernel, "static DEVICE const %s *%s(const Arguments &a) { return a.p%d; }\n", element_type_name(node->type),
       name, kernel_read(kernel, node));
  emit(kernel,
       "static DEVICE Pack<float, WIDTH> read_%s(const Arguments &a, u64 place) {\n"
       "auto x = read<float, WIDTH>(%s(a) + place);\nEACH_LANE(WIDTH) x.at[lane] = ",
       name, name);
  emit_dequantization(kernel, node, "x.at[lane]");
  emit(kernel, ";\nreturn x;\n}\n");
}

// A weighted mean of the values can overflow only if they are wider than the result.
static void emit_output(Kernel *kernel, const Network *network, const Node *node) {
  emit(kernel, "static DEVICE %s *output(const Arguments &a) { return a.p%d; }\n", element_type_name(node->type),
       kernel_write(kernel, node));
  emit(kernel, "static DEVICE void write(const Arguments &a, u64 place, float x) {\n");
  if (node->type == KILN_FLOAT16 &&
      may_overflow_fp16(stored_magnitude(network->magnitudes, node->inputs[ATTENTION_VALUE])))
    emit(kernel, "fail_check_if(exceeds_fp16(x) && is_finite(x), a.p%d);\n",
         kernel_check(kernel, CHECK_FP16_RANGE, node));
  if (node_is_quantized(node))
    emit(kernel, "output(a)[place] = quantize<%d>(x, %s);\n}\n", node->quantization.zero_point,
         inverse_scale_text(node).text);
  else
    emit(kernel, "put(output(a) + place, x);\n}\n");
}

static void emit_modifier_row(Kernel *kernel, const Network *network, const Node *node, const Node *modifier) {
  Generator generator = {network, .kernel = kernel};
  const Shape scores = attention_scores_shape(node);
  const int heads = scores.rank - 3;
  Shape stored = modifier->shape;
  stored.dims[stored.rank - 1] = placement_of(network, modifier)->pitch;
  const StridedWalk walk = walk_broadcasting(&generator, &stored, &scores, heads);
  emit(kernel, ", a.p%d + (", kernel_read(kernel, modifier));
  walk_emit(&generator, walk, 0);
  emit(kernel, " + head * %s", SIZE_CODE(kernel, walk.strides[heads]));
  emit(kernel, " + query * %s)", SIZE_CODE(kernel, walk.strides[heads + 1]));
}

static void emit_modifiers(Kernel *kernel, const Network *network, const Node *node) {
  const FloatText masked = float_text(node->as.attention.masked_score);
  emit(kernel, "struct Modifiers {\nint query;\n");
  for (int i = ATTENTION_MODIFIERS; i < node->input_count; i++)
    emit(kernel, "const %s *row%d;\n", element_type_name(node->inputs[i]->type), i);
  emit(kernel,
       "};\nstatic DEVICE Modifiers modifiers(const Arguments &a, u32 i0, u32 head, u32 query) {\nreturn {(int)query");
  for (int i = ATTENTION_MODIFIERS; i < node->input_count; i++)
    emit_modifier_row(kernel, network, node, node->inputs[i]);
  emit(kernel,
       "};\n}\ntemplate <int N>\nstatic DEVICE void modify(const Modifiers &m, int key, bool exists, float *scores) {\n"
       "EACH_LANE(N) scores[lane] *= scale();\n");
  for (int i = ATTENTION_MODIFIERS; i < node->input_count; i++) {
    const Node *modifier = node->inputs[i];
    emit(kernel, "{\nconst auto x = modifier_at<N, %d>(m.row%d, key, exists);\nEACH_LANE(N) scores[lane] ",
         shape_last(&modifier->shape) != 1, i);
    if (modifier->type == KILN_BOOL) {
      emit(kernel, "= x.at[lane] ? scores[lane] : %s", masked.text);
    } else {
      emit(kernel, "+= ");
      emit_dequantization(kernel, modifier, "to_float(x.at[lane])");
    }
    emit(kernel, ";\n}\n");
  }
  if (node->as.attention.causal && !attention_can_skip_hidden_keys(node))
    emit(kernel, "EACH_LANE(N) if (key + lane > m.query) scores[lane] = %s;\n", masked.text);
  emit(kernel, "}\n");
}

void emit_attention(Kernel *kernel, const Network *network, const Layer *layer) {
  static const char *const names[] = {"q", "k", "v"};
  const Node *node = layer->parts->anchors[0];
  const AttentionAttributes *attention = &node->as.attention;
  const AttentionSizes sizes = attention_sizes(node);
  const bool skips = attention_can_skip_hidden_keys(node);
  // The kernels' quicker path multiplies scores of up to -1e30 by the scale.
  const bool is_modified = node->input_count > ATTENTION_MODIFIERS || (attention->causal && !skips) ||
                           attention->scale < 1e-6f || attention->scale > 1e6f;
  emit(kernel, "struct Attention {\nenum { HEADS = %d, HEADS_PER_KEY = %d, HEAD_SIZE = %d, VALUE_SIZE = %d };\n",
       attention->heads, attention->heads / attention->key_heads, (int)sizes.head_size, (int)sizes.value_size);
  emit(kernel, "enum { Q_PITCH = %d, K_PITCH = %d, V_PITCH = %d, OUTPUT_PITCH = %d };\n",
       (int)placement_of(network, node->inputs[ATTENTION_QUERY])->pitch,
       (int)placement_of(network, node->inputs[ATTENTION_KEY])->pitch,
       (int)placement_of(network, node->inputs[ATTENTION_VALUE])->pitch, (int)placement_of(network, node)->pitch);
  emit(kernel, "enum { WIDTH = %d, READS_VECTORS = %d, WRITES_VECTORS = %d };\n", heads_are_multiples(node, 4) ? 4 : 1,
       heads_are_multiples(node, 8), node->type == KILN_FLOAT16 && sizes.value_size % 8 == 0);
  emit(kernel, "enum { SKIPS_HIDDEN_KEYS = %d, ZEROES_EMPTY_ROWS = %d, IS_MODIFIED = %d, KEYS_COME_IN_PAIRS = %d };\n",
       skips, attention->zeroes_empty_rows != 0, is_modified, is_multiple(network, sizes.keys, 2));
  EMIT_SIZES(kernel, {"queries", sizes.queries}, {"keys", sizes.keys});
  emit(kernel, "static DEVICE float scale() { return %s; }\n", float_text(attention->scale).text);
  for (int i = 0; i < ATTENTION_MODIFIERS; i++) emit_operand(kernel, names[i], node->inputs[i]);
  emit_output(kernel, network, node);
  emit_range_check(kernel, "check_scores", node, layer->is_fp16 && !is_modified);
  emit_modifiers(kernel, network, node);
  emit(kernel, "};\n");
}

Size emit_attention_start(Kernel *kernel, const AttentionProblem *p, const char *file, int64_t rows) {
  SizeTable *table = sizes_of(p->network);
  const Size query_tiles = size_divide_up(table, attention_sizes(p->node).queries, rows);
  const Size flat_heads = size_multiply(table, attention_samples(p->network, p->node), p->heads);
  const Size tiles = size_multiply(table, query_tiles, flat_heads);
  emit(kernel, "#include \"%s.cuh\"\n", file);
  emit_attention(kernel, p->network, p->layer);
  emit(kernel, "struct Settings {\n");
  EMIT_SIZES(kernel, {"query_tiles", query_tiles}, {"flat_heads", flat_heads}, {"tiles", tiles});
  return tiles;
}
