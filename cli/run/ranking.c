// The best so far are kept in a heap with the worst of them on top, so most scores take one comparison.
#include "run/ranking.h"

#include <math.h>

static bool beats(double a, double b) { return a > b || (isnan(a) && !isnan(b)); }

static bool comes_before(const Class *a, const Class *b) {
  return beats(a->score, b->score) || (!beats(b->score, a->score) && a->index < b->index);
}

static void sift_down(Class *heap, int64_t count, int64_t place, Class entry) {
  for (int64_t child; (child = 2 * place + 1) < count; place = child) {
    child += child + 1 < count && comes_before(&heap[child], &heap[child + 1]);
    if (!comes_before(&entry, &heap[child])) break;
    heap[place] = heap[child];
  }
  heap[place] = entry;
}

void find_best_classes(const View *view, Class *classes, int64_t count) {
  for (int64_t i = count - 1; i >= 0; i--) sift_down(classes, count, i, (Class){i, view_element(view, i)});
  for (int64_t i = count; i < view->count; i++) {
    const double score = view_element(view, i);
    if (beats(score, classes[0].score)) sift_down(classes, count, 0, (Class){i, score});
  }
  while (--count > 0) {
    const Class worst = classes[0];
    sift_down(classes, count, 0, classes[count]);
    classes[count] = worst;
  }
}
