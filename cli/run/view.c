// Splits outputs into samples, and reads their elements.
#include "run/view.h"

#include <math.h>

bool output_divides(const kiln_tensor_info *info, const kiln_buffer *output, int64_t samples) {
  return samples > 0 && output->shape.rank > 0 &&
         (info->shape.dims[0] == KILN_FREE || output->shape.dims[0] == samples);
}

View view_of_sample(const kiln_tensor_info *info, const kiln_buffer *output, int64_t samples, int64_t sample) {
  const bool divides = output_divides(info, output, samples);
  View view = {info, output->data, output->type, {0}, 1};
  for (int axis = 0; axis < output->shape.rank; axis++) {
    const bool batch = divides && axis == 0;
    const int64_t size = output->shape.dims[axis] / (batch ? samples : 1);
    if (!batch || size != 1) view.shape.dims[view.shape.rank++] = size;
    view.count *= size;
  }
  if (divides && view.count)
    view.data = (const char *)output->data + (size_t)(sample * view.count) * kiln_type_size(view.type);
  return view;
}

// An engine's outputs have only these types.
double view_element(const View *view, int64_t index) {
  switch (view->type) {
    case KILN_FLOAT32: return ((const float *)view->data)[index];
    case KILN_INT32: return ((const int32_t *)view->data)[index];
    case KILN_UINT8:
    case KILN_BOOL: return ((const uint8_t *)view->data)[index];
    default: return NAN;
  }
}

bool view_is_real(const View *view) { return view->type == KILN_FLOAT32; }
