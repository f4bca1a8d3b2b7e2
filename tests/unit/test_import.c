// What all importers share: shapes, pinned placeholders, the fixed batch, and the messages.
#include <stdio.h>

#include "import/import.h"
#include "support/models.h"
#include "support/testing.h"

#define LIST_OF(...) \
  (const char *const[]) { __VA_ARGS__, NULL }

static Importer importer;
static Log logged;
static DeclaredShape declared;

static kiln_status import(TestModel model, kiln_build_options options) {
  import_free(&importer);
  logged = (Log){0};
  options.callbacks = log_callbacks(&logged);
  return import_model_as(&(ModelFormat){NULL, model}, "model.h5", &options, &importer);
}

static void assert_input(int index, const char *shape) {
  const ShapeText text = shape_text_in(importer.graph->sizes, &importer.graph->inputs.items[index].node->shape);
  assert_string_equal(text.text, shape);
}

static kiln_status identity(Importer *in) {
  return import_output(in, "y", import_input(in, "x", KILN_FLOAT32, &declared), KILN_FLOAT32);
}

TEST(shapes_come_from_the_file_the_user_and_the_data) {
  static const struct {
    DeclaredShape declared;
    const char *shape, *sample;
    kiln_layout layout;
    const char *result;
  } cases[] = {
      {{3, {-1, 4, 2}}, .result = "Nx4x2"},
      {{3, {-1, -1, 2}}, .result = "NxLx2"},
      {{4, {1, -1, -1, 3}}, .result = "1xHxWx3"},
      {{4, {-1, 3, -1, -1}}, .result = "Nx3xHxW"},
      {{4, {-1, -1, -1, 3}}, .layout = KILN_LAYOUT_NCHW, .result = "Nx3xHxW"},
      {{3, {-1, -1, 2}}, "Nx7x2", .result = "Nx7x2"},
      {{3, {-1, -1, 2}}, "x:0=5x7x2", .result = "5x7x2"},
      {{3, {-1, -1, 2}}, .sample = "x=5x7x2", .result = "Nx7x2"},
      {{3, {-1, -1, 2}}, .sample = "7x2", .result = "Nx7x2"},
      {{3, {-1, 4, 2}}, .sample = "1x9x9", .result = "Nx4x2"},
      {{4, {-1, -1, -1, 3}}, "NxAxAx3", .result = "NxAxAx3"},
      {{4, {-1, -1, -1, 3}}, "?x?x?x3", .result = "NxHxWx3"},
      {{4, {-1, -1, -1, 3}}, "2x?xHx3", .result = "2xH2xHx3"},
      {{4, {-1, -1, -1, 3}}, "Nx3x?x?", .layout = KILN_LAYOUT_NCHW, .result = "Nx3xHxW"},
      {{3, {-1, -1, 2}}, "LxNx2", .result = "Lxnx2"},
      {{2, {1, 4}}, .sample = "8x4", .result = "1x4"},
      {{2, {1, 4}}, "Nx4", .result = "Nx4"},
      {{2, {-1, 4}}, .sample = "0x4", .result = "0x4"},
      {{-1}, .sample = "3x2", .result = "Nx2"},
      {{-1}, .sample = "x=", .result = "scalar"},
      {{4, {-1, 8, 9, 3}}, .layout = KILN_LAYOUT_NCHW, .result = "Nx3x8x9"},
      {{4, {-1, -1, -1, 3}}, "Nx3x5x6", .layout = KILN_LAYOUT_NCHW, .result = "Nx3x5x6"},
      {{4, {-1, 3, 8, 9}}, .layout = KILN_LAYOUT_NCHW, .result = "Nx3x8x9"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    declared = cases[i].declared;
    assert_ok(import(identity, (kiln_build_options){.shapes = LIST_OF(cases[i].shape),
                                                    .sample_shapes = LIST_OF(cases[i].sample),
                                                    .input_layout = cases[i].layout}));
    assert_input(0, cases[i].result);
  }
}

TEST(bad_shapes_are_explained) {
  static const struct {
    const char *shape;
    kiln_status status;
    const char *words;
  } cases[] = {
      {"Nx7x3", KILN_ERROR_SHAPE, "but --shape says Nx7x3"},
      {"Nx7", KILN_ERROR_SHAPE, "but --shape says Nx7"},
      {"Nx7xC", KILN_ERROR_SHAPE, "in the model it is Nx?x2, but --shape says Nx7xC"},
      {"4xhx2", KILN_ERROR_ARGUMENT, "--shape 4xhx2: a shape is sizes joined by x"},
      {"NxHWx2", KILN_ERROR_ARGUMENT, "joined by x"},
      {"Nx7x", KILN_ERROR_ARGUMENT, "joined by x"},
      {"N2x7x2", KILN_ERROR_ARGUMENT, "joined by x"},
      {"Nx-7x2", KILN_ERROR_ARGUMENT, "joined by x"},
      {"Nx99999999999999999999999x2", KILN_ERROR_LIMIT, "limit"},
  };
  declared = (DeclaredShape){3, {-1, -1, 2}};
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_fails(import(identity, (kiln_build_options){.shapes = LIST_OF(cases[i].shape)}), cases[i].status,
                 cases[i].words);
  declared = (DeclaredShape){-1};
  assert_fails(import(identity, (kiln_build_options){0}), KILN_ERROR_SHAPE,
               "model.h5: input x: in the model it is of unknown rank, so give its shape");
  declared = (DeclaredShape){2, {-1, 2}};
  assert_fails(import(identity, (kiln_build_options){.shapes = LIST_OF("z=Nx2")}), KILN_ERROR_ARGUMENT,
               "no input is named z; there is only x");
}

static kiln_status two_sequences(Importer *in) {
  TRY(import_output(in, "y", MODEL_INPUT(in, "a", -1, -1, 2), KILN_FLOAT32));
  return import_output(in, "z", MODEL_INPUT(in, "b", -1, -1, -1), KILN_FLOAT32);
}

static kiln_status takes_a_length_as_a_setting(Importer *in) {
  Node *x = MODEL_INPUT(in, "x", -1, -1, 2);
  TRY(known_scalar(op_index(in->graph, op_shape_of(in->graph, x), 0, 1), &(double){0}));
  return import_output(in, "y", x, KILN_FLOAT32);
}

TEST(sizes_that_the_model_leaves_free_are_distinct) {
  assert_ok(import(two_sequences, (kiln_build_options){0}));
  assert_input(0, "NxLx2");
  assert_input(1, "NxL2xL3");
  assert_ok(import(two_sequences, (kiln_build_options){.shapes = LIST_OF("b=NxLx4")}));
  assert_input(0, "NxL2x2");
  assert_fails(import(takes_a_length_as_a_setting, (kiln_build_options){0}), KILN_ERROR_SHAPE,
               "write numbers for them in --shape x=NxLx2");
}

TEST(equal_letters_are_one_symbol_and_can_be_fixed_again) {
  kiln_build_options options = {.shapes = LIST_OF("a=NxTx2", "b=NxSxT")};
  assert_ok(import(two_sequences, options));
  assert_int_equal(importer.graph->sizes->symbol_count, 3);
  Arena arena = {0};
  assert_ok(import_options_at_sizes(importer.graph, &(SymbolValues){{1, 5, 7}}, &arena, &options));
  assert_ok(import(two_sequences, options));
  assert_input(0, "Nx5x2");
  assert_input(1, "Nx7x5");
  arena_free(&arena);
}

static kiln_status with_settings(Importer *in) {
  Node *x = MODEL_INPUT(in, "x", -1, 3), *gains = MODEL_INPUT(in, "gains", -1);
  Node *training = import_input(in, "training", KILN_BOOL, &(DeclaredShape){-1});
  return import_output(in, "y", op_select(in->graph, training, x, op_multiply(in->graph, x, gains)), KILN_FLOAT32);
}

TEST(placeholders_are_pinned) {
  assert_ok(import(with_settings, (kiln_build_options){.constants = LIST_OF("gains=0.5,2,-3e1", "training=False")}));
  assert_int_equal(importer.graph->inputs.count, 1);
  const Node *y = importer.graph->outputs.items[0].node;
  assert_true(node_is_map(y, MAP_MULTIPLY) && constant_at(y->inputs[1], 0) == 0.5 &&
              constant_at(y->inputs[1], 2) == -30);

  assert_fails(import(with_settings, (kiln_build_options){.constants = LIST_OF("gains=1,x")}), KILN_ERROR_ARGUMENT,
               "--set gains=1,x");
  assert_fails(import(with_settings, (kiln_build_options){.constants = LIST_OF("1")}), KILN_ERROR_ARGUMENT,
               "NAME=VALUE");
  assert_fails(import(with_settings, (kiln_build_options){.constants = LIST_OF("gains=1", "training=0.5")}),
               KILN_ERROR_ARGUMENT, "of type bool");
  assert_fails(import(with_settings, (kiln_build_options){.constants = LIST_OF("x=1,2", "gains=1", "training=0")}),
               KILN_ERROR_SHAPE, "number of values");
  assert_fails(import(with_settings, (kiln_build_options){.constants = LIST_OF("gains=1", "training=0", "trainig=0")}),
               KILN_ERROR_ARGUMENT, "is named trainig; there are training");
}

static kiln_status sums_the_batch(Importer *in) {
  return import_output(in, "y", op_reduce(in->graph, REDUCE_SUM, MODEL_INPUT(in, "x", -1, 3), 1, true), KILN_FLOAT32);
}

static kiln_status ends_time_major(Importer *in) {
  return import_output(in, "y", op_move_axis(in->graph, MODEL_INPUT(in, "x", -1, 3), 0, 1), KILN_FLOAT32);
}

static kiln_status gives_its_shape(Importer *in) {
  return import_output(in, "y", op_shape_of(in->graph, MODEL_INPUT(in, "x", -1, 3)), KILN_INT32);
}

static kiln_status has_state(Importer *in) {
  Node *state = import_state(in, "total", SHAPE(1, 3)),
       *next = op_add(in->graph, state, op_reduce(in->graph, REDUCE_SUM, MODEL_INPUT(in, "x", -1, 3), 1, true));
  TRY(import_next_state(in, state, next));
  return import_output(in, "y", next, KILN_FLOAT32);
}

TEST(the_batch_is_fixed_when_samples_are_not_independent) {
  static const TestModel models[] = {sums_the_batch, ends_time_major, gives_its_shape, has_state};
  for (size_t i = 0; i < COUNT_OF(models); i++) {
    assert_ok(import(models[i], (kiln_build_options){0}));
    assert_input(0, "1x3");
    assert_non_null(strstr(logged.text, "the batch is fixed at 1"));
    assert_ok(import(models[i], (kiln_build_options){.batches = (const int32_t[]){4, 0}}));
    assert_input(0, "4x3");
    assert_ok(import(models[i], (kiln_build_options){.sample_shapes = LIST_OF("6x3")}));
    assert_input(0, "6x3");
  }
  assert_int_equal(importer.graph->state_count, 1);
  assert_string_equal(importer.graph->inputs.items[1].name, "total");
}

static kiln_status two_inputs(Importer *in) {
  TRY(import_output(in, "p", MODEL_INPUT(in, "a", -1, 2), KILN_FLOAT32));
  return import_output(in, "q", MODEL_INPUT(in, "b", -1, 2), KILN_FLOAT32);
}

TEST(first_axes_that_differ_are_no_batch) {
  assert_ok(import(two_inputs, (kiln_build_options){.sample_shapes = LIST_OF("a=3x2", "b=3x2")}));
  assert_input(1, "Nx2");
  assert_string_equal(logged.text, "");
  assert_ok(import(two_inputs, (kiln_build_options){.sample_shapes = LIST_OF("a=3x2", "b=5x2")}));
  assert_input(0, "3x2");
  assert_input(1, "5x2");
  assert_fails(import(two_inputs, (kiln_build_options){.shapes = LIST_OF("Nx2")}), KILN_ERROR_ARGUMENT, "as in a=Nx2");
}

static kiln_status many_unknown_layers(Importer *in) {
  in->advice = "Try --outputs.";
  for (int i = 0; i < 3000; i++) {
    char name[32];
    snprintf(name, sizeof name, "layer_%d", i);
    TRY(import_unsupported(in, name, i < 10 ? "Twirl" : name, "Kiln does not know it"));
  }
  return KILN_OK;
}

TEST(unsupported_layers_share_one_message) {
  assert_fails(import(many_unknown_layers, (kiln_build_options){0}), KILN_ERROR_UNSUPPORTED,
               "model.h5: 3000 layers cannot run:\n  layer_0, layer_1");
  assert_non_null(strstr(kiln_error_message(), "layer_7 and 2 more (Twirl): Kiln does not know it"));
  assert_non_null(strstr(kiln_error_message(), "which `kiln inspect` lists\nTry --outputs."));
}

TEST(the_nearest_name_comes_first) {
  static const char *const names[] = {"a", "conv1", "dense", "dense_1/Relu", "model/head/Softmax", "save/restore", "z"};
  assert_fails(import_unknown_name("op", "softmax", names, COUNT_OF(names)), KILN_ERROR_ARGUMENT,
               "the nearest are model/head/Softmax");
  assert_fails(import_unknown_name("op", "dense1/relu", names, COUNT_OF(names)), KILN_ERROR_ARGUMENT,
               "the nearest are dense_1/Relu");
}

TEST(foreign_files_are_named) {
#define BYTES(text) \
  { (const uint8_t *)(text), sizeof(text) - 1 }
#define ZIP_WITH(length, name) BYTES("PK\3\4......................" length "\0\0\0" name)
  static const struct {
    Span content;
    const char *words;
  } files[] = {
      {BYTES(""), "empty"},
      {BYTES("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"},
      {BYTES("\n\n<!DOCTYPE html>"), "HTML"},
      {BYTES("ptrta\0"), "TensorRT"},
      {ZIP_WITH("\x0a", "m/data.pkl"), "PyTorch"},
      {ZIP_WITH("\x05", "x.npy"), "NumPy"},
      {BYTES("\x80\x04\x95"), "pickle"},
      {BYTES("\x89KILN\r\n\x1a"), "plan"},
  };
  for (size_t i = 0; i < COUNT_OF(files); i++)
    assert_fails(import_refuse_foreign(file_kind_of_start(files[i].content)), KILN_ERROR_FORMAT, files[i].words);
  static const Span models[] = {BYTES("\x89HDF\r\n\x1a\n"), BYTES("\x08\x01\x12\x80"), BYTES("{\"class_name\""),
                                ZIP_WITH("\x0d", "metadata.json"), ZIP_WITH("\x7f", ".npy")};
  for (size_t i = 0; i < COUNT_OF(models); i++) assert_ok(import_refuse_foreign(file_kind_of_start(models[i])));
}

TEST(missing_and_unknown_files_are_named) {
  const kiln_build_options options = KILN_BUILD_OPTIONS_INIT;
  import_free(&importer);
  assert_fails(import_model("no/such.h5", &options, &importer), KILN_ERROR_FILE, "no/such.h5: cannot open it");
  assert_fails(import_model(SOURCE_FOLDER "/LICENSE", &options, &importer), KILN_ERROR_FORMAT,
               "not a model that Kiln knows");
  assert_fails(import_model(SOURCE_FOLDER "/cmake", &options, &importer), KILN_ERROR_FORMAT, "holds no SavedModel");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(shapes_come_from_the_file_the_user_and_the_data),
      cmocka_unit_test(bad_shapes_are_explained),
      cmocka_unit_test(sizes_that_the_model_leaves_free_are_distinct),
      cmocka_unit_test(equal_letters_are_one_symbol_and_can_be_fixed_again),
      cmocka_unit_test(placeholders_are_pinned),
      cmocka_unit_test(the_batch_is_fixed_when_samples_are_not_independent),
      cmocka_unit_test(first_axes_that_differ_are_no_batch),
      cmocka_unit_test(unsupported_layers_share_one_message),
      cmocka_unit_test(the_nearest_name_comes_first),
      cmocka_unit_test(foreign_files_are_named),
      cmocka_unit_test(missing_and_unknown_files_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
