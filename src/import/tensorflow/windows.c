// Reads the attributes of ops that slide a window.
#include "import/tensorflow/windows.h"

kiln_status tf_spatial_entries(const TfWindow *window, const int64_t *list, int count, int64_t neutral,
                               int64_t *spatial) {
  if (count == 0) return KILN_OK;
  if (count != window->axes + 2)
    return fail(KILN_ERROR_SHAPE, "its window has %d axes, but its input has %d", count, window->axes + 2);
  if (list[0] != neutral || list[window->channels_first ? 1 : count - 1] != neutral)
    return fail(KILN_ERROR_UNSUPPORTED, "its window moves along the batch or the channels");
  for (int i = 0; i < window->axes; i++) {
    spatial[i] = list[1 + window->channels_first + i];
    if (spatial[i] < neutral)
      return fail(KILN_ERROR_SHAPE, "its window has a size, step or padding below %d", (int)neutral);
  }
  return KILN_OK;
}

kiln_status tf_spatial_attribute(const TfNode *node, const char *name, const TfWindow *window, int64_t *spatial) {
  int64_t list[MAX_RANK];
  int count;
  TRY(tf_integers(node, name, list, MAX_RANK, &count));
  return tf_spatial_entries(window, list, count, 1, spatial);
}

static kiln_status read_explicit_padding(const TfNode *node, TfWindow *window) {
  int64_t pairs[2 * MAX_RANK], before[MAX_RANK], after[MAX_RANK];
  int count;
  TRY(tf_integers(node, "explicit_paddings", pairs, 2 * MAX_RANK, &count));
  for (int i = 0; i < count; i++) (i % 2 ? after : before)[i / 2] = pairs[i];
  TRY(tf_spatial_entries(window, before, count / 2, 0, window->sliding.before));
  return tf_spatial_entries(window, after, count / 2, 0, window->sliding.after);
}

kiln_status tf_read_window(const TfNode *node, int rank, TfWindow *window) {
  enum { VALID, SAME, EXPLICIT };
  if (rank < 3 || rank > 5) return fail(KILN_ERROR_SHAPE, "its input has %d axes, where a window needs 3 to 5", rank);
  *window = (TfWindow){.axes = rank - 2, .sliding = {.stride = {1, 1, 1}, .dilation = {1, 1, 1}}};
  int padding;
  TRY(tf_is_channels_first(node, &window->channels_first));
  TRY(tf_choice(node, "padding", "VALID SAME EXPLICIT", &padding));
  window->sliding.padding = padding == SAME ? PADDING_SAME : PADDING_EXPLICIT;
  if (padding == EXPLICIT) TRY(read_explicit_padding(node, window));
  return tf_spatial_attribute(node, tf_has_attribute(node, "rates") ? "rates" : "dilations", window,
                              window->sliding.dilation);
}
