// Selects kernels: those of the tactics for a network's layers, and general ones for the rest.
#include "backends/cuda/compile/select.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/compile/general/general.h"
#include "backends/cuda/compile/input_checks.h"
#include "backends/cuda/compile/layer_keys.h"
#include "backends/cuda/compile/layers/find.h"
#include "backends/cuda/compile/search.h"
#include "base/hash.h"
#include "base/parallel.h"

typedef struct KernelSelection {
  const SelectRequest *request;
  Fusion fusion;
  LayerList layers;
  ChoiceList choices;
  Kernel *kernels;  // one for each choice
} KernelSelection;

// Equal for networks whose layers are the same and wired alike.
static kiln_status network_key(const KernelSelection *selection, uint64_t *key) {
  const Tuner *tuner = selection->request->tuner;
  *key = target_kind(selection->request->network->target) ^ shuffle_seed() ^ (tuner ? tuner->key : 0);
  for (const Layer *layer = selection->layers.items; layer < selection->layers.items + selection->layers.count;
       layer++) {
    uint64_t own;
    TRY(layer_key(selection->request->network, layer, &own));
    if (layer > selection->layers.items)
      own += problem_exposed_value(&(Problem){selection->request->network, layer - 1, 2}) != NULL;
    *key = hash_bytes(&own, sizeof own, *key);
    for (int i = 0; i < layer->parts->value_count; i++)
      *key = hash_bytes(&layer->parts->values[i]->uses, sizeof(int32_t), *key);
  }
  return add_wiring_to_key(selection->layers.items, selection->layers.count, key);
}

static bool can_follow(const KernelSelection *selection, size_t layers_done, const Choice *choice) {
  return (size_t)choice->first_layer == layers_done && choice->layer_count > 0 &&
         layers_done + (size_t)choice->layer_count <= selection->layers.count &&
         problem_can_fuse(
             &(Problem){selection->request->network, &selection->layers.items[layers_done], choice->layer_count});
}

// Takes the choices from the store, if it has some for all the layers.
static bool recall_choices(KernelSelection *selection, uint64_t key) {
  Span stored;
  if (!store_find(selection->request->store, key, &stored)) return false;
  size_t layers_done = 0;
  for (size_t at = 0; at + sizeof(Choice) <= stored.size; at += sizeof(Choice)) {
    Choice choice;
    memcpy(&choice, stored.data + at, sizeof choice);
    if (!can_follow(selection, layers_done, &choice) || LIST_PUSH(&selection->choices, choice) != KILN_OK) break;
    layers_done += (size_t)choice.layer_count;
  }
  if (layers_done != selection->layers.count) selection->choices.count = 0;
  return layers_done == selection->layers.count;
}

static kiln_status make_choices(KernelSelection *selection) {
  const SelectRequest *request = selection->request;
  uint64_t key;
  TRY(network_key(selection, &key));
  if (recall_choices(selection, key)) return KILN_OK;
  TRY(search_choices(request, &selection->layers, &selection->choices));
  return store_put(request->store, key,
                   (Span){(const uint8_t *)selection->choices.items, selection->choices.count * sizeof(Choice)});
}

static kiln_status generate_choice(void *user, size_t index) {
  KernelSelection *selection = user;
  Kernel *kernel = &selection->kernels[index];
  const Choice *choice = &selection->choices.items[index];
  const Problem problem = {selection->request->network, &selection->layers.items[choice->first_layer],
                           choice->layer_count};
  return generate_kernel(&problem, &choice->candidate, kernel);
}

// Positions are distinct, except for two passes, and among the kernels of one concat, whose order does not matter.
static int by_position(const void *first, const void *second) {
  const Kernel *a = first, *b = second;
  return a->position != b->position ? a->position - b->position : a->is_second_pass - b->is_second_pass;
}

static kiln_status select_for_network(KernelSelection *selection, KernelList *kernels) {
  const SelectRequest *request = selection->request;
  TRY(find_layers(request->network, &selection->fusion, &selection->layers));
  TRY(make_choices(selection));
  for (size_t i = 0; i < selection->choices.count; i++) TRY(LIST_PUSH(kernels, (Kernel){.position = 0}));
  selection->kernels = kernels->items;
  TRY(run_in_parallel(&(ParallelWork){generate_choice, selection, selection->choices.count, request->callbacks,
                                      "generating kernels", .threads = request->network->has_free_sizes}));
  TRY(general_kernels(request->network, &selection->fusion, kernels));
  TRY(add_input_checks(request->network, kernels));
  if (kernels->count) qsort(kernels->items, kernels->count, sizeof(Kernel), by_position);
  return KILN_OK;
}

kiln_status select_kernels(const SelectRequest *request, KernelList *kernels) {
  KernelSelection selection = {request};
  const kiln_status status = select_for_network(&selection, kernels);
  fusion_free(&selection.fusion);
  free(selection.layers.items);
  free(selection.choices.items);
  return status;
}
