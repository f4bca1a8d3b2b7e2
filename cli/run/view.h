// One sample's part of an output, and where that sample came from.
#ifndef KILN_CLI_RUN_VIEW_H
#define KILN_CLI_RUN_VIEW_H

#include <kiln/kiln.h>
#include <stdbool.h>

#include "output/digits.h"

typedef struct View {
  const kiln_tensor_info *info;
  const void *data;
  kiln_type type;
  kiln_shape shape;  // without the batch axis
  int64_t count;
} View;

typedef struct Origin {
  const char *path;  // NULL for a frame of a stream
  int64_t index;     // of the frame, or of the sample in an array; else -1
} Origin;

// For the samples of a run: an image file each, or else positions from `first` on.
typedef struct Origins {
  const char *const *paths;
  Origin first;
} Origins;

// Whether any size but the batch is free.
bool engine_has_free_sizes(const kiln_engine *engine);
// Whether the data decides how many rows the output has, so that those are detections, say, and not samples.
static inline bool has_rows_from_data(const kiln_tensor_info *info) { return info->data_dependent_axes & 1; }
// Whether the output has a part for each of the samples.
bool output_divides(const kiln_tensor_info *info, const kiln_buffer *output, int64_t samples);
// With `samples` 0, or an output that does not divide, the view is of the whole.
View view_of_sample(const kiln_tensor_info *info, const kiln_buffer *output, int64_t samples, int64_t sample);
double view_any_element(const View *view, int64_t index);
static inline double view_element(const View *view, int64_t index) {
  return view->type == KILN_FLOAT32 ? ((const float *)view->data)[index] : view_any_element(view, index);
}
bool view_is_real(const View *view);

// An element with enough digits to be read back exactly.
typedef struct NumberText {
  char text[DIGITS_ROOM];
} NumberText;
NumberText view_element_text(const View *view, int64_t index);
// The same, as the functions of output/digits.h write it.
char *view_write_element(const View *view, int64_t index, char *text);

#endif
