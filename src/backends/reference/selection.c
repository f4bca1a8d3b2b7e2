// The ops that select positions: compaction and suppression.
#include "backends/reference/loops.h"
#include "graph/overlap.h"

void loop_compact(const Operands *operands) {
  const int64_t length = shape_last(&operands->node->shape);
  for (int64_t start = 0, count = node_elements(operands->node); start < count; start += length) {
    int64_t *positions = integer_result(operands) + start, found = 0;
    for (int64_t i = 0; i < length; i++)
      if (integer_input(operands, 0)[start + i]) positions[found++] = i;
    while (found < length) positions[found++] = -1;
  }
}

typedef struct Candidate {
  float score;
  int32_t box, compared;  // with so many of the selected boxes
} Candidate;

// One class of one image.
typedef struct Suppression {
  const double *boxes;
  int64_t box_stride;
  bool takes_overlaps;
  float iou_threshold, score_threshold, sigma;
  Candidate *candidates;
  int64_t candidate_count;
  int64_t *selected, selected_count;
} Suppression;

// Two for each candidate, and one for each selected box.
int64_t suppress_spare(const Node *node) { return 3 * suppress_box_count(node); }

static Rectangle rectangle_at(const Suppression *s, int64_t box) {
  const double *corners = s->boxes + box * s->box_stride;
  return rectangle_of((float)corners[0], (float)corners[1], (float)corners[2], (float)corners[3]);
}

static float overlap(const Suppression *s, int64_t candidate, int64_t selected) {
  if (s->takes_overlaps) return (float)s->boxes[candidate * s->box_stride + selected];
  return rectangle_iou(rectangle_at(s, candidate), rectangle_at(s, selected));
}

static bool comes_before(const Candidate *a, const Candidate *b) {
  return a->score > b->score || (a->score == b->score && a->box < b->box);
}

// Restores the heap, whose root is the best candidate, below `place`.
static void sift_down(Suppression *s, int64_t place) {
  Candidate *heap = s->candidates;
  const Candidate moved = heap[place];
  for (int64_t child; (child = 2 * place + 1) < s->candidate_count; place = child) {
    child += child + 1 < s->candidate_count && comes_before(&heap[child + 1], &heap[child]);
    if (!comes_before(&heap[child], &moved)) break;
    heap[place] = heap[child];
  }
  heap[place] = moved;
}

// Compares the candidate with the boxes that were selected since it last came up. False if that drops it.
static bool survives(const Suppression *s, Candidate *candidate) {
  for (int64_t i = s->selected_count; i-- > candidate->compared;) {
    const float iou = overlap(s, candidate->box, s->selected[i]);
    if (s->sigma > 0) candidate->score *= soft_decay(iou, s->sigma);
    if (iou > s->iou_threshold || !(candidate->score > s->score_threshold)) return false;
  }
  candidate->compared = (int32_t)s->selected_count;
  return true;
}

// As in TensorFlow, a score decays only when its box comes up, and the box then goes back among the candidates.
static void select_boxes(Suppression *s, int64_t most, double *scores) {
  for (int64_t i = s->candidate_count / 2; i-- > 0;) sift_down(s, i);
  while (s->candidate_count && s->selected_count < most) {
    Candidate *best = s->candidates;
    const float score = best->score;
    const bool alive = survives(s, best), is_selected = alive && best->score == score;
    if (is_selected && scores) scores[s->selected_count] = score;
    if (is_selected) s->selected[s->selected_count++] = best->box;
    if (is_selected || !alive) *best = s->candidates[--s->candidate_count];
    sift_down(s, 0);
  }
}

void loop_suppress(const Operands *operands) {
  const Node *node = operands->node;
  const double *const *inputs = operands->inputs;
  const SuppressStrides boxes = suppress_strides(node, SUPPRESS_BOXES),
                        scores = suppress_strides(node, SUPPRESS_SCORES);
  const int64_t classes = node->shape.dims[1], most = node->shape.dims[2], box_count = suppress_box_count(node);
  const bool gives_scores = node->as.suppress.gives_scores;
  for (int64_t row = 0; row < node->shape.dims[0] * classes; row++) {
    const int64_t image = row / classes, class = row % classes;
    Suppression s = {.boxes = inputs[SUPPRESS_BOXES] + image * boxes.image + class * boxes.class,
                     .box_stride = boxes.box,
                     .takes_overlaps = node->as.suppress.takes_overlaps,
                     .iou_threshold = (float)*inputs[SUPPRESS_IOU_THRESHOLD],
                     .score_threshold = (float)*inputs[SUPPRESS_SCORE_THRESHOLD],
                     .sigma = node->input_count > SUPPRESS_SIGMA ? (float)*inputs[SUPPRESS_SIGMA] : 0,
                     .candidates = (void *)operands->spare,
                     .selected = (void *)(operands->spare + 2 * box_count)};
    for (int32_t box = 0; box < box_count; box++) {
      const float score =
          (float)inputs[SUPPRESS_SCORES][image * scores.image + class * scores.class + box * scores.box];
      if (score > s.score_threshold) s.candidates[s.candidate_count++] = (Candidate){score, box, 0};
    }
    select_boxes(&s, most, gives_scores ? operands->result + row * most : NULL);
    for (int64_t i = 0; !gives_scores && i < most; i++)
      integer_result(operands)[row * most + i] = i < s.selected_count ? s.selected[i] : -1;
  }
}
