// Gives layers the formulas that the user wrote for them.
#include "import/keras/formulas.h"

#include <stdlib.h>
#include <string.h>

#include "import/keras/layer.h"

typedef struct Search {
  const char *name, *formula;
  bool found;
  LIST(const char *) names;  // of the layers seen, to suggest one
  Arena arena;
} Search;

// This word in place of a formula says that a model of the user's own class computes what its layers do.
static const char plain_model[] = "Functional";

static kiln_status give_formula(const Search *search, KerasLayer *layer, bool named) {
  if (strcmp(search->formula, plain_model) == 0) {
    layer->may_have_own_call = false;
    return layer->form == FORM_MODEL
               ? KILN_OK
               : fail(KILN_ERROR_ARGUMENT, "--layer %s=%s is for a model whose layers the file lists, and %s is none",
                      search->name, plain_model, layer->name);
  }
  if (layer->formula && layer->formula_is_by_name == named && strcmp(layer->formula, search->formula) != 0)
    return fail(KILN_ERROR_ARGUMENT, "--layer gives layer %s two formulas, \"%s\" and \"%s\"; give it one", layer->name,
                layer->formula, search->formula);
  // A formula for one layer wins over one for its class, in whichever order they come.
  if (layer->formula && !named) return KILN_OK;
  if (layer->form == FORM_MODEL || layer->part_count) layer->weight_count = 0;
  layer->formula = search->formula;
  layer->formula_is_by_name = named;
  layer->kind = &keras_formula_kind;
  layer->form = FORM_LAYER;
  layer->part_count = 0;
  return KILN_OK;
}

static kiln_status search_parts(Search *search, KerasLayer *owner, const char *prefix) {
  for (size_t i = 0; i < owner->part_count; i++) {
    KerasLayer *layer = owner->parts[i];
    if (layer->form == FORM_INPUT) continue;
    const char *path = arena_printf(&search->arena, "%s%s%s", prefix, *prefix ? "/" : "", layer->name);
    TRY(path ? LIST_PUSH(&search->names, path) : error_status());
    const bool named = strcmp(search->name, path) == 0 || strcmp(search->name, layer->name) == 0;
    if (named || strcmp(search->name, layer->class_name) == 0) {
      search->found = true;
      TRY(give_formula(search, layer, named));
    }
    TRY(search_parts(search, layer, path));
  }
  return KILN_OK;
}

static kiln_status apply(Search *search, KerasLayer *model, const char *choice) {
  const char *equals = strchr(choice, '=');
  if (!equals || equals == choice)
    return fail(KILN_ERROR_ARGUMENT, "--layer takes NAME=FORMULA, as in lambda_1='x / 255', and not \"%s\"", choice);
  search->formula = equals + 1;
  if (!(search->name = arena_copy(&search->arena, choice, (size_t)(equals - choice)))) return error_status();
  search->found = strcmp(search->formula, plain_model) == 0 &&
                  (strcmp(search->name, model->name) == 0 || strcmp(search->name, model->class_name) == 0);
  if (search->found) TRY(give_formula(search, model, true));
  TRY(search_parts(search, model, ""));
  return search->found ? KILN_OK : import_unknown_name("layer", search->name, search->names.items, search->names.count);
}

kiln_status keras_apply_formulas(KerasLayer *model, const char *const *choices) {
  for (; choices && *choices; choices++) {
    Search search = {0};
    const kiln_status status = apply(&search, model, *choices);
    free(search.names.items);
    arena_free(&search.arena);
    TRY(status);
  }
  return KILN_OK;
}
