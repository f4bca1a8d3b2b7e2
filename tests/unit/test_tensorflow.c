// What of the TensorFlow importer the command line cannot show: state across runs, damage in bulk, compressed
// indexes, and that the manual lists the op table.
#include <kiln/build.h>
#include <snappy-c.h>
#include <stdio.h>

#include "base/file.h"
#include "base/random.h"
#include "formats/bundle_table.h"
#include "formats/npy.h"
#include "import/import.h"
#include "import/tensorflow/model.h"
#include "import/tensorflow/op_table.h"
#include "support/testing.h"
#include "support/trace.h"

#define FIXTURES SOURCE_FOLDER "/tests/tf_import/fixtures/"

TEST(updated_variables_last_from_run_to_run) {
  enum { ELEMENTS = 6 };
  Span content;
  Arena arena = {0};
  kiln_buffer runs;  // [run, input or output, 2, 3]
  assert_ok(file_read(FIXTURES "stateful_runs.npy", &content));
  assert_ok(npy_parse(content, &arena, &runs));
  const kiln_build_options options = {sizeof options, .device = "cpu", .tune = KILN_TUNE_NONE};
  kiln_engine *engine;
  kiln_context *context;
  assert_ok(kiln_build(FIXTURES "stateful", &options, &engine));
  assert_ok(kiln_context_create(engine, &context));
  assert_int_equal(runs.shape.dims[0], 4);
  for (int64_t run = 0; run < runs.shape.dims[0]; run++) {
    float *x = (float *)runs.data + run * 2 * ELEMENTS;
    const kiln_buffer input = {x, ELEMENTS * sizeof(float), KILN_FLOAT32, KILN_HOST, {2, {2, 3}}};
    kiln_buffer got = {0};
    assert_ok(kiln_context_run(context, &input, 1, &got, 1));
    assert_at_most(floats_error(got.data, x + ELEMENTS, ELEMENTS), 1e-5);
  }
  kiln_context_close(context);
  kiln_engine_close(engine);
  arena_free(&arena);
  file_release(&content);
}

TEST(the_manual_lists_exactly_the_op_table) {
  Span manual;
  Arena arena = {0};
  assert_ok(file_read(SOURCE_FOLDER "/docs/tensorflow.md", &manual));
  char *table = strstr(arena_copy(&arena, manual.data, manual.size), "| Family | Ops |");
  assert_non_null(table);
  *strstr(table, "\n\n") = '\0';
  size_t rows = 0, quotes = 0;
  for (; tf_op_at(rows); rows++) {
    const char *name = tf_op_at(rows)->name;
    assert_ptr_equal(tf_find_op(name), tf_op_at(rows));
    if (!strstr(table, arena_printf(&arena, "`%s`", name))) fail_msg("docs/tensorflow.md lacks %s", name);
  }
  for (const char *letter = table; *letter; letter++) quotes += *letter == '`';
  assert_int_equal(quotes, 2 * rows);
  arena_free(&arena);
  file_release(&manual);
}

// Appends a block of one entry, and its handle to `handle`. Every number is small enough to be a one-byte varint.
static void write_block(Writer *file, const char *key, Span value, bool is_compressed, Writer *handle) {
  Writer block = {0};
  write_bytes(&block, (uint8_t[]){0, (uint8_t)strlen(key), (uint8_t)value.size}, 3);
  write_string(&block, key);
  write_bytes(&block, value.data, value.size);
  write_u32(&block, 0);
  write_u32(&block, 1);
  char packed[256];
  size_t size = sizeof packed;
  assert_int_equal(snappy_compress((const char *)block.data, block.size, packed, &size), SNAPPY_OK);
  const Span stored = is_compressed ? (Span){(const uint8_t *)packed, size} : writer_span(&block);
  const size_t start = file->size;
  write_bytes(handle, (uint8_t[]){(uint8_t)start, (uint8_t)stored.size}, 2);
  write_bytes(file, stored.data, stored.size);
  write_bytes(file, &(uint8_t){is_compressed}, 1);
  write_u32(file, bundle_checksum((Span){file->data + start, file->size - start}));
  writer_free(&block);
}

