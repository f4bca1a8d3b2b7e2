// Covers a network: tuned kernels for its layers, and general ones for the rest.
#include "backends/cuda/compile/choose.h"

#include <pthread.h>
#include <stdlib.h>

#include "backends/cuda/compile/general/general.h"
#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/tuner/search.h"
#include "base/hash.h"
#include "base/parallel.h"

typedef struct Cover {
  const Tuning *tuning;
  bool *taken;
  LayerList layers;
  ChoiceList choices;
  Kernel *kernels;  // one for each choice
  Table packed;     // their first argument with each content
  pthread_mutex_t lock;
} Cover;

// Equal for networks whose layers are the same and wired alike.
static kiln_status network_key(const Cover *cover, uint64_t *key) {
  *key = cover->tuning->network->target->kind ^ shuffle_seed();
  for (const Layer *layer = cover->layers.items; layer < cover->layers.items + cover->layers.count; layer++) {
    uint64_t own;
    TRY(layer_key(cover->tuning->network, layer, &own));
    if (layer > cover->layers.items)
      own += problem_exposed_value(&(Problem){cover->tuning->network, layer - 1, 2}) != NULL;
    *key = hash_bytes(&own, sizeof own, *key);
    for (int i = 0; i < layer->parts->value_count; i++)
      *key = hash_bytes(&layer->parts->values[i]->uses, sizeof(int32_t), *key);
  }
  return add_wiring_to_key(cover->layers.items, cover->layers.count, key);
}

static bool can_follow(const Cover *cover, size_t covered, const Choice *choice) {
  return (size_t)choice->first_layer == covered && choice->layer_count > 0 &&
         covered + (size_t)choice->layer_count <= cover->layers.count &&
         problem_can_fuse(&(Problem){cover->tuning->network, &cover->layers.items[covered], choice->layer_count});
}

// Takes the choices from the store, if it has some that cover the layers.
static bool recall_choices(Cover *cover, uint64_t key) {
  Span stored;
  if (!store_find(cover->tuning->store, key, &stored)) return false;
  size_t covered = 0;
  for (size_t at = 0; at + sizeof(Choice) <= stored.size; at += sizeof(Choice)) {
    Choice choice;
    memcpy(&choice, stored.data + at, sizeof choice);
    if (!can_follow(cover, covered, &choice) || LIST_PUSH(&cover->choices, choice) != KILN_OK) break;
    covered += (size_t)choice.layer_count;
  }
  if (covered != cover->layers.count) cover->choices.count = 0;
  return covered == cover->layers.count;
}

static kiln_status store_choices(const Cover *cover, uint64_t key) {
  return store_put(cover->tuning->store, key,
                   (Span){(const uint8_t *)cover->choices.items, cover->choices.count * sizeof(Choice)});
}

// A plan's own choices hold whatever the effort, while the cache has a set for each.
static kiln_status make_choices(Cover *cover, bool *restored) {
  const Tuning *tuning = cover->tuning;
  uint64_t plan_key;
  TRY(network_key(cover, &plan_key));
  const uint64_t request[] = {tuning->effort, tuning->workspace},
                 cache_key = hash_bytes(request, sizeof request, plan_key);
  *restored = store_was_saved(tuning->store, plan_key) && recall_choices(cover, plan_key);
  if (!*restored) {
    if (!recall_choices(cover, cache_key)) {
      TRY(search_choices(tuning, &cover->layers, &cover->choices));
      TRY(store_choices(cover, cache_key));
    }
    TRY(store_choices(cover, plan_key));
  }
  store_keep(tuning->store, plan_key);
  return KILN_OK;
}

// Every turn of an unrolled loop packs the same weights, and they would otherwise all wait for the upload.
static kiln_status drop_repeated_data(Cover *cover, Argument *argument) {
  const uint64_t content[] = {argument->bytes, hash_bytes(argument->data.data, argument->bytes, 0)};
  pthread_mutex_lock(&cover->lock);
  argument->twin = table_find(&cover->packed, content, sizeof content);
  const kiln_status status = argument->twin ? KILN_OK : table_store(&cover->packed, content, sizeof content, argument);
  pthread_mutex_unlock(&cover->lock);
  if (argument->twin) writer_free(&argument->data);
  return status;
}

static kiln_status generate_choice(void *user, size_t index) {
  Cover *cover = user;
  Kernel *kernel = &cover->kernels[index];
  const Choice *choice = &cover->choices.items[index];
  const Problem problem = {cover->tuning->network, &cover->layers.items[choice->first_layer], choice->layer_count};
  TRY(generate_kernel(&problem, &choice->candidate, kernel));
  for (size_t i = 0; i < kernel->arguments.count; i++)
    if (kernel->arguments.items[i].kind == ARGUMENT_DATA) TRY(drop_repeated_data(cover, &kernel->arguments.items[i]));
  return KILN_OK;
}

// Positions are distinct, except among the kernels of one join, whose order does not matter.
static int by_position(const void *a, const void *b) {
  return ((const Kernel *)a)->position - ((const Kernel *)b)->position;
}

static kiln_status cover_network(Cover *cover, KernelList *kernels, bool *restored) {
  const Tuning *tuning = cover->tuning;
  TRY(find_layers(tuning->network, &cover->layers, cover->taken));
  TRY(make_choices(cover, restored));
  for (size_t i = 0; i < cover->choices.count; i++) TRY(LIST_PUSH(kernels, (Kernel){.position = 0}));
  cover->kernels = kernels->items;
  TRY(run_in_parallel(
      &(ParallelWork){generate_choice, cover, cover->choices.count, tuning->callbacks, "packing weights"}));
  TRY(general_kernels(tuning->network, cover->taken, kernels));
  if (kernels->count) qsort(kernels->items, kernels->count, sizeof(Kernel), by_position);
  return KILN_OK;
}

kiln_status choose_kernels(const Tuning *tuning, KernelList *kernels, bool *restored) {
  Cover cover = {tuning, HEAP_NEW(bool, tuning->network->graph->nodes.count), .lock = PTHREAD_MUTEX_INITIALIZER};
  const kiln_status status = cover.taken ? cover_network(&cover, kernels, restored) : error_status();
  free(cover.taken);
  free(cover.layers.items);
  free(cover.choices.items);
  table_free(&cover.packed);
  return status;
}
