// Uploads weights, with one allocation for all that is new in a batch size.
#include "backends/cuda/runtime/device_weights.h"

#include <stdlib.h>

#include "base/numbers.h"

typedef struct Piece {
  Span bytes;             // valid until the upload
  DevicePointer address;  // an offset until the upload
} Piece;

typedef struct Upload {
  DeviceWeights *weights;
  LIST(Piece *) pieces;
  size_t bytes;
} Upload;

static kiln_status add_bytes(Upload *upload, const void *user, Span bytes) {
  DeviceWeights *weights = upload->weights;
  if (table_find(&weights->by_user, &user, sizeof user)) return KILN_OK;
  const uint64_t content[] = {bytes.size, hash_bytes(bytes.data, bytes.size, 0)};
  Piece *piece = table_find(&weights->by_content, content, sizeof content);
  if (!piece) {
    piece = ARENA_NEW(&weights->arena, Piece, 1);
    if (!piece) return error_status();
    *piece = (Piece){bytes, upload->bytes};
    upload->bytes += (size_t)round_up((int64_t)bytes.size, DEVICE_ALIGNMENT);
    TRY(LIST_PUSH(&upload->pieces, piece));
    TRY(table_store(&weights->by_content, content, sizeof content, piece));
  }
  return table_store(&weights->by_user, &user, sizeof user, piece);
}

static kiln_status add_if_constant(Upload *upload, const Node *node) {
  return node && node->op == OP_CONSTANT ? add_bytes(upload, node, (Span){node->data, node_bytes(node)}) : KILN_OK;
}

static kiln_status collect(Upload *upload, const Graph *graph, const KernelList *kernels) {
  for (size_t i = 0; i < kernels->count; i++) {
    for (size_t j = 0; j < kernels->items[i].arguments.count; j++) {
      const Argument *argument = &kernels->items[i].arguments.items[j];
      const Writer *data = argument->twin ? &argument->twin->data : &argument->data;
      if (argument->kind == ARGUMENT_DATA) TRY(add_bytes(upload, argument, writer_span(data)));
      TRY(add_if_constant(upload, argument->node));
    }
  }
  for (size_t i = 0; i < graph->outputs.count; i++) TRY(add_if_constant(upload, graph->outputs.items[i].node));
  return KILN_OK;
}

static kiln_status send_pieces(const Upload *upload) {
  DeviceWeights *weights = upload->weights;
  TRY(LIST_PUSH(&weights->allocations, 0));
  DevicePointer *base = &weights->allocations.items[weights->allocations.count - 1];
  TRY(device_allocate(upload->bytes, base));
  for (size_t i = 0; i < upload->pieces.count; i++) {
    Piece *piece = upload->pieces.items[i];
    piece->address += *base;
    TRY(device_upload(piece->address, piece->bytes.data, piece->bytes.size));
  }
  return KILN_OK;
}

kiln_status device_weights_add(DeviceWeights *weights, const Network *network, KernelList *kernels) {
  Upload upload = {weights};
  kiln_status status = collect(&upload, network->graph, kernels);
  if (status == KILN_OK && upload.pieces.count) status = send_pieces(&upload);
  free(upload.pieces.items);
  for (size_t i = 0; i < kernels->count; i++)
    for (size_t j = 0; j < kernels->items[i].arguments.count; j++)
      writer_free(&kernels->items[i].arguments.items[j].data);
  return status;
}

DevicePointer device_weights_address(const DeviceWeights *weights, const void *user) {
  const Piece *piece = table_find(&weights->by_user, &user, sizeof user);
  return piece->address;
}

void device_weights_free(DeviceWeights *weights) {
  for (size_t i = 0; i < weights->allocations.count; i++) device_free(weights->allocations.items[i]);
  free(weights->allocations.items);
  table_free(&weights->by_content);
  table_free(&weights->by_user);
  arena_free(&weights->arena);
  *weights = (DeviceWeights){0};
}
