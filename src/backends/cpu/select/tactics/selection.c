// Hard suppression, top-k and compaction. The first two order their candidates by keys, in which a value's rank lies
// above its position, so that one comparison of integers also breaks ties.
#include <string.h>

#include "backends/cpu/select/tactics/tactic.h"
#include "graph/overlap.h"

enum { BLOCK = 16 };  // elements that are tested together, in loops that compilers turn into vector code

// NaN comes last, and the two zeros are equal.
static inline uint32_t rank_of(float x) {
  uint32_t bits;
  x += 0.0f;
  memcpy(&bits, &x, sizeof bits);
  return isnan(x) ? 0 : bits >> 31 ? ~bits : bits | 1u << 31;
}

static inline uint64_t key_of(uint32_t rank, int64_t position) { return (uint64_t)rank << 32 | ~(uint32_t)position; }
static inline int32_t position_of(uint64_t key) { return (int32_t) ~(uint32_t)key; }

// Puts a key into the hole at `place` of a heap whose root is the greatest.
static void sift_down(uint64_t *heap, int64_t size, int64_t place, uint64_t key) {
  for (int64_t child; (child = 2 * place + 1) < size; place = child) {
    child += child + 1 < size && heap[child + 1] > heap[child];
    if (heap[child] < key) break;
    heap[place] = heap[child];
  }
  heap[place] = key;
}

static void make_heap(uint64_t *heap, int64_t size) {
  for (int64_t i = size / 2; i-- > 0;) sift_down(heap, size, i, heap[i]);
}

static uint64_t pop(uint64_t *heap, int64_t size) {
  const uint64_t greatest = heap[0];
  sift_down(heap, size - 1, 0, heap[size - 1]);
  return greatest;
}

// ---- Suppression

// Selected boxes, a block at a time.
typedef struct Rectangles {
  float top[BLOCK], left[BLOCK], bottom[BLOCK], right[BLOCK], area[BLOCK];
} Rectangles;

enum { MOST_CLASSES_TOGETHER = 6 * BLOCK };

// A unit of work is one class. With the classes last it is a thread's share of them, in whole cache lines, so that the
// scores are read in as few passes as can be.
static int64_t classes_together(const Step *step) {
  const int64_t classes = step->node->shape.dims[1];
  if (!step->node->as.suppress.classes_last) return 1;
  return min64(classes, min64(round_up(divide_up(classes, step->parts), BLOCK), MOST_CLASSES_TOGETHER));
}

static bool accepts_suppress(const Planner *planner, const Node *node) {
  (void)planner;
  const SuppressAttributes *suppress = &node->as.suppress;
  return node->op == OP_SUPPRESS && node->input_count == SUPPRESS_SIGMA && !suppress->takes_overlaps &&
         !suppress->gives_scores;
}

static kiln_status prepare_suppress(Planner *planner, Step *step) {
  const Node *node = step->node;
  step->parts = planner_parts(planner, (double)node_elements(node->inputs[SUPPRESS_SCORES]));
  step->scratch_bytes = (size_t)(classes_together(step) * suppress_box_count(node)) * sizeof(uint64_t) +
                        (size_t)divide_up(node->shape.dims[2], BLOCK) * sizeof(Rectangles);
  return KILN_OK;
}

static inline bool any_above(const float *scores, float threshold) {
  int32_t any = 0;
  for (int i = 0; i < BLOCK; i++) any |= -(scores[i] > threshold);
  return any;
}

// Lists the candidates of one class whose scores lie together, and gives their number. Nearly all are too low.
static int64_t find_candidates_in_row(const float *scores, int64_t boxes, float threshold, uint64_t *keys) {
  int64_t count = 0;
  for (int64_t first = 0; first < boxes; first += BLOCK) {
    if (first + BLOCK <= boxes && !any_above(scores + first, threshold)) continue;
    for (int64_t box = first, end = min64(first + BLOCK, boxes); box < end; box++) {
      keys[count] = (uint64_t)box;
      count += scores[box] > threshold;
    }
  }
  for (int64_t i = 0; i < count; i++) keys[i] = key_of(rank_of(scores[keys[i]]), (int64_t)keys[i]);
  return count;
}

// The same for `classes` neighbouring classes, each in a row of `keys`.
static void find_candidates(const float *scores, SuppressStrides strides, int64_t boxes, int64_t classes,
                            float threshold, uint64_t *keys, int64_t *counts) {
  if (strides.box == 1) {
    *counts = find_candidates_in_row(scores, boxes, threshold, keys);
    return;
  }
  for (int64_t box = 0; box < boxes; box++) {
    const float *own = scores + box * strides.box;
    for (int64_t first = 0; first < classes; first += BLOCK) {
      if (first + BLOCK <= classes && !any_above(own + first, threshold)) continue;
      for (int64_t i = first; i < min64(first + BLOCK, classes); i++)
        if (own[i] > threshold) keys[i * boxes + counts[i]++] = key_of(rank_of(own[i]), box);
    }
  }
}

static bool overlaps_any(Rectangle box, const Rectangles *selected, int64_t count, float threshold) {
  for (; count > 0; count -= BLOCK, selected++) {
    const int32_t used = (int32_t)min64(count, BLOCK);
    int32_t any = 0;
    for (int32_t i = 0; i < BLOCK; i++) {
      const Rectangle other = {selected->top[i], selected->left[i], selected->bottom[i], selected->right[i],
                               selected->area[i]};
      any |= rectangles_overlap(box, other, threshold) & (i < used);
    }
    if (any) return true;
  }
  return false;
}

