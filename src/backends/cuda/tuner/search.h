// The search for the fastest way through a network's layers.
#ifndef KILN_BACKENDS_CUDA_TUNER_SEARCH_H
#define KILN_BACKENDS_CUDA_TUNER_SEARCH_H

#include "backends/cuda/compile/choose.h"
#include "backends/cuda/compile/tactics/tactic.h"

// One kernel: a run of layers, and how to compute it. Plans and the cache store these as they are.
typedef struct Choice {
  int32_t first_layer, layer_count;
  Candidate candidate;
} Choice;
typedef LIST(Choice) ChoiceList;

// Appends choices that cover the layers in order.
kiln_status search_choices(const Tuning *tuning, const LayerList *layers, ChoiceList *choices);
// A hash of all that a layer's speed depends on, so that equal layers are tuned once.
kiln_status layer_key(const Network *network, const Layer *layer, uint64_t *key);
// Mixes in which of the tensors that these layers read and write are the same, on which a fused kernel depends.
kiln_status add_wiring_to_key(const Layer *layers, size_t count, uint64_t *key);
// The seed in the setting KILN_CUDA_SHUFFLE, or 0. With one, choices are made at random, to test every kernel.
// SEED,TACTIC takes that tactic wherever it applies.
uint64_t shuffle_seed(void);

#endif
