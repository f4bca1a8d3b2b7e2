// What the Python package needs to share a GPU with other frameworks, and cannot do through ctypes alone.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/types.h"
#include "engine/context.h"

int kiln_internal_context_is_busy(kiln_context *context) {
  const Backend *backend = context->engine->device.backend;
  return backend->is_busy && context->runner.executor && backend->is_busy(context->runner.executor);
}

kiln_status kiln_internal_find_capture(const kiln_engine *engine, void *stream, uint64_t *capture) {
  const Backend *backend = engine->device.backend;
  *capture = 0;
  return backend->find_capture ? backend->find_capture(engine->program, stream, capture) : KILN_OK;
}

// ---- DLPack. The framework that takes a tensor frees it on any thread and at any time, even after Python has ended.

enum { DLPACK_CUDA = 2, DLPACK_INT = 0, DLPACK_UINT = 1, DLPACK_FLOAT = 2, DLPACK_BOOL = 6 };

// It starts as a DLManagedTensor.
struct DlpackTensor {
  void *data;
  int32_t device_type, device_index, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
  kiln_engine *engine;
  void (*deleter)(DlpackTensor *tensor);

  int64_t own_shape[KILN_MAX_RANK], own_strides[KILN_MAX_RANK];
};

static void delete_tensor(DlpackTensor *tensor) {
  kiln_engine *engine = tensor->engine;
  engine->device.backend->memory->release(engine->program, tensor->data);
  kiln_engine_close(engine);
  free(tensor);
}

static uint8_t type_code(kiln_type type) {
  if (type == KILN_BOOL) return DLPACK_BOOL;
  return type_is_real(type) ? DLPACK_FLOAT : type_traits(type)->kind == TYPE_SIGNED ? DLPACK_INT : DLPACK_UINT;
}

kiln_status kiln_internal_create_dlpack(kiln_engine *engine, const kiln_buffer *like, DlpackTensor **result) {
  const DeviceMemory *memory = engine->device.backend->memory;
  if (!memory)
    return fail(KILN_ERROR_ARGUMENT, "the engine runs on the %s, which has no memory of its own", engine->device.name);
  DlpackTensor *tensor = HEAP_NEW(DlpackTensor, 1);
  void *data = tensor ? memory->allocate(engine->program, like->bytes) : NULL;
  if (!data) {
    free(tensor);
    return error_status();
  }
  *tensor = (DlpackTensor){data,
                           DLPACK_CUDA,
                           engine->device.index,
                           like->shape.rank,
                           type_code(like->type),
                           (uint8_t)(8 * type_size(like->type)),
                           .lanes = 1,
                           tensor->own_shape,
                           tensor->own_strides,
                           .engine = engine,
                           delete_tensor};
  for (int64_t axis = like->shape.rank - 1, stride = 1; axis >= 0; stride *= max64(like->shape.dims[axis--], 1)) {
    tensor->shape[axis] = like->shape.dims[axis];
    tensor->strides[axis] = stride;
  }
  atomic_fetch_add(&engine->references, 1);
  *result = tensor;
  return KILN_OK;
}
