// The plan file: it keeps everything, and no damage to it goes unnoticed or does harm.
#include "engine/engine.h"
#include "graph/op_table.h"
#include "plan/sections.h"
#include "support/models.h"
#include "support/plans.h"
#include "support/random_graph.h"
#include "support/testing.h"
#include "support/trace.h"

static Log logged;
static float image[CLASSIFIER_INPUTS];

static Writer plan_of(kiln_precision precision) {
  kiln_engine *engine;
  Writer plan = {0};
  size_t bytes;
  assert_ok(
      model_build(model_classifier, (kiln_build_options){.precision = precision, .generate_calibration = 1}, &engine));
  assert_ok(kiln_engine_save_memory(engine, NULL, 0, &bytes));
  assert_ok(kiln_engine_save_memory(engine, write_space(&plan, bytes), bytes, &bytes));
  kiln_engine_close(engine);
  return plan;
}

static kiln_status open_on(const char *device, Span plan, kiln_engine **engine) {
  logged = (Log){0};
  return kiln_engine_open_memory(
      plan.data, plan.size, &(kiln_open_options){sizeof(kiln_open_options), device, 1, log_callbacks(&logged)}, engine);
}

// Writes the sections out again, with checksums that fit whatever they now hold.
static kiln_status open_sections(const Sections *sections, const char *device) {
  Writer plan = {0};
  assert_ok(sections_to_bytes(sections, &plan));
  kiln_engine *engine = NULL;
  const kiln_status status = open_on(device, writer_span(&plan), &engine);
  kiln_engine_close(engine);
  writer_free(&plan);
  return status;
}

static Section *section_tagged(const Sections *sections, const char *tag) {
  for (size_t i = 0; i < sections->count; i++)
    if (strcmp(sections->items[i].tag, tag) == 0) return &sections->items[i];
  fail_msg("there is no section %s", tag);
}

TEST(a_plan_reopens_as_it_was_saved) {
  for (int precision = 0; precision < 3; precision++) {
    Writer plan = plan_of((kiln_precision)precision), again = {0};
    kiln_engine *engine;
    size_t bytes;
    assert_ok(open_on("cpu", writer_span(&plan), &engine));
    assert_null(strstr(logged.text, "untuned"));
    assert_int_equal(kiln_engine_precision(engine), precision);
    assert_ok(kiln_engine_save_memory(engine, write_space(&again, plan.size), plan.size, &bytes));
    assert_int_equal(bytes, plan.size);
    assert_memory_equal(again.data, plan.data, bytes);
    kiln_engine_close(engine);
    writer_free(&plan);
    writer_free(&again);
  }
}

TEST(every_op_keeps_its_attributes) {
  for (int seed = 0; seed < 20 * FAMILY_COUNT; seed++) {
    Graph *graph = random_graph((GraphFamily)(seed % FAMILY_COUNT), (uint64_t)seed), *read = graph_create();
    Writer bytes = {0}, before = {0}, after = {0};
    Sections sections = {0};
    assert_ok(graph_section_write(graph, &bytes, &sections));
    assert_ok(graph_section_read(&(Reader){writer_span(&bytes)}, &sections, read));
    for (size_t i = 0; i < graph->nodes.count; i++)
      if (!graph->nodes.items[i]->layer) read->nodes.items[i]->layer = NULL;
    graph_print(graph, &before);
    graph_print(read, &after);
    assert_string_equal(writer_text(&before), writer_text(&after));
    writer_free(&bytes), writer_free(&before), writer_free(&after);
    free(sections.items);
    graph_free(read);
    graph_free(graph);
  }
}

