// Tells each image's class from its subfolder, and counts the right answers.
#include "builder/accuracy.h"

#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "builder/comparison.h"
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

static int32_t find_label(const ClassNames *labels, Span name) {
  for (int32_t i = 0; labels && i < labels->count; i++)
    if (span_equals(name, labels->names[i])) return i;
  return -1;
}

// Gives the class of each folder, and is false when the output's scores do not fit them. One score stands for two
// classes.
static bool match_folders(const Folders *folders, const ClassNames *labels, int64_t scores,
                          const kiln_callbacks *callbacks, int32_t *classes) {
  size_t named = 0;
  while (scores > 1 && named < folders->count && (classes[named] = find_label(labels, folders->items[named])) >= 0)
    named++;
  if (named == folders->count) return true;
  if ((int64_t)folders->count != max64(scores, 2)) return false;
  if (scores > 1 && labels && labels->count)
    report(callbacks, KILN_LOG_WARNING,
           "the subfolder %.*s is none of the labels, so the classes are taken in the order of the subfolders' names",
           (int)folders->items[named].size, folders->items[named].data);
  for (size_t i = 0; i < folders->count; i++) classes[i] = (int32_t)i;
  return true;
}

// A lone score is a probability after a sigmoid, and else a logit.
static float choose_threshold(const Node *output, const kiln_callbacks *callbacks) {
  const Node *source = output_source(output);
  if (node_is_map(source, MAP_SIGMOID) || node_is_map(source, MAP_HARD_SIGMOID)) return 0.5f;
  report(callbacks, KILN_LOG_NOTICE,
         "the score has no sigmoid, so it is taken as a logit: above 0 is the second class");
  return 0;
}

static kiln_status assign_classes(const Plan *plan, const Folders *folders, int32_t *folder_classes,
                                  const kiln_callbacks *callbacks, Accuracy *accuracy) {
  const Samples *samples = accuracy->samples;
  for (int i = 0; i < ports_received(plan->graph); i++) {
    const Node *output = plan->graph->outputs.items[i].node;
    const int64_t scores = node_elements(output) / samples->images_per_run;
    if (!node_is_real(output) || !scores || (scores > 1 && scores != shape_last(&output->shape)) ||
        !match_folders(folders, plan->labels ? &plan->labels[i] : NULL, scores, callbacks, folder_classes))
      continue;
    *accuracy = (Accuracy){samples, HEAP_NEW(int32_t, samples->images.count), i, (int32_t)scores};
    if (!accuracy->classes) return error_status();
    if (scores == 1) accuracy->threshold = choose_threshold(output, callbacks);
    for (size_t image = 0; image < samples->images.count; image++) {
      const Span name = subfolder_of(samples, image);
      const Span *folder = bsearch(&name, folders->items, folders->count, sizeof(Span), compare_spans);
      accuracy->classes[image] = folder_classes[folder - folders->items];
    }
    break;
  }
  return KILN_OK;
}

kiln_status accuracy_open(const Plan *plan, const Samples *samples, const kiln_callbacks *callbacks,
                          Accuracy *accuracy) {
  *accuracy = (Accuracy){samples};
  Folders folders = {0};
  kiln_status status = list_folders(samples, &folders);
  if (status == KILN_OK && folders.count) {
    int32_t *folder_classes = HEAP_NEW(int32_t, folders.count);
    status = folder_classes ? assign_classes(plan, &folders, folder_classes, callbacks, accuracy) : error_status();
    free(folder_classes);
    if (status == KILN_OK && !accuracy->classes)
      report(callbacks, KILN_LOG_NOTICE,
             "%s: its %zu subfolders are not the classes of any output, so there is no accuracy", samples->name,
             folders.count);
  }
  free(folders.items);
  return status;
}

void accuracy_close(Accuracy *accuracy) { free(accuracy->classes); }

static int64_t answer(const Accuracy *accuracy, const kiln_buffer *outputs, int32_t row) {
  const float *scores = (const float *)outputs[accuracy->output].data + (size_t)row * (size_t)accuracy->scores;
  return accuracy->scores == 1 ? *scores > accuracy->threshold : top_class(scores, accuracy->scores);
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
