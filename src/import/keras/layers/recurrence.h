// What the recurrent layers share with Bidirectional, and with their cells.
#ifndef KILN_IMPORT_KERAS_LAYERS_RECURRENCE_H
#define KILN_IMPORT_KERAS_LAYERS_RECURRENCE_H

#include "import/keras/layer.h"

#define RECURRENT_PARAMETERS .parameters = "initial_state mask training"

// One pass over a sequence. Tensors are batch first and channels last.
typedef struct Pass {
  Node *sequence;  // the input, and afterwards the output, whose step t is the one that read step t
  Node *mask;
  bool reverse;
  Node **states;  // the first, each NULL for zeros, and afterwards the last
  bool stateful;  // what is not given continues from the previous run
} Pass;

// ---- cells.c

size_t cell_state_count(const KerasLayer *cell);
WeightCount count_cell_weights(const KerasLayer *cell);
// Runs the call's layer as a cell.
kiln_status cell_run(LayerCall *call, Pass *pass);

// ---- recurrent.c

// What a recurrent layer gives, in the layer's own layout.
typedef struct Recurrence {
  Node *output;  // the last step, or all of them in the input's order
  Node **states;
  size_t state_count;
} Recurrence;

bool is_recurrent(const KerasLayer *layer);
size_t recurrent_state_count(const KerasLayer *layer);
// Runs `layer` on the call's sequence and mask, from those of the call's initial states that start at `first_state`.
kiln_status recurrent_run(LayerCall *call, const KerasLayer *layer, bool reverse, size_t first_state,
                          Recurrence *result);
int recurrent_time_axis(const KerasLayer *layer);
// Sets the mask of a layer's sequence of results.
void pass_on_sequence_mask(LayerCall *call, Node *mask);

#endif
