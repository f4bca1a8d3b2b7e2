// Tells each image's class from its subfolder, and counts the right answers.
#include "builder/accuracy.h"

#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "builder/class_outputs.h"
#include "builder/comparison.h"
#include "builder/labels.h"
#include "plan/ports.h"

typedef LIST(Span) Folders;

// Empty for an image that lies in the top folder itself.
static Span subfolder_of(const Samples *samples, size_t image) {
  const char *path = samples->images.paths[image];
  size_t root = strlen(samples->name);
  while (root && samples->name[root - 1] == '/') root--;
  const char *start = path + root + strspn(path + root, "/"), *end = strchr(start, '/');
  return (Span){(const uint8_t *)start, end ? (size_t)(end - start) : 0};
}

static int compare_spans(const void *left, const void *right) {
  const Span *a = left, *b = right;
  const int order = memcmp(a->data, b->data, a->size < b->size ? a->size : b->size);
  return order ? order : (a->size > b->size) - (a->size < b->size);
}

// The images are in the order of their paths, so those of one subfolder are neighbours.
static kiln_status list_folders(const Samples *samples, Folders *folders) {
  for (size_t i = 0; i < samples->images.count; i++) {
    const Span folder = subfolder_of(samples, i);
    if (!folder.size) {
      folders->count = 0;
      return KILN_OK;
    }
    if (!folders->count || compare_spans(&folders->items[folders->count - 1], &folder) != 0)
      TRY(LIST_PUSH(folders, folder));
  }
  if (folders->count) qsort(folders->items, folders->count, sizeof(Span), compare_spans);
  return KILN_OK;
}

