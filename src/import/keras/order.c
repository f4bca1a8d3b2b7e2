// Puts the calls of a model in the order in which Keras 3 makes them: the farthest from the outputs first.
#include "import/keras/order.h"

#include <stdlib.h>

typedef struct Place {
  Step *step;
  size_t next_source;  // during the walk
  bool walked;
  int64_t depth;        // the longest way to an output
  int64_t layer_depth;  // in a layer's first call: no call is nearer than one that was measured before it
  size_t ticket;        // breaks ties: when it was first given a depth, from 1; 0 if no output needs it
} Place;

typedef struct Ordering {
  Step *steps;
  Place *places;            // one for each step
  Place **stack, **walked;  // the latter has each step after its sources
  size_t walked_count, tickets;
} Ordering;

static Place *place_of(const Ordering *ordering, Source source) {
  return &ordering->places[source.step - ordering->steps];
}

static void walk_from(Ordering *ordering, Place *root) {
  size_t height = 0;
  for (Place *next = root; next || height;) {
    if (next && !next->walked) {
      next->walked = true;
      ordering->stack[height++] = next;
    }
    if (!height) return;
    Place *top = ordering->stack[height - 1];
    const bool has_more = top->next_source < top->step->call->reference_count;
    next = has_more ? place_of(ordering, top->step->sources[top->next_source++]) : NULL;
    if (!has_more) ordering->walked[ordering->walked_count++] = ordering->stack[--height];
  }
}

static void deepen(Ordering *ordering, Place *place, int64_t depth) {
  if (!place->ticket) place->ticket = ++ordering->tickets;
  if (depth > place->depth) place->depth = depth;
}

static void measure_depths(Ordering *ordering) {
  for (size_t i = ordering->walked_count; i-- > 0;) {
    Place *place = ordering->walked[i], *first_call = place - place->step->call_index;
    deepen(ordering, place, first_call->layer_depth);
    first_call->layer_depth = place->depth;
    for (size_t j = 0; j < place->step->call->reference_count; j++)
      deepen(ordering, place_of(ordering, place->step->sources[j]), place->depth + 1);
  }
}

static int compare_places(const void *first, const void *second) {
  const Place *a = first, *b = second;
  if (!a->ticket != !b->ticket) return a->ticket ? -1 : 1;
  if (a->depth != b->depth) return a->depth > b->depth ? -1 : 1;
  if (a->ticket != b->ticket) return a->ticket < b->ticket ? -1 : 1;
  return (a->step > b->step) - (a->step < b->step);
}

Step **steps_in_keras_order(Arena *arena, Step *steps, size_t count, const Source *outputs, size_t output_count) {
  Ordering ordering = {steps, ARENA_NEW(arena, Place, count), ARENA_NEW(arena, Place *, count),
                       ARENA_NEW(arena, Place *, count)};
  Step **order = ARENA_NEW(arena, Step *, count);
  if (!ordering.places || !ordering.stack || !ordering.walked || !order) return NULL;
  for (size_t i = 0; i < count; i++) ordering.places[i].step = &steps[i];
  for (size_t i = 0; i < output_count; i++) walk_from(&ordering, place_of(&ordering, outputs[i]));
  measure_depths(&ordering);
  for (size_t i = 0; i < count; i++)  // the inputs have their masks before any layer runs
    if (steps[i].layer->form == FORM_INPUT) deepen(&ordering, &ordering.places[i], INT64_MAX);
  qsort(ordering.places, count, sizeof(Place), compare_places);
  for (size_t i = 0; i < count; i++) order[i] = ordering.places[i].step;
  return order;
}
