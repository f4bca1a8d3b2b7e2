// A model laid out flat: one step for each call of a layer, those in nested models included.
#ifndef KILN_IMPORT_KERAS_STEPS_H
#define KILN_IMPORT_KERAS_STEPS_H

#include "import/keras/layer.h"

// One result of a step.
typedef struct Source {
  struct Step *step;
  size_t result;
} Source;

// One call of a model.
typedef struct Instance {
  Source *inputs, *outputs;
  struct Step **order;  // its own steps as Keras runs them; NULL where that does not matter
  size_t count;
} Instance;

typedef struct Step {
  const KerasLayer *layer;
  const KerasCall *call;
  const char *name;  // "outer/inner/layer"
  size_t call_index;
  bool training;
  Source *sources;  // one for each of the call's references
  // The call of a nested model, and an input inside one, compute nothing: their results are these.
  Source *forwards;
  size_t forward_count;
  const Instance *inner;  // of a nested model
  bool replaces_mask;     // its result's mask becomes that of its input too

  enum { STEP_IDLE, STEP_NEEDED, STEP_WAITING, STEP_BUILT, STEP_FAILED } state;
  size_t sources_built;  // while it waits
  bool is_cut;           // its results are given from outside
  int64_t turn;          // in which it was built
  KerasTensor *results;
  size_t result_count;
} Step;

typedef struct Steps {
  LIST(Step *) all;    // in the model's order, with a nested model's steps before its call
  LIST(Step *) order;  // the same in Keras's order of running, if that matters; else empty
  Source *inputs, *outputs;
} Steps;

// `prefix` goes before every name. End with steps_free, also after a failure.
kiln_status steps_lay_out(Session *session, const KerasLayer *model, const char *prefix, bool training, Steps *steps);
void steps_free(Steps *steps);

// Follows forwarding to the step that computes or is given the tensor.
kiln_status steps_resolve(Source *source);
// What the user means by a port's name, or by LAYER, MODEL/LAYER, LAYER@CALL or LAYER:RESULT.
kiln_status steps_find(const Steps *steps, const KerasLayer *model, const char *name, bool as_input, Source *source);

// ---- evaluate.c

// Marks the steps that these tensors depend on.
kiln_status steps_demand(const Source *sources, size_t count);
// Builds the marked steps. With `listed`, each is recorded with the importer, and so is each that cannot run, which
// then fails only the steps after it; without, the first problem is the error.
kiln_status steps_build(Session *session, const Steps *steps, bool listed);
// After a failure, records the marked steps that could not have run in any case. Leaves the error as it is.
void steps_list_problems(Session *session, const Steps *steps);
// Of a built step; NULL for a result that it has not.
const KerasTensor *steps_tensor(Source source);

#endif
