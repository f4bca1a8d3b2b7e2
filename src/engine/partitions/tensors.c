// Finds, grows and frees the buffers of slots.
#include "engine/partitions/tensors.h"

#include <stdlib.h>
#include <string.h>

kiln_status tensors_open(TensorStore *store, int32_t slot_count) {
  if (!(store->slots = HEAP_NEW(TensorSlot, slot_count))) return error_status();
  store->slot_count = slot_count;
  for (int32_t i = 0; i < slot_count; i++) tensors_clear(store, i);
  return KILN_OK;
}

static void release_memory(const TensorStore *store, TensorBuffer *buffer) {
  if (buffer->at.place == KILN_HOST)
    free(buffer->at.data);
  else
    store->memory->release(store->executor->program, buffer->at.data);
  buffer->at.data = NULL;
  buffer->capacity = 0;
}

void tensors_close(TensorStore *store) {
  for (TensorSlot *slot = store->slots; slot && slot < store->slots + store->slot_count; slot++) {
    for (size_t i = 0; i < slot->buffers.count; i++) {
      release_memory(store, slot->buffers.items[i]);
      free(slot->buffers.items[i]);
    }
    free(slot->buffers.items);
  }
  free(store->slots);
  store->slots = NULL;
}

void tensors_hold(TensorStore *store, int32_t slot, Tensor tensor) {
  Tensor *held = &store->slots[slot].tensor;
  if (tensor.buffer) tensor.buffer->holders++;
  if (held->buffer) held->buffer->holders--;
  *held = tensor;
}

void tensors_clear(TensorStore *store, int32_t slot) { tensors_hold(store, slot, (Tensor){.shape.rank = -1}); }

// It doubles, so that sizes that rise slowly seldom allocate.
static kiln_status grow(const TensorStore *store, TensorBuffer *buffer, size_t bytes) {
  if (buffer->at.data && bytes <= buffer->capacity) return KILN_OK;
  if (bytes / 2 < buffer->capacity) bytes = 2 * buffer->capacity;
  release_memory(store, buffer);
  buffer->at.data =
      buffer->at.place == KILN_HOST ? heap_aligned(bytes) : store->memory->allocate(store->executor->program, bytes);
  buffer->capacity = buffer->at.data ? bytes : 0;
  return buffer->at.data ? KILN_OK : error_status();
}

// The first that is free, so that a repeated run takes the same ones; or the largest, for a tensor that will grow.
static TensorBuffer *take_buffer(const TensorStore *store, TensorSlot *slot, kiln_place place, size_t bytes,
                                 bool largest) {
  TensorBuffer *found = NULL;
  for (size_t i = 0; i < slot->buffers.count; i++) {
    TensorBuffer *buffer = slot->buffers.items[i];
    if (!buffer->holders && buffer->at.place == place && (!found || (largest && buffer->capacity > found->capacity)))
      found = buffer;
  }
  if (!found) {
    found = HEAP_NEW(TensorBuffer, 1);
    if (!found || LIST_PUSH(&slot->buffers, found) != KILN_OK) return free(found), NULL;
    found->at.place = place;
  }
  return grow(store, found, bytes) == KILN_OK ? found : NULL;
}

kiln_status tensors_make(TensorStore *store, int32_t slot, kiln_type type, const Shape *shape, kiln_place place) {
  Tensor tensor = {.type = type, .shape = *shape};
  tensors_clear(store, slot);
  if (!(tensor.buffer = take_buffer(store, &store->slots[slot], place, tensor_bytes(&tensor), false)))
    return error_status();
  tensor.at = tensor.buffer->at;
  tensors_hold(store, slot, tensor);
  return KILN_OK;
}

kiln_status tensors_copy(const TensorStore *store, Binding to, Binding from, size_t bytes) {
  if (!bytes) return KILN_OK;
  if (to.place != KILN_HOST || from.place != KILN_HOST)
    return store->memory->copy(store->executor, to, from, bytes, store->stream);
  memcpy(to.data, from.data, bytes);
  return KILN_OK;
}

kiln_status tensors_append(TensorStore *store, int32_t slot, const Tensor *rows) {
  const Tensor old = store->slots[slot].tensor;
  const bool is_first = old.shape.rank < 0;
  Tensor joined = {old.at, rows->type, rows->shape, old.buffer};
  joined.shape.dims[0] = old.shape.dims[0];
  if (!is_first && !shape_equal(&joined.shape, &old.shape))
    return fail(KILN_ERROR_SHAPE, "its iterations give tensors that cannot be joined: %s after %s",
                shape_text(&rows->shape).text, shape_text(&old.shape).text);
  const size_t used = tensor_bytes(&joined), more = tensor_bytes(rows);
  joined.shape.dims[0] += rows->shape.dims[0];
  TRY(shape_check(&joined.shape));
  if (is_first || used + more > old.buffer->capacity) {
    joined.buffer =
        take_buffer(store, &store->slots[slot], is_first ? rows->at.place : old.at.place, 2 * used + more, true);
    TRY(joined.buffer ? tensors_copy(store, joined.buffer->at, old.at, used) : error_status());
    joined.at = joined.buffer->at;
  }
  tensors_hold(store, slot, joined);
  return tensors_copy(store, (Binding){(char *)joined.at.data + used, joined.at.place}, rows->at, more);
}