TEST(on_another_device_it_runs_after_its_self_test) {
  Writer plan = plan_of(KILN_PRECISION_FP32);
  kiln_engine *engine;
  float got[CLASSIFIER_OUTPUTS], want[CLASSIFIER_OUTPUTS];
  assert_ok(open_on("reference", writer_span(&plan), &engine));
  assert_non_null(strstr(logged.text, "untuned"));
  fill_floats(image, COUNT_OF(image), -1, 1, 5);
  model_reference(model_classifier, image, 1, want);
  assert_ok(model_run(engine, image, 1, got));
  assert_at_most(floats_error(got, want, COUNT_OF(got)), 1e-5);
  kiln_engine_close(engine);

  Sections sections = {0};
  assert_ok(sections_read(writer_span(&plan), &sections));
  float *weights = (float *)section_tagged(&sections, "DATA")->bytes.data;
  weights[0] += 3;
  assert_fails(open_sections(&sections, "reference"), KILN_ERROR_ACCURACY, "the self-test failed on reference");
  free(sections.items);
  writer_free(&plan);
}

TEST(a_plan_from_the_reference_opens_on_the_cpu) {
  static uint8_t plan[1 << 16];
  kiln_engine *engine;
  size_t bytes;
  assert_ok(model_build(model_classifier, (kiln_build_options){.device = "reference"}, &engine));
  assert_ok(kiln_engine_save_memory(engine, plan, sizeof plan, &bytes));
  kiln_engine_close(engine);
  assert_ok(open_on("auto", (Span){plan, bytes}, &engine));
  assert_string_equal(kiln_engine_device(engine), "cpu");
  kiln_engine_close(engine);
}

static kiln_status magnifies_rounding(Importer *importer) {
  Graph *graph = importer->graph;
  Node *phase = op_multiply(graph, MODEL_INPUT(importer, "x", -1, 64), op_real(graph, 1e6));
  return import_output(importer, "y", op_unary(graph, MAP_SIN, phase), KILN_FLOAT32);
}

static Node *bytes_as_reals(Importer *importer) {
  Graph *graph = importer->graph;
  return op_cast(graph, graph_add_input(graph, "x", KILN_UINT8, &BATCHED_SHAPE(1, 64)), KILN_FLOAT32);
}

static kiln_status magnifies_rounding_of_integers(Importer *importer) {
  Graph *graph = importer->graph;
  Node *phase = op_multiply(graph, op_unary(graph, MAP_SQRT, bytes_as_reals(importer)), op_real(graph, 1e5));
  return import_output(importer, "y", op_unary(graph, MAP_SIN, phase), KILN_FLOAT32);
}

static kiln_status floors_whole_numbers(Importer *importer) {
  Graph *graph = importer->graph;
  Node *whole = op_unary(graph, MAP_FLOOR, op_multiply(graph, bytes_as_reals(importer), op_real(graph, 3)));
  return import_output(importer, "y", op_unary(graph, MAP_SIN, whole), KILN_FLOAT32);
}

static kiln_status check_with_a_wrong_value(kiln_status (*model)(Importer *)) {
  kiln_engine *engine;
  assert_ok(model_build(model, (kiln_build_options){0}, &engine));
  engine->plan.self_test.expected[0] += 0.5f;
  logged = (Log){0};
  const kiln_status status =
      self_test_check(&engine->plan.self_test, engine->plan.graph, engine, 1, log_callbacks(&logged));
  kiln_engine_close(engine);
  return status;
}

TEST(only_a_network_that_magnifies_rounding_is_excused) {
  assert_ok(check_with_a_wrong_value(magnifies_rounding));
  assert_non_null(strstr(logged.text, "the self-test proves nothing for this network"));
  assert_ok(check_with_a_wrong_value(magnifies_rounding_of_integers));
  assert_non_null(strstr(logged.text, "the self-test proves nothing for this network"));
  assert_fails(check_with_a_wrong_value(floors_whole_numbers), KILN_ERROR_ACCURACY, "the self-test failed");
}

TEST(every_truncation_and_every_changed_byte_is_refused) {
  Writer plan = plan_of(KILN_PRECISION_INT8);
  kiln_engine *engine = NULL;
  for (size_t at = 0; at < plan.size; at++) {
    assert_int_equal(open_on("cpu", (Span){plan.data, at}, &engine), KILN_ERROR_FORMAT);
    plan.data[at] ^= (uint8_t)(1 << at % 8);
    if (open_on("cpu", writer_span(&plan), &engine) == KILN_OK) fail_msg("a change to byte %zu went unnoticed", at);
    plan.data[at] ^= (uint8_t)(1 << at % 8);
  }
  assert_fails(open_on("cpu", (Span){plan.data, plan.size / 2}, &engine), KILN_ERROR_FORMAT, "truncated");
  assert_fails(open_on("cpu", (Span){plan.data, plan.size + 1}, &engine), KILN_ERROR_FORMAT, "past its end");
  assert_fails(kiln_engine_open(SOURCE_FOLDER "/LICENSE", NULL, &engine), KILN_ERROR_FORMAT,
               "LICENSE: this is another kind of file");
  assert_null(engine);
  writer_free(&plan);
}