// "Ankle boot" is the folder for the label "ankle_boot".
static int fold(uint8_t letter) {
  return letter == '_' || letter == '-' ? ' ' : letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool nearly_equals(Span name, const char *label) {
  size_t i = 0;
  while (i < name.size && fold(name.data[i]) == fold((uint8_t)label[i])) i++;
  return i == name.size && !label[i];
}

// The one label that the folder is named after, or -1.
static int32_t find_label(const ClassNames *labels, Span name) {
  bool (*const tests[])(Span, const char *) = {span_equals, nearly_equals};
  for (size_t test = 0; test < COUNT_OF(tests); test++) {
    int32_t found = -1, matches = 0;
    for (int32_t i = 0; i < labels->count; i++)
      if (tests[test](name, labels->names[i]) && !matches++) found = i;
    if (matches) return matches == 1 ? found : -1;
  }
  return -1;
}

// Folders named 0 to 9 are in the same order as text, which is how Keras numbers them, and as numbers.
static bool are_digits_in_order(const Folders *folders) {
  for (size_t i = 0; i < folders->count; i++)
    if (i > 9 || !span_equals(folders->items[i], (char[]){(char)('0' + i), 0})) return false;
  return true;
}

// Zero for an output that does not tell a class. A lone score tells one only as a sigmoid's probability, since nothing
// shows where any other would be cut.
static int64_t count_classes(const Node *output, const Samples *samples) {
  const int64_t scores = node_elements(output) / samples->images_per_run;
  if (!node_is_real(output) || !scores) return 0;
  return scores == 1 ? (is_lone_sigmoid(output) ? 2 : 0) : scores == shape_last(&output->shape) ? scores : 0;
}

// The classes that one output gives the folders.
typedef struct Match {
  int32_t *classes;
  size_t named;   // how many of the folders are named after a label
  Span stranger;  // the first that is not
} Match;

static bool match_labels(const Folders *folders, const ClassNames *labels, Match *match) {
  *match = (Match){match->classes};
  for (size_t i = 0; i < folders->count; i++) {
    const int32_t label = find_label(labels, folders->items[i]);
    match->named += label >= 0;
    if (label < 0 && !match->stranger.size) match->stranger = folders->items[i];
    // A sigmoid's only label names what it gives the probability of, and the other folder holds the rest.
    match->classes[i] = labels->count == 1 ? label + 1 : label;
  }
  return match->named == folders->count || (labels->count == 1 && folders->count == 2 && match->named == 1);
}

// Sets `*chosen` to the output whose classes the folders are, and leaves it alone if they are no output's.
static kiln_status match_folders(const Plan *plan, const Samples *samples, const Folders *folders, bool *fits,
                                 Match *match, int *chosen) {
  Span stranger = {0};
  for (int i = 0; i < ports_received(plan->graph); i++) {
    const int64_t classes = count_classes(plan->graph->outputs.items[i].node, samples);
    fits[i] = classes == (int64_t)folders->count;
    if (!classes || !plan->labels || !plan->labels[i].count) continue;
    if (match_labels(folders, &plan->labels[i], match)) {
      *chosen = i;
      return KILN_OK;
    }
    if (!stranger.size && (match->named || (fits[i] && !are_digits_in_order(folders)))) stranger = match->stranger;
  }
  if (stranger.size)
    return fail(KILN_ERROR_ARGUMENT,
                "%s: the subfolder %.*s is not named after exactly one label, so its class is unknown; name each "
                "subfolder after its label, or put all the images in one folder to go without the accuracy",
                samples->name, (int)stranger.size, stranger.data);
  for (size_t i = 0; i < folders->count; i++) match->classes[i] = (int32_t)i;
  *chosen = choose_class_output(plan->graph, fits);
  return KILN_OK;
}

static kiln_status assign_classes(const Plan *plan, const Folders *folders, Arena *scratch, Accuracy *accuracy) {
  const Samples *samples = accuracy->samples;
  Match match = {ARENA_NEW(scratch, int32_t, folders->count)};
  bool *fits = ARENA_NEW(scratch, bool, plan->graph->outputs.count);
  if (!match.classes || !fits) return error_status();
  int output = -1;
  TRY(match_folders(plan, samples, folders, fits, &match, &output));
  if (output < 0) return KILN_OK;
  const int64_t scores = node_elements(plan->graph->outputs.items[output].node) / samples->images_per_run;
  *accuracy = (Accuracy){samples, HEAP_NEW(int32_t, samples->images.count), output, (int32_t)scores};
  if (!accuracy->classes) return error_status();
  for (size_t image = 0; image < samples->images.count; image++) {
    const Span name = subfolder_of(samples, image);
    const Span *folder = bsearch(&name, folders->items, folders->count, sizeof(Span), compare_spans);
    accuracy->classes[image] = match.classes[folder - folders->items];
  }
  return KILN_OK;
}

kiln_status accuracy_open(const Plan *plan, const Samples *samples, const kiln_callbacks *callbacks,
                          Accuracy *accuracy) {
  *accuracy = (Accuracy){samples};
  Folders folders = {0};
  kiln_status status = list_folders(samples, &folders);
  if (status == KILN_OK && folders.count) {
    Arena scratch = {0};
    status = assign_classes(plan, &folders, &scratch, accuracy);
    arena_free(&scratch);
    if (status == KILN_OK && !accuracy->classes)
      report(callbacks, KILN_LOG_NOTICE,
             "%s: its %zu subfolders are not plainly the classes of one output, so there is no accuracy", samples->name,
             folders.count);
  }
  free(folders.items);
  return status;
}

void accuracy_close(Accuracy *accuracy) { free(accuracy->classes); }

static int64_t answer(const Accuracy *accuracy, const kiln_buffer *outputs, int32_t row) {
  const kiln_buffer *scores = &outputs[accuracy->output];
  return top_class(scores->type, scores->data, row * accuracy->scores, accuracy->scores);
}

void accuracy_add(Accuracy *accuracy, int64_t sample, const kiln_buffer *outputs, const kiln_buffer *baseline) {
  for (int32_t row = 0; accuracy->classes && row < accuracy->samples->images_per_run; row++) {
    const size_t image = (size_t)(sample * accuracy->samples->images_per_run + row);
    if (image >= accuracy->samples->images.count) break;
    accuracy->right += answer(accuracy, outputs, row) == accuracy->classes[image];
    accuracy->baseline_right += answer(accuracy, baseline, row) == accuracy->classes[image];
  }
}

void accuracy_show(const Accuracy *accuracy, kiln_verification *shown) {
  const double count = accuracy->classes ? (double)accuracy->samples->images.count : 0;
  shown->accuracy = count ? (double)accuracy->right / count : -1;
  shown->baseline_accuracy = count ? (double)accuracy->baseline_right / count : -1;
}
