// Top-1 accuracy on a folder of images with one subfolder for each class.
#ifndef KILN_BUILDER_ACCURACY_H
#define KILN_BUILDER_ACCURACY_H

#include <kiln/unstable/verify.h>

#include "builder/samples.h"

// A zeroed one counts nothing, and may be closed.
typedef struct Accuracy {
  const Samples *samples;
  int32_t *classes;  // of each image; NULL when the data has none
  int32_t output, scores;
  int64_t right, baseline_right;
} Accuracy;

// Subfolders are matched to the plan's labels by name. Without labels they are the classes in the order of their names,
// as in Keras.
kiln_status accuracy_open(const Plan *plan, const Samples *samples, const kiln_callbacks *callbacks,
                          Accuracy *accuracy);
void accuracy_close(Accuracy *accuracy);
void accuracy_add(Accuracy *accuracy, int64_t sample, const kiln_buffer *outputs, const kiln_buffer *baseline);
void accuracy_show(const Accuracy *accuracy, kiln_verification *shown);

#endif