// Behind the checksums a change may be harmless, so this asks only for a status, and for the sanitizers' silence.
TEST(damage_behind_the_checksums_does_no_harm) {
  Writer plan = plan_of(KILN_PRECISION_INT8);
  Sections sections = {0};
  assert_ok(sections_read(writer_span(&plan), &sections));
  int refused = 0, tried = 0;
  for (Section *section = sections.items; section < sections.items + sections.count; section++) {
    for (size_t at = 0; strcmp(section->tag, "DATA") != 0 && at < section->bytes.size; at++, tried++) {
      uint8_t *byte = (uint8_t *)section->bytes.data + at;
      const uint8_t change = at % 3 ? 1 : 0x80;
      *byte ^= change;
      const kiln_status status = open_sections(&sections, "cpu");
      if (status == KILN_ERROR_INTERNAL) fail_msg("byte %zu of %s: %s", at, section->tag, kiln_error_message());
      refused += status != KILN_OK;
      *byte ^= change;
    }
  }
  assert_true(refused > tried / 2);
  free(sections.items);
  writer_free(&plan);
}

static void respell(const Section *section, const char *name, const char *newer) {
  char *found = memmem(section->bytes.data, section->bytes.size, name, strlen(name) + 1);
  assert_non_null(found);
  memcpy(found, newer, strlen(name) + 1);
}

TEST(what_a_newer_version_adds_is_named_or_skipped) {
  Writer plan = plan_of(KILN_PRECISION_FP32);
  Sections sections = {0};
  assert_ok(sections_read(writer_span(&plan), &sections));
  static const char *const renamings[][4] = {
      {"GRPH", "softmax", "hardmax", "op hardmax"},  {"GRPH", "groups", "troops", "attribute troops"},
      {"GRPH", "clamp", "cramp", "function cramp"},  {"PREP", "stretch", "squeeze", "fit squeeze"},
      {"PREP", "scale", "gamma", "attribute gamma"}, {"TRGT", "fp32", "bf16", "precision bf16"}};
  for (size_t i = 0; i < COUNT_OF(renamings); i++) {
    respell(section_tagged(&sections, renamings[i][0]), renamings[i][1], renamings[i][2]);
    assert_fails(open_sections(&sections, "cpu"), KILN_ERROR_UNSUPPORTED, renamings[i][3]);
    respell(section_tagged(&sections, renamings[i][0]), renamings[i][2], renamings[i][1]);
  }

  // The graph ends with the last output's declared type and the count of states. Sections are followed by padding.
  Span *graph = &section_tagged(&sections, "GRPH")->bytes;
  uint8_t *type = (uint8_t *)graph->data + graph->size - 8;
  *type = 40;
  assert_fails(open_sections(&sections, "cpu"), KILN_ERROR_UNSUPPORTED, "element type 40");
  *type = KILN_FLOAT32;
  graph->size++;
  assert_fails(open_sections(&sections, "cpu"), KILN_ERROR_UNSUPPORTED, "addition to section GRPH");
  graph->size--;
  section_tagged(&sections, "orig")->bytes.size++;
  assert_ok(sections_add(&sections, "xtra", (Span){plan.data, 3}));
  assert_ok(open_sections(&sections, "cpu"));
  assert_ok(sections_add(&sections, "XTRA", (Span){0}));
  assert_fails(open_sections(&sections, "cpu"), KILN_ERROR_UNSUPPORTED, "needs a newer Kiln");
  kiln_engine *engine;
  plan.data[8] = 2;
  assert_fails(open_on("cpu", writer_span(&plan), &engine), KILN_ERROR_UNSUPPORTED, "has format 2");
  free(sections.items);
  writer_free(&plan);
}

