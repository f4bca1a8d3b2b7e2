// What of the Keras importer the command line cannot show: state across runs, and that the manual lists its tables.
#include <kiln/build.h>

#include "base/file.h"
#include "formats/npy.h"
#include "import/keras/layer.h"
#include "support/testing.h"
#include "support/trace.h"

#define FIXTURES SOURCE_FOLDER "/tests/keras_import/fixtures/"

static kiln_buffer read_runs(const char *path, Span *content, Arena *arena) {
  kiln_buffer array;
  assert_ok(file_read(path, content));
  assert_ok(npy_parse(*content, arena, &array));
  return array;
}

// One entry along the first axis.
static kiln_buffer run_of(kiln_buffer runs, int64_t index) {
  kiln_buffer run = runs;
  run.bytes = runs.bytes / (size_t)runs.shape.dims[0];
  run.data = (char *)runs.data + run.bytes * (size_t)index;
  run.shape.rank--;
  for (int axis = 0; axis < run.shape.rank; axis++) run.shape.dims[axis] = runs.shape.dims[axis + 1];
  return run;
}

static void expect_run(kiln_context *context, kiln_buffer inputs, kiln_buffer outputs, int64_t index) {
  const kiln_buffer input = run_of(inputs, index), want = run_of(outputs, index);
  kiln_buffer got = {0};
  assert_ok(kiln_context_run(context, &input, 1, &got, 1));
  assert_memory_equal(got.shape.dims, want.shape.dims, sizeof(int64_t) * (size_t)want.shape.rank);
  assert_at_most(floats_error(got.data, want.data, want.bytes / sizeof(float)), 1e-4);
}

TEST(each_context_keeps_its_own_state_until_it_is_reset) {
  Span files[2];
  Arena arena = {0};
  const kiln_buffer inputs = read_runs(FIXTURES "stateful_inputs.npy", &files[0], &arena);
  const kiln_buffer outputs = read_runs(FIXTURES "stateful_outputs.npy", &files[1], &arena);
  kiln_build_options options = KILN_BUILD_OPTIONS_INIT;
  options.device = "cpu";
  options.tune = KILN_TUNE_NONE;
  kiln_engine *engine;
  kiln_context *first, *second;
  assert_ok(kiln_build(FIXTURES "stateful.h5", &options, &engine));
  assert_ok(kiln_context_create(engine, &first));
  assert_ok(kiln_context_create(engine, &second));

  expect_run(first, inputs, outputs, 0);
  expect_run(first, inputs, outputs, 1);
  expect_run(second, inputs, outputs, 0);
  expect_run(first, inputs, outputs, 2);
  assert_ok(kiln_context_reset(first));
  expect_run(first, inputs, outputs, 0);
  expect_run(second, inputs, outputs, 1);

  kiln_context_close(first);
  kiln_context_close(second);
  kiln_engine_close(engine);
  for (int i = 0; i < 2; i++) file_release(&files[i]);
  arena_free(&arena);
}

// The words between backticks in the table rows of one section of the manual.
static void read_listed(const char *heading, Writer *words) {
  Span content;
  assert_ok(file_read(SOURCE_FOLDER "/docs/keras.md", &content));
  char *text = strndup((const char *)content.data, content.size), *rest;
  file_release(&content);
  assert_non_null(text);
  bool inside = false;
  for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
    if (*line == '#') inside = strcmp(line, heading) == 0;
    for (const char *open = strchr(line, '`'), *close;
         inside && *line == '|' && open && (close = strchr(open + 1, '`')); open = strchr(close + 1, '`'))
      write_format(words, "%.*s ", (int)(close - open - 1), open + 1);
  }
  free(text);
}

static void expect_all_within(const Writer *words, const Writer *others, const char *complaint) {
  assert_true(words->size > 0);
  char *copy = strdup(writer_text(words)), *rest;
  assert_non_null(copy);
  for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
    if (!words_contain(writer_text(others), word)) fail_msg("%s %s", word, complaint);
  free(copy);
}

static void expect_listed(const char *heading, Writer *known) {
  Writer listed = {0};
  read_listed(heading, &listed);
  expect_all_within(known, &listed, "is missing from docs/keras.md");
  expect_all_within(&listed, known, "is in docs/keras.md, but the importer does not know it");
  writer_free(&listed);
  writer_free(known);
}

TEST(the_manual_lists_exactly_the_layers) {
  Writer known = {0};
  for (size_t i = 0; keras_kind_at(i); i++) write_format(&known, "%s ", keras_kind_at(i)->classes);
  expect_listed("## Layers", &known);
}

TEST(the_manual_lists_exactly_the_activations) {
  Writer known = {0};
  for (size_t i = 0; keras_activation_names(i); i++) write_format(&known, "%s ", keras_activation_names(i));
  expect_listed("## Activations", &known);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_context_keeps_its_own_state_until_it_is_reset),
      cmocka_unit_test(the_manual_lists_exactly_the_layers),
      cmocka_unit_test(the_manual_lists_exactly_the_activations),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