TEST(an_index_may_have_snappy_blocks) {
  static const char value[] = "repeat repeat repeat repeat repeat repeat repeat";
  Writer file = {0}, handle = {0}, footer = {0};
  write_block(&file, "key", tf_span(value), true, &handle);
  assert_true(file.size < sizeof value);
  write_space(&footer, 2);
  write_block(&file, "key", writer_span(&handle), false, &footer);
  write_padding(&footer, 40);
  write_u64(&footer, UINT64_C(0xdb4775248b80fb57));
  write_bytes(&file, footer.data, footer.size);
  Arena arena = {0};
  Table entries = {0};
  assert_ok(bundle_read_table(writer_span(&file), &arena, &entries));
  assert_true(span_equals(((const BundleEntry *)table_get(&entries, "key"))->value, value));
  table_free(&entries);
  arena_free(&arena);
  writer_free(&file);
  writer_free(&handle);
  writer_free(&footer);
}

static Span damaged;

static kiln_status import_damaged(Importer *importer) {
  TRY(proto_check(damaged, tf_graph_schema));
  return tf_import_model(importer, &(TfModel){.graph = damaged});
}

// Small numbers in place of small numbers keep most messages whole, and so reach the ops with odd sizes and axes.
static void import_with_damage(const char *family, Random *random, int rounds, int outcomes[2]) {
  static const uint8_t odd_bytes[] = {0, 1, 2, 3, 5, 9};
  char path[512];
  snprintf(path, sizeof path, FIXTURES "ops/%s.pb", family);
  Span original;
  assert_ok(file_read(path, &original));
  uint8_t *copy = HEAP_NEW(uint8_t, original.size);
  for (int round = 0; round < rounds; round++) {
    memcpy(copy, original.data, original.size);
    damaged = (Span){copy, original.size};
    for (int tries = 0; tries < 40; tries++) {
      uint8_t *byte = &copy[random_bits(random) % original.size], before = *byte;
      if (before < 8 && byte > copy && byte[-1] != 0) *byte = odd_bytes[random_bits(random) % sizeof odd_bytes];
      if (*byte != before && proto_check(damaged, tf_graph_schema) != KILN_OK) *byte = before;
    }
    const kiln_build_options options = KILN_BUILD_OPTIONS_INIT;
    Importer importer;
    const kiln_status status = import_model_as(&(ModelFormat){NULL, import_damaged}, path, &options, &importer);
    if (status == KILN_ERROR_INTERNAL) fail_msg("%s, round %d: %s", family, round, kiln_error_message());
    outcomes[status == KILN_OK]++;
    import_free(&importer);
  }
  free(copy);
  file_release(&original);
}

TEST(a_damaged_graph_is_imported_or_refused) {
  static const char *const families[] = {"shapes",         "indexing",       "reductions",   "matrices", "windows",
                                         "normalization",  "images",         "quantization", "signals",  "tensor_lists",
                                         "control_flow_1", "control_flow_2", "free_batch"};
  const char *rounds = getenv("KILN_TEST_ROUNDS");
  Random random = {1};
  int outcomes[2] = {0};
  for (size_t i = 0; i < COUNT_OF(families); i++)
    import_with_damage(families[i], &random, rounds ? (int)strtol(rounds, NULL, 10) : 20, outcomes);
  assert_true(outcomes[false] > 0 && outcomes[true] > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(updated_variables_last_from_run_to_run),
      cmocka_unit_test(the_manual_lists_exactly_the_op_table),
      cmocka_unit_test(an_index_may_have_snappy_blocks),
      cmocka_unit_test(a_damaged_graph_is_imported_or_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
