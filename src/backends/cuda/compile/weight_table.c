// Gives each distinct recipe a place in the region of the weights.
#include "backends/cuda/compile/weight_table.h"

#include <stdlib.h>

#include "backends/cuda/executable/weights.h"
#include "base/numbers.h"

static kiln_status add_recipe(WeightTable *table, const void *user, Span recipe, size_t bytes) {
  const uint64_t identity[] = {bytes, hash_bytes(recipe.data, recipe.size, 0)};
  WeightBuffer *buffer = table_find(&table->by_recipe, identity, sizeof identity);
  if (!buffer) {
    if (!(buffer = ARENA_NEW(table->arena, WeightBuffer, 1))) return error_status();
    *buffer = (WeightBuffer){table->bytes, bytes, {arena_copy(table->arena, recipe.data, recipe.size), recipe.size}};
    if (!buffer->recipe.data) return error_status();
    table->bytes += (uint64_t)round_up((int64_t)bytes, DEVICE_ALIGNMENT);
    TRY(LIST_PUSH(&table->buffers, buffer));
    TRY(table_store(&table->by_recipe, identity, sizeof identity, buffer));
  }
  return table_store(&table->by_user, &user, sizeof user, buffer);
}

static kiln_status add_if_constant(WeightTable *table, const Node *node) {
  if (!node || !node_is_constant(node)) return KILN_OK;
  Writer recipe = {0};
  recipe_add_constant(&recipe, node);
  kiln_status status = writer_status(&recipe);
  if (status == KILN_OK) status = add_recipe(table, node, writer_span(&recipe), node_bytes(node));
  writer_free(&recipe);
  return status;
}

kiln_status weight_table_add(WeightTable *table, const Network *network, const KernelList *kernels) {
  table_free(&table->by_user);
  for (size_t i = 0; i < kernels->count; i++) {
    for (size_t j = 0; j < kernels->items[i].arguments.count; j++) {
      const KernelArgument *argument = &kernels->items[i].arguments.items[j];
      if (argument->kind == ARGUMENT_DATA)
        TRY(add_recipe(table, argument, writer_span(&argument->recipe), argument->bytes));
      TRY(add_if_constant(table, argument->node));
    }
  }
  const PortList *outputs = &network->graph->outputs;
  for (size_t i = 0; i < outputs->count; i++) TRY(add_if_constant(table, outputs->items[i].node));
  return KILN_OK;
}

uint64_t weight_table_offset(const WeightTable *table, const void *user) {
  const WeightBuffer *buffer = table_find(&table->by_user, &user, sizeof user);
  return buffer->offset;
}

kiln_status weight_table_finish(const WeightTable *table, Executable *executable) {
  executable->weights = ARENA_NEW(&executable->arena, WeightBuffer, table->buffers.count);
  if (!executable->weights) return error_status();
  for (size_t i = 0; i < table->buffers.count; i++) executable->weights[i] = *table->buffers.items[i];
  executable->weight_count = (int32_t)table->buffers.count;
  executable->weight_bytes = table->bytes;
  return KILN_OK;
}

void weight_table_free(WeightTable *table) {
  free(table->buffers.items);
  table_free(&table->by_recipe);
  table_free(&table->by_user);
}