static void select_boxes(const float *boxes, int64_t stride, uint64_t *keys, int64_t candidates, float threshold,
                         Rectangles *selected, int32_t *result, int64_t most) {
  int64_t count = 0;
  make_heap(keys, candidates);
  for (; candidates > 0 && count < most; candidates--) {
    const int32_t position = position_of(pop(keys, candidates));
    const float *corners = boxes + position * stride;
    const Rectangle box = rectangle_of(corners[0], corners[1], corners[2], corners[3]);
    if (overlaps_any(box, selected, count, threshold)) continue;
    Rectangles *block = &selected[count / BLOCK];
    const int64_t i = count % BLOCK;
    if (i == 0) memset(block, 0, sizeof *block);
    block->top[i] = box.top, block->left[i] = box.left, block->bottom[i] = box.bottom, block->right[i] = box.right;
    block->area[i] = box.area;
    result[count++] = position;
  }
  memset(result + count, -1, (size_t)(most - count) * sizeof *result);
}

static void run_suppress(const Step *step, const Job *job) {
  const Node *node = step->node;
  const float *inputs[SUPPRESS_SIGMA];
  for (int i = 0; i < SUPPRESS_SIGMA; i++) inputs[i] = operand_data(&step->inputs.items[i], job);
  const SuppressStrides boxes = suppress_strides(node, SUPPRESS_BOXES),
                        scores = suppress_strides(node, SUPPRESS_SCORES);
  const int64_t classes = node->shape.dims[1], most = node->shape.dims[2], length = suppress_box_count(node);
  const int64_t together = classes_together(step), groups = divide_up(classes, together);
  int32_t *result = operand_data(&step->output, job);
  uint64_t *keys = job->scratch;
  const IndexRange units = job_range(job, node->shape.dims[0] * groups);
  for (int64_t unit = units.first; unit < units.end; unit++) {
    const int64_t image = unit / groups, first = unit % groups * together, width = min64(together, classes - first);
    int64_t counts[MOST_CLASSES_TOGETHER] = {0};
    find_candidates(inputs[SUPPRESS_SCORES] + image * scores.image + first * scores.class, scores, length, width,
                    *inputs[SUPPRESS_SCORE_THRESHOLD], keys, counts);
    for (int64_t i = 0; i < width; i++)
      select_boxes(inputs[SUPPRESS_BOXES] + image * boxes.image + (first + i) * boxes.class, boxes.box,
                   keys + i * length, counts[i], *inputs[SUPPRESS_IOU_THRESHOLD],
                   (Rectangles *)(keys + together * length), result + (image * classes + first + i) * most, most);
  }
}

const Tactic cpu_tactic_suppress = {"suppress", accepts_suppress, NULL, prepare_suppress, run_suppress, AS_THEY_ARE};

// ---- Top-k

static bool accepts_top_k(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_TOP_K && (node->inputs[0]->type == KILN_FLOAT32 || node->inputs[0]->type == KILN_INT32);
}

static kiln_status prepare_top_k(Planner *planner, Step *step) {
  enum { CYCLES_PER_ELEMENT = 4 };
  step->parts = planner_parts(planner, CYCLES_PER_ELEMENT * (double)node_elements(step->node->inputs[0]));
  step->scratch_bytes = (size_t)shape_last(&step->node->shape) * sizeof(uint64_t);
  return KILN_OK;
}

// The heap holds the complements of the best k keys so far, so that its root is the one to displace.
static void run_top_k(const Step *step, const Job *job) {
  const Node *x = step->node->inputs[0];
  const int64_t k = shape_last(&step->node->shape), length = shape_last(&x->shape);
  const void *values = operand_data(&step->inputs.items[0], job);
  const bool is_real = x->type == KILN_FLOAT32;
  int32_t *result = operand_data(&step->output, job);
  uint64_t *heap = job->scratch;
  const IndexRange rows = job_range(job, k ? node_elements(step->node) / k : 0);
  for (int64_t row = rows.first; row < rows.end; row++) {
    for (int64_t i = 0, at = row * length; i < length; i++, at++) {
      if (is_real && i >= k && i % BLOCK == 0 && i + BLOCK <= length) {
        const float *own = (const float *)values + row * length, last = own[position_of(~heap[0])];
        if (!isnan(last) && !any_above(own + i, last)) {
          i += BLOCK - 1, at += BLOCK - 1;
          continue;
        }
      }
      const uint32_t rank = is_real ? rank_of(((const float *)values)[at]) : ((const uint32_t *)values)[at] ^ 1u << 31;
      const uint64_t complement = ~key_of(rank, i);
      if (i >= k && complement < heap[0]) sift_down(heap, k, 0, complement);
      if (i < k) heap[i] = complement;
      if (i == k - 1) make_heap(heap, k);
    }
    for (int64_t size = k; size > 0; size--) result[row * k + size - 1] = position_of(~pop(heap, size));
  }
}

const Tactic cpu_tactic_top_k = {"top-k", accepts_top_k, NULL, prepare_top_k, run_top_k, AS_THEY_ARE};

// ---- Compaction

static bool accepts_compact(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_COMPACT;
}

static void run_compact(const Step *step, const Job *job) {
  const int64_t length = shape_last(&step->node->shape), elements = node_elements(step->node);
  const uint8_t *mask = operand_data(&step->inputs.items[0], job);
  int32_t *result = operand_data(&step->output, job);
  for (int64_t start = 0; start < elements; start += length) {
    int32_t *next = result + start;
    for (int32_t i = 0; i < length; i++) {
      *next = i;
      next += mask[start + i] != 0;
    }
    memset(next, -1, (size_t)(result + start + length - next) * sizeof *next);
  }
}

const Tactic cpu_tactic_compact = {"compact", accepts_compact, NULL, NULL, run_compact, AS_THEY_ARE};