// A sound plan from x, Nx4096, to its negation, for a test to spoil.
static Plan small_plan(void) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 4096));
  Plan plan;
  assert_ok(graph_add_output(graph, "y", graph_add(graph, &(Node){OP_MAP, .as.map = {MAP_NEGATE}, &x, 1})));
  assert_ok(plan_around(graph, &plan));
  return plan;
}

static kiln_status write_and_open(Plan plan) {
  Writer bytes = {0};
  assert_ok(plan_to_bytes(&plan, &bytes));
  kiln_engine *engine = NULL;
  const kiln_status status = open_on("cpu", writer_span(&bytes), &engine);
  kiln_engine_close(engine);
  writer_free(&bytes);
  plan_free(&plan);
  return status;
}

static kiln_status open_sized(int64_t rows, int64_t width, int32_t batch) {
  Plan plan = small_plan();
  for (int i = 0; i < 2; i++) plan.graph->nodes.items[i]->shape = BATCHED_SHAPE(rows, width);
  plan.batches[0] = batch;
  return write_and_open(plan);
}

TEST(an_image_counts_with_its_padding) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &SHAPE(1, 1, 13, 7));
  const Window window = {{1, 3}, {1, 1 << 30}, {1, 1}, {0, 1 << 29}, {0, 1 << 29}};
  assert_null(op_node(graph, &(Node){OP_POOL, .as.pool = {window, REDUCE_MAX}, .inputs = &x, .input_count = 1}));
  assert_fails(error_status(), KILN_ERROR_LIMIT, "the padded image");
  graph_free(graph);
}

TEST(a_plan_of_huge_tensors_names_the_limit) {
  assert_ok(open_sized(1, 4096, 2));
  assert_fails(open_sized(1, INT64_C(1) << 31, 1), KILN_ERROR_LIMIT, "over the tensor size limit");
  assert_fails(open_sized(1, 4096, 1 << 19), KILN_ERROR_LIMIT, "at batch size 524288");
  assert_fails(open_sized(1, 1, INT32_MAX), KILN_ERROR_LIMIT, "a batch size of 2147483647 is over the limit");
}

TEST(graphs_that_no_build_makes_are_refused) {
  assert_fails(open_sized(0, 4096, 1), KILN_ERROR_FORMAT, "an input has no rows");

  Plan plan = small_plan();
  plan.graph->outputs.items[0].node = plan.graph->inputs.items[0].node;
  assert_fails(write_and_open(plan), KILN_ERROR_FORMAT, "no output needs one of its nodes");

  plan = small_plan();
  assert_ok(graph_add_output(plan.graph, "state", plan.graph->outputs.items[0].node));
  plan.graph->state_count = 1;
  assert_fails(write_and_open(plan), KILN_ERROR_FORMAT, "recurrent state needs a fixed batch");

  plan = small_plan();
  Node *x = plan.graph->nodes.items[0], *map = plan.graph->nodes.items[1], *both[] = {x, x};
  *map = (Node){OP_MAP, map->type, map->shape, {.map = {MAP_BIT_AND}}, both, 2, .index = 1};
  assert_fails(write_and_open(plan), KILN_ERROR_FORMAT, "a bitwise operation cannot take real numbers");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_plan_reopens_as_it_was_saved),
      cmocka_unit_test(every_op_keeps_its_attributes),
      cmocka_unit_test(on_another_device_it_runs_after_its_self_test),
      cmocka_unit_test(a_plan_from_the_reference_opens_on_the_cpu),
      cmocka_unit_test(only_a_network_that_magnifies_rounding_is_excused),
      cmocka_unit_test(every_truncation_and_every_changed_byte_is_refused),
      cmocka_unit_test(damage_behind_the_checksums_does_no_harm),
      cmocka_unit_test(what_a_newer_version_adds_is_named_or_skipped),
      cmocka_unit_test(an_image_counts_with_its_padding),
      cmocka_unit_test(a_plan_of_huge_tensors_names_the_limit),
      cmocka_unit_test(graphs_that_no_build_makes_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
