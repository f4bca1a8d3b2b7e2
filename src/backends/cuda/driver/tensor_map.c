// Encodes tensor maps. The driver lists axes from the fastest: channels, columns, rows, samples.
#include "backends/cuda/driver/tensor_map.h"

#include "backends/cuda/driver/driver.h"
#include "base/half.h"

static bool is_pointwise(const Window *window) {
  for (int axis = 0; axis < 2; axis++)
    if (window->size[axis] != 1 || window->stride[axis] != 1 || window->before[axis] || window->after[axis])
      return false;
  return true;
}

static int swizzle_of(const TensorMapShape *shape) {
  switch ((size_t)shape->box_channels * sizeof(Half)) {
    case 32: return DRIVER_TENSOR_MAP_SWIZZLE_32B;
    case 64: return DRIVER_TENSOR_MAP_SWIZZLE_64B;
    case 128: return DRIVER_TENSOR_MAP_SWIZZLE_128B;
    default: return DRIVER_TENSOR_MAP_SWIZZLE_NONE;
  }
}

static int encode_tiled(const TensorMapShape *shape, DevicePointer address, void *map) {
  const uint64_t sizes[] = {shape->channels, (uint64_t)shape->batch * shape->height * shape->width};
  const uint64_t strides[] = {shape->pitch * sizeof(Half)};
  const uint32_t box[] = {shape->box_channels, shape->pixels}, steps[] = {1, 1};
  return cuda_driver.encode_tiled(map, DRIVER_TENSOR_MAP_DATA_TYPE_FLOAT16, COUNT_OF(sizes), address, sizes, strides,
                                  box, steps, DRIVER_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(shape),
                                  DRIVER_TENSOR_MAP_L2_PROMOTION_L2_128B, DRIVER_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static bool has_heads(const TensorMapShape *shape) { return shape->window.size[0] == 0; }

static int encode_heads(const TensorMapShape *shape, DevicePointer address, void *map) {
  const uint64_t token_bytes = shape->pitch * sizeof(Half);
  const uint64_t sizes[] = {shape->channels, shape->width, shape->height, shape->batch};
  const uint64_t strides[] = {shape->channels * sizeof(Half), token_bytes, token_bytes * shape->height};
  const uint32_t box[] = {shape->box_channels, 1, shape->pixels, 1}, steps[] = {1, 1, 1, 1};
  return cuda_driver.encode_tiled(map, DRIVER_TENSOR_MAP_DATA_TYPE_FLOAT16, COUNT_OF(sizes), address, sizes, strides,
                                  box, steps, DRIVER_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(shape),
                                  DRIVER_TENSOR_MAP_L2_PROMOTION_L2_128B, DRIVER_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// The corners bound where a window's first tap may lie, relative to the image's first and last pixels.
static int encode_im2col(const TensorMapShape *shape, DevicePointer address, void *map) {
  const Window *window = &shape->window;
  const uint64_t pixel_bytes = shape->pitch * sizeof(Half), row_bytes = pixel_bytes * shape->width;
  const uint64_t sizes[] = {shape->channels, shape->width, shape->height, shape->batch};
  const uint64_t strides[] = {pixel_bytes, row_bytes, row_bytes * shape->height};
  const uint32_t steps[] = {1, window->stride[1], window->stride[0], 1};
  int lower[2], upper[2];
  for (int axis = 0; axis < 2; axis++) {
    lower[1 - axis] = -window->before[axis];
    upper[1 - axis] = window->after[axis] - (window->size[axis] - 1) * window->dilation[axis];
  }
  return cuda_driver.encode_im2col(map, DRIVER_TENSOR_MAP_DATA_TYPE_FLOAT16, COUNT_OF(sizes), address, sizes, strides,
                                   lower, upper, shape->box_channels, shape->pixels, steps,
                                   DRIVER_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(shape),
                                   DRIVER_TENSOR_MAP_L2_PROMOTION_L2_128B, DRIVER_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// Drivers up to CUDA 13.1 wrongly set a flag for large tensors in the maps of small ones too.
static void fix_small_map(const TensorMapShape *shape, uint64_t *map) {
  enum { SMALL_BYTES = 128 << 10, LAST_FAULTY_DRIVER = 13010, FLAG_WORD = 1, FLAG_BIT = 21 };
  const uint64_t rows = (uint64_t)shape->batch * shape->height * (has_heads(shape) ? 1 : shape->width);
  const uint64_t row = (uint64_t)shape->channels * (has_heads(shape) ? shape->width : 1);
  int version = 0;
  cuda_driver.version(&version);
  if (version <= LAST_FAULTY_DRIVER && ((rows - 1) * shape->pitch + row) * sizeof(Half) < SMALL_BYTES)
    map[FLAG_WORD] &= ~(UINT64_C(1) << FLAG_BIT);
}

kiln_status tensor_map_encode(const TensorMapShape *shape, DevicePointer first_element, void *map) {
  if (!cuda_driver.encode_tiled || !cuda_driver.encode_im2col)
    return fail(KILN_ERROR_DEVICE, "the NVIDIA driver has no tensor maps; update it");
  TRY(driver_check((has_heads(shape)               ? encode_heads
                    : is_pointwise(&shape->window) ? encode_tiled
                                                   : encode_im2col)(shape, first_element, map),
                   "make a tensor map"));
  fix_small_map(shape, map);
  return KILN_OK;
}
