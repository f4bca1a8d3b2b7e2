// The tensors that pass between partitions, and their memory.
//
// A slot holds a tensor, and several slots may hold the same one, so a value enters and leaves a body with no copy.
// Each slot owns the buffers that were made for it, and reuses one that nobody holds. So a run that repeats an earlier
// one allocates nothing, and a loop variable takes turns between two or three buffers.
#ifndef KILN_ENGINE_PARTITIONS_TENSORS_H
#define KILN_ENGINE_PARTITIONS_TENSORS_H

#include "backends/backend.h"

typedef struct TensorBuffer {
  Binding at;
  size_t capacity;
  int32_t holders;
} TensorBuffer;

typedef struct Tensor {
  Binding at;
  kiln_type type;
  Shape shape;           // for all the samples of the run. Its rank is -1 while the slot is empty
  TensorBuffer *buffer;  // NULL for memory that is someone else's
} Tensor;

typedef struct TensorSlot {
  Tensor tensor;
  LIST(TensorBuffer *) buffers;
} TensorSlot;

typedef struct TensorStore {
  TensorSlot *slots;
  int32_t slot_count;
  // With device memory: its functions, an executor for them to go through, and the stream of the current run.
  const DeviceMemory *memory;
  Executor *executor;
  void *stream;
} TensorStore;

static inline size_t tensor_bytes(const Tensor *tensor) {
  return (size_t)shape_elements(&tensor->shape) * type_size(tensor->type);
}

kiln_status tensors_open(TensorStore *store, int32_t slot_count);
void tensors_close(TensorStore *store);

void tensors_hold(TensorStore *store, int32_t slot, Tensor tensor);
void tensors_clear(TensorStore *store, int32_t slot);
// Gives the slot a new tensor of that type and shape.
kiln_status tensors_make(TensorStore *store, int32_t slot, kiln_type type, const Shape *shape, kiln_place place);
// Adds rows to the slot's tensor, which is empty or has only ever been appended to. Their other sizes must be its own.
kiln_status tensors_append(TensorStore *store, int32_t slot, const Tensor *rows);
kiln_status tensors_copy(const TensorStore *store, Binding to, Binding from, size_t bytes);

#endif
