// Attention, a block of one head's queries at a time, so that scores never leave the cache. Queries are read where the
// projection left them. A thread packs each key head's keys and values once, as panels for the GEMM kernel.
#include "graph/attention.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/select/tactics/batched_gemm.h"
#include "backends/cpu/select/tactics/loops.h"
#include "backends/cpu/select/tactics/panels.h"

// The weighted sum takes KEY_BLOCK keys at a time, whose values stay in the nearest cache.
enum { QUERY_BLOCK = 48, KEY_BLOCK = 128 };

typedef struct Attention {
  const Kernels *kernels;
  AttentionSizes sizes;
  Shape scores;
  int64_t modifier_strides[MAX_SCORE_MODIFIERS][MAX_RANK];
  int64_t samples, blocks, key_panel, score_stride;
  Panels value_panels;
  size_t values_at, queries_at, scores_at;  // floats into the scratch, which starts with the keys
  bool skips_hidden_keys;
} Attention;

// Some queries of one head, and how many keys any of them sees.
typedef struct Queries {
  int64_t sample, head, first, count, keys;
} Queries;

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_ATTENTION;
}

static kiln_status claim(Planner *planner, Step *step) {
  (void)planner;
  step->strided = true;
  return step_add_node_inputs(step);
}

static size_t whole_lines(int64_t floats) { return (size_t)round_up(floats, CPU_ALIGNMENT / sizeof(float)); }

static kiln_status prepare(Planner *planner, Step *step) {
  const Node *node = step->node;
  const Kernels *kernels = planner->settings->kernels;
  const AttentionSizes sizes = attention_sizes(node);
  Attention *a = step->plan = ARENA_NEW(&planner->program->arena, Attention, 1);
  if (!a) return error_status();
  *a = (Attention){kernels,
                   sizes,
                   attention_scores_shape(node),
                   .samples = shape_product(&node->shape, 0, node->shape.rank - 2).size,
                   .blocks = divide_up(sizes.queries, QUERY_BLOCK),
                   .key_panel = (int64_t)kernels->gemm->panel_vectors * kernels->lanes,
                   .score_stride = batched_gemm_stride(sizes.keys),
                   .value_panels = panels_for(kernels, 1, (int32_t)sizes.value_size, 1),
                   .skips_hidden_keys = attention_can_skip_hidden_keys(node)};
  for (int32_t i = ATTENTION_MODIFIERS; i < node->input_count; i++)
    operand_strides(&step->inputs.items[i], a->modifier_strides[i - ATTENTION_MODIFIERS]);
  const int64_t rows = min64(sizes.queries, QUERY_BLOCK);
  a->values_at = whole_lines(sizes.keys * sizes.head_size);
  a->queries_at = a->values_at + whole_lines(sizes.keys * sizes.value_size);
  a->scores_at = a->queries_at + whole_lines(rows * sizes.head_size);
  step->scratch_bytes = (a->scores_at + (size_t)(rows * a->score_stride)) * sizeof(float);
  step->parts = planner_parts(planner, node_flops(node) / (4 * kernels->lanes));
  return KILN_OK;
}

static float *token_of(const Operand *operand, const Job *job, int64_t token, int64_t column) {
  return (float *)operand_data(operand, job) + token * operand->stride + column;
}

static void pack_head(const Step *step, const Job *job, int64_t sample, int64_t key_head) {
  const Attention *a = step->plan;
  const Operand *k = &step->inputs.items[ATTENTION_KEY], *v = &step->inputs.items[ATTENTION_VALUE];
  const int64_t keys = a->sizes.keys, depth = a->sizes.head_size;
  float *packed = job->scratch;
  for (int64_t first = 0; first < keys; first += a->key_panel) {
    const int64_t width = min64(a->key_panel, keys - first);
    a->kernels->transpose(token_of(k, job, sample * keys + first, key_head * depth), k->stride, width, depth,
                          packed + first * depth, width);
  }
  for (int32_t i = 0; i < panel_count(&a->value_panels); i++) {
    const Panel panel = panel_at(&a->value_panels, i);
    panel_copy(panel, token_of(v, job, sample * keys, key_head * a->sizes.value_size), keys, v->stride,
               packed + a->values_at + panel.first * keys);
  }
}

static void multiply(const Attention *a, const float *x, int64_t x_stride, int64_t rows, int64_t depth,
                     const float *panel, int64_t columns, float *out, int64_t out_stride, bool adds) {
  static const ptrdiff_t whole = 0;
  a->kernels->gemm->multiply(&(Gemm){
      .input = x,
      .pixel_step = x_stride * (ptrdiff_t)sizeof(float),
      .row_pixels = INT32_MAX,
      .segment_offsets = &whole,
      .segment_count = 1,
      .segment_length = (int32_t)depth,
      .weights = panel,
      .pixels = (int32_t)rows,
      .columns = (int32_t)columns,
      .epilogue = {NULL, adds ? out : NULL, out, out_stride, out_stride, -INFINITY, INFINITY},
  });
}

// Multiplies each row by its own factor, or with a `step` of 0 all by the same.
static void scale_rows(const Attention *a, Plane x, const float *factors, ptrdiff_t step, int64_t rows, int64_t columns,
                       float *out, ptrdiff_t out_stride) {
  a->kernels->map->apply[MAP_MULTIPLY](
      &(MapBlock){x, {factors, step, true}, out, out_stride, (int32_t)rows, (int32_t)columns});
}

