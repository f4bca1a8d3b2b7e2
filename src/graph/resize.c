// The coordinate conventions of OP_RESIZE.
#include "graph/resize.h"

#include <math.h>

#include "base/numbers.h"

static int32_t clip(float position, int64_t size) { return (int32_t)min64(max64((int64_t)position, 0), size - 1); }

ResizeTaps resize_taps(const ResizeAttributes *resize, int64_t from, int64_t to, int64_t index) {
  const bool aligned = resize->corners == CORNERS_ALIGNED, centred = resize->corners == CORNERS_HALF_PIXEL;
  const float scale = aligned && to > 1 ? (float)(from - 1) / (float)(to - 1) : (float)from / (float)to;
  float position = ((float)index + (centred ? 0.5f : 0)) * scale;
  if (resize->interpolation == RESIZE_NEAREST) {
    const int32_t nearest = clip(aligned ? roundf(position) : floorf(position), from);
    return (ResizeTaps){nearest, nearest, 0};
  }
  if (centred) position -= 0.5f;
  return (ResizeTaps){clip(floorf(position), from), clip(ceilf(position), from), position - floorf(position)};
}
