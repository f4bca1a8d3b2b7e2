// Imports an ONNX model: chooses its inputs and outputs, and evaluates what lies between them.
#include "import/onnx/onnx.h"

#include <ctype.h>
#include <string.h>

#include "base/file_kind.h"
#include "import/import.h"
#include "import/onnx/evaluator.h"

// ---- What the file declares

// Exporters also write "?", "None" and formulas, none of which says that two sizes are equal.
static bool is_size_name(Span name) {
  enum { LONGEST_NAME = 48 };
  bool is_word = name.size && name.size <= LONGEST_NAME && !isdigit(name.data[0]) && !span_equals(name, "None");
  for (size_t i = 0; is_word && i < name.size; i++)
    is_word = isalnum(name.data[i]) || name.data[i] == '_' || name.data[i] == '.';
  return is_word;
}

// Runtimes do not hold two axes of one tensor to a name that they share, and files that do not mean it are common.
static kiln_status read_size_name(Arena *arena, Span name, int axis, DeclaredShape *declared) {
  if (!is_size_name(name)) return KILN_OK;
  for (int earlier = 0; earlier < axis; earlier++)
    if (declared->names[earlier] && span_equals(name, declared->names[earlier])) return KILN_OK;
  declared->names[axis] = arena_copy(arena, name.data, name.size);
  return declared->names[axis] ? KILN_OK : error_status();
}

static kiln_status read_declared(Arena *arena, Span type, OnnxType *element, DeclaredShape *declared) {
  ProtoField tensor, shape, size;
  kiln_type computed;
  if (!proto_find(type, ONNX_TYPE_TENSOR, &tensor))
    return fail(KILN_ERROR_UNSUPPORTED, "it is a sequence, a map or an optional, and Kiln's inputs are tensors");
  TRY(onnx_computed_type(proto_integer(tensor.bytes, ONNX_TYPE_ELEMENT), &computed));
  *element = (OnnxType)proto_integer(tensor.bytes, ONNX_TYPE_ELEMENT);
  *declared = (DeclaredShape){proto_find(tensor.bytes, ONNX_TYPE_SHAPE, &shape) ? 0 : -1};
  Reader reader = {shape.bytes};
  for (Span dim; proto_next_bytes(&reader, ONNX_SHAPE_DIM, &dim); declared->rank++) {
    const int axis = declared->rank;
    if (axis >= MAX_RANK) continue;
    const bool is_fixed = proto_find(dim, ONNX_DIM_SIZE, &size) && (int64_t)size.value >= 0;
    declared->dims[axis] = is_fixed ? (int64_t)size.value : -1;
    if (!is_fixed) TRY(read_size_name(arena, proto_bytes(dim, ONNX_DIM_NAME), axis, declared));
  }
  return KILN_OK;
}

// ---- Inputs

static kiln_status feed(OnnxScope *scope, const OnnxName *name, OnnxType element, const DeclaredShape *declared) {
  kiln_type type;
  TRY(onnx_computed_type(element, &type));
  Node *input = import_input(scope->evaluator->importer, name->text, type, declared);
  // An empty input is known, and so may be a setting, such as a list of no axes.
  if (input && !node_elements(input)) input = op_full(scope->evaluator->importer->graph, type, input->shape, 0);
  scope->values[name->index] = (OnnxValue){ONNX_TENSOR, element, input};
  return input ? KILN_OK : error_status();
}

static kiln_status feed_as_declared(OnnxScope *scope, const OnnxName *name) {
  OnnxType element;
  DeclaredShape declared;
  if (read_declared(&scope->evaluator->arena, name->type, &element, &declared) != KILN_OK)
    return error_context("input %s", name->text);
  TRY(onnx_find_cache_axes(scope->evaluator, name, &declared));
  return feed(scope, name, element, &declared);
}

// An input that has an initializer is a weight, unless --set gives it another value.
static kiln_status feed_own_inputs(OnnxScope *scope, bool only_needed) {
  for (size_t i = 0; i < scope->graph->inputs.count; i++) {
    const OnnxName *name = scope->graph->inputs.items[i];
    const bool is_weight = name->initializer.size && !import_is_pinned(scope->evaluator->importer, name->text);
    if (!is_weight && scope->values[name->index].kind == ONNX_UNSET && (scope->needed[name->index] || !only_needed))
      TRY(feed_as_declared(scope, name));
  }
  return KILN_OK;
}