static void score(const Step *step, const Job *job, const Queries *queries) {
  const Attention *a = step->plan;
  const Operand *q = &step->inputs.items[ATTENTION_QUERY];
  const int64_t depth = a->sizes.head_size;
  float *scratch = job->scratch, *scaled = scratch + a->queries_at;
  const float *own = token_of(q, job, queries->sample * a->sizes.queries + queries->first, queries->head * depth);
  scale_rows(a, (Plane){own, q->stride}, &step->node->as.attention.scale, 0, queries->count, depth, scaled, depth);
  for (int64_t first = 0; first < queries->keys; first += a->key_panel)
    multiply(a, scaled, depth, queries->count, depth, scratch + first * depth,
             min64(a->key_panel, a->sizes.keys - first), scratch + a->scores_at + first, a->score_stride, false);
}

// Applies one of the node's score modifiers.
static void modify(const Step *step, const Job *job, const Queries *queries, int32_t input) {
  const Attention *a = step->plan;
  const Operand *modifier = &step->inputs.items[input];
  const int64_t *strides = a->modifier_strides[input - ATTENTION_MODIFIERS];
  const int last = a->scores.rank - 1;
  int64_t at = queries->first * strides[last - 1], matrix = queries->sample * a->sizes.heads + queries->head;
  for (int axis = last - 2; axis >= 0; matrix /= a->scores.dims[axis--])
    at += matrix % a->scores.dims[axis] * strides[axis];
  const void *data = operand_data(modifier, job);
  float *scores = (float *)job->scratch + a->scores_at;
  for (int64_t i = 0; i < queries->count; i++, at += strides[last - 1], scores += a->score_stride) {
    if (modifier->node->type == KILN_BOOL)
      a->kernels->attention->mask(scores, queries->keys, (const uint8_t *)data + at, strides[last],
                                  step->node->as.attention.masked_score);
    else
      a->kernels->attention->add_bias(scores, queries->keys, (const float *)data + at, strides[last]);
  }
}

// Applies the causal mask to one query's scores, turns them into weights, and gives the sum of those.
static float weigh(const Step *step, float *scores, int64_t position, int64_t keys) {
  static const uint8_t hidden = false;
  const Attention *a = step->plan;
  const AttentionAttributes *attributes = &step->node->as.attention;
  const int64_t seen = attributes->causal ? min64(position + 1, keys) : keys;
  if (a->skips_hidden_keys) {
    memset(scores + seen, 0, (size_t)(keys - seen) * sizeof(float));
    return a->kernels->attention->weigh(scores, seen);
  }
  a->kernels->attention->mask(scores + seen, keys - seen, &hidden, 0, attributes->masked_score);
  return a->kernels->attention->weigh(scores, keys);
}

static void attend(const Step *step, const Job *job, const Queries *queries) {
  const Attention *a = step->plan;
  const int64_t stride = step->output.stride, width = a->sizes.value_size;
  float *scratch = job->scratch, *scores = scratch + a->scores_at, factors[QUERY_BLOCK];
  float *out = token_of(&step->output, job, queries->sample * a->sizes.queries + queries->first, queries->head * width);
  score(step, job, queries);
  for (int32_t i = ATTENTION_MODIFIERS; i < step->node->input_count; i++) modify(step, job, queries, i);
  for (int64_t i = 0; i < queries->count; i++)
    factors[i] = 1 / weigh(step, scores + i * a->score_stride, queries->first + i, queries->keys);
  for (int32_t i = 0; i < panel_count(&a->value_panels); i++) {
    const Panel panel = panel_at(&a->value_panels, i);
    const float *values = scratch + a->values_at + panel.first * a->sizes.keys;
    for (int64_t first = 0; first < queries->keys; first += KEY_BLOCK)
      multiply(a, scores + first, a->score_stride, queries->count, min64(KEY_BLOCK, queries->keys - first),
               values + first * panel.columns, panel.columns, out + panel.first, stride, first > 0);
  }
  // A query with no keys gets 0 times infinity, which is the NaN that softmax gives it.
  scale_rows(a, (Plane){out, stride}, factors, 1, queries->count, width, out, stride);
  for (int64_t i = 0; step->node->as.attention.zeroes_empty_rows && i < queries->count; i++)
    if (isinf(factors[i])) memset(out + i * stride, 0, (size_t)width * sizeof(float));
}

static void run(const Step *step, const Job *job) {
  const Attention *a = step->plan;
  const AttentionSizes *sizes = &a->sizes;
  const IndexRange units = job_range(job, a->samples * sizes->heads * a->blocks);
  for (int64_t unit = units.first, packed = -1; unit < units.end; unit++) {
    // Early and late blocks take turns, so that threads get equal shares of a causal head.
    const int64_t turn = unit % a->blocks, block = turn % 2 ? a->blocks - 1 - turn / 2 : turn / 2;
    const int64_t head = unit / a->blocks, key_head = head / (sizes->heads / sizes->key_heads);
    Queries queries = {head / sizes->heads, head % sizes->heads, block * QUERY_BLOCK};
    queries.count = min64(QUERY_BLOCK, sizes->queries - queries.first);
    queries.keys = a->skips_hidden_keys ? min64(queries.first + queries.count, sizes->keys) : sizes->keys;
    if (key_head != packed) pack_head(step, job, queries.sample, key_head % sizes->key_heads);
    packed = key_head;
    attend(step, job, &queries);
  }
}

const Tactic cpu_tactic_attention = {"attention", accepts, claim, prepare, run};