// Evaluates the part of the model that makes a tensor, in a graph that is thrown away, to learn its type and shape.
static bool infer_declared(const OnnxScope *real, OnnxName *name, OnnxType *element, DeclaredShape *declared) {
  const Importer *original = real->evaluator->importer;
  const kiln_build_options no_options = {0};
  Importer importer = {original->path, .options = &no_options, .batch_is_a_size = true, .graph = graph_create()};
  OnnxEvaluator evaluator = {&importer, real->evaluator->model, {original->path}};
  OnnxScope scope = {0};
  OnnxValue value = {0};
  if (importer.graph && onnx_scope_open(&evaluator, NULL, real->graph, &scope) == KILN_OK) {
    onnx_scope_mark(&scope, (OnnxNames){&name, 1});
    if (feed_own_inputs(&scope, true) == KILN_OK && onnx_scope_run(&scope) == KILN_OK)
      (void)onnx_scope_value(&scope, name, &value);
  }
  if (value.tensor) {
    const Shape *shape = &value.tensor->shape;
    *element = value.type;
    *declared = (DeclaredShape){shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
      declared->dims[axis] = size_is_free(shape->dims[axis]) ? -1 : shape->dims[axis];
  }
  onnx_scope_close(&scope);
  onnx_evaluator_free(&evaluator);
  import_free(&importer);
  return value.tensor != NULL;
}

// What files declare of their inner tensors is often wrong, so it serves only where Kiln cannot tell. Behind an unknown
// op even that may be missing, and the input is then real, with the shape that the user gives.
static kiln_status feed_at_cut(OnnxScope *scope, OnnxName *name) {
  OnnxType element = ONNX_FLOAT;
  DeclaredShape declared = {.rank = -1};
  const bool is_inferred = !name->is_input && infer_declared(scope, name, &element, &declared);
  return !is_inferred && name->type.size ? feed_as_declared(scope, name) : feed(scope, name, element, &declared);
}

// ---- The model

static kiln_status find_names(OnnxEvaluator *evaluator, const char *const *texts, OnnxNames *names) {
  const OnnxModel *model = evaluator->model;
  size_t count = 0;
  while (texts && texts[count]) count++;
  if (!(names->items = ARENA_NEW(&evaluator->arena, OnnxName *, count))) return error_status();
  for (names->count = 0; names->count < count; names->count++) {
    const char *text = texts[names->count];
    if (!(names->items[names->count] = table_get(&model->names, text)))
      return import_unknown_name("tensor", text, model->texts.items, model->texts.count);
  }
  return KILN_OK;
}

static kiln_status add_output(const OnnxScope *scope, const OnnxName *name) {
  OnnxValue value;
  const OnnxTypeInfo *info;
  TRY(onnx_scope_value(scope, name, &value));
  if (!value.tensor)
    return fail(KILN_ERROR_UNSUPPORTED, "output %s is a sequence or an empty optional, and Kiln's outputs are tensors",
                name->text);
  TRY(onnx_type_info(value.type, &info));
  TRY(onnx_round(scope->evaluator->importer->graph, &value));
  return import_output(scope->evaluator->importer, name->text, value.tensor, info->type);
}

static kiln_status evaluate_model(OnnxScope *scope) {
  const kiln_build_options *options = scope->evaluator->importer->options;
  OnnxNames inputs, outputs;
  TRY(find_names(scope->evaluator, options->inputs, &inputs));
  TRY(find_names(scope->evaluator, options->outputs, &outputs));
  const bool is_cut = inputs.count || outputs.count;
  if (!outputs.count) outputs = scope->graph->outputs;
  for (size_t i = 0; i < inputs.count; i++) TRY(feed_at_cut(scope, inputs.items[i]));
  onnx_scope_mark(scope, outputs);
  TRY(feed_own_inputs(scope, is_cut));
  TRY(onnx_scope_run(scope));
  TRY(onnx_report_problems(scope, outputs));
  for (size_t i = 0; i < outputs.count; i++) TRY(add_output(scope, outputs.items[i]));
  return KILN_OK;
}

static kiln_status import_read_model(Importer *importer, const OnnxModel *model) {
  if (!(importer->format = arena_printf(&importer->arena, "ONNX opset %lld", (long long)model->opset)))
    return error_status();
  TRY(import_check_options(importer, 0));
  if (importer->options->weights)
    return fail(KILN_ERROR_ARGUMENT, "an ONNX model holds or names its own weights; leave out --weights");
  OnnxEvaluator evaluator = {importer, model, {importer->path}};
  OnnxScope scope;
  kiln_status status = onnx_scope_open(&evaluator, NULL, &model->graph, &scope);
  if (status == KILN_OK) status = evaluate_model(&scope);
  onnx_scope_close(&scope);
  onnx_evaluator_free(&evaluator);
  return status;
}

static kiln_status import_onnx(Importer *importer) {
  OnnxModel model;
  importer->format = "ONNX";
  kiln_status status = onnx_model_read(importer->content, &model);
  if (status == KILN_OK) status = import_read_model(importer, &model);
  onnx_model_free(&model);
  return status;
}

static bool is_onnx(const char *path, Span content) {
  (void)path;
  return file_kind_of_start(content) == FILE_ONNX;
}

// Most ONNX models come from PyTorch, and torchvision resizes with Pillow.
const ModelFormat onnx_format = {is_onnx, import_onnx, SAMPLING_PILLOW_BILINEAR, .names_free_sizes = true};
