// Functions that real CPythons compiled, from tests/python/make_bytecode_results.py.
#include <stdio.h>

#include "base/limits.h"
#include "base/random.h"
#include "import/keras/python_values.h"
#include "support/python_results.h"
#include "support/testing.h"

static Json *fixture;

static Writer code_of(const Json *test) {
  Writer code = {0};
  for (const char *hex = json_text(json_get(test, "code")); *hex; hex += 2)
    write_bytes(&code, &(uint8_t){(uint8_t)strtol((char[]){hex[0], hex[1], 0}, NULL, 16)}, 1);
  return code;
}

static const Json *case_named(const char *name) {
  const Json *cases = json_get(fixture, "cases");
  for (size_t i = 0; i < json_count(cases); i++)
    if (json_is(json_get(json_at(cases, i), "name"), name)) return json_at(cases, i);
  fail_msg("there is no case %s", name);
}

static PyValue *call_case(Python *python, const Json *test, Span code, const void **feeds) {
  PyValue *x = python_input(python, KILN_FLOAT32, SHAPE(2, 3), json_get(fixture, "x"), feeds);
  bool takes_x = false;
  json_to_bool(json_get(test, "takes_x"), &takes_x);
  PyValue *function = py_function_from_bytecode(python, code, keras_python_value(python, json_get(test, "defaults")),
                                                keras_python_value(python, json_get(test, "closure")));
  return py_call(python, function, py_container(python, PY_TUPLE, &x, takes_x), py_new(python, PY_NONE));
}

static void check_case(const Json *test, Span code) {
  const char *name = json_text(json_get(test, "name")), *words = json_text(json_get(test, "error"));
  const Json *values = json_get(test, "values");
  Python python = {graph_create()};
  python.steps = LIMIT_PYTHON_STEPS - 100000;  // so that an endless loop ends sooner
  const void *feeds[1];
  PythonResults results = {0};
  const kiln_status status = python_run(&python, call_case(&python, test, code, feeds), feeds, NULL, &results);
  if (words ? status == KILN_OK || !strstr(kiln_error_message(), words) : status != KILN_OK)
    fail_msg("%s: %s", name, status ? kiln_error_message() : "it is accepted");
  size_t count = 0;
  for (size_t i = 0; i < results.count; count += (size_t)shape_elements(&results.items[i++].shape))
    if (!(python_error(&results.items[i], values, count) < 1e-5)) fail_msg("%s: result %zu is wrong", name, i);
  assert_int_equal(count, json_count(values));
  free(results.items);
  graph_free(python.graph);
  python_free(&python);
}

TEST(every_version_gives_what_python_gives) {
  const Json *cases = json_get(fixture, "cases");
  assert_true(json_count(cases) > 11 * 30);
  for (size_t i = 0; i < json_count(cases); i++) {
    Writer code = code_of(json_at(cases, i));
    check_case(json_at(cases, i), writer_span(&code));
    writer_free(&code);
  }
}

TEST(backslashes_that_windows_turned_into_slashes_still_unpack) {
  static const char *const names[] = {"generator in 2.7", "generator in 3.5", "generator in 3.7", "generator in 3.11"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    Writer code = code_of(case_named(names[i]));
    assert_non_null(memchr(code.data, '\\', code.size));
    for (uint8_t *byte; (byte = memchr(code.data, '\\', code.size));) *byte = '/';
    check_case(case_named(names[i]), writer_span(&code));
    writer_free(&code);
  }
}

// Keras before 2.1 stores each byte as a code point, and Keras 1.0 has no list round it.
TEST(code_points_are_read_as_bytes) {
  static const char *const names[] = {"scale in 2.7", "scale in 3.5"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    Writer text = {0};
    write_string(&text, i ? "{\"function\": [\"" : "{\"function\": \"");
    for (const char *hex = json_text(json_get(case_named(names[i]), "code")); *hex; hex += 2)
      write_format(&text, "\\u00%.2s", hex);
    write_string(&text, i ? "\", null, null]}" : "\"}");
    Json *config;
    assert_ok(json_parse(writer_span(&text), &config));
    Python python = {graph_create()};
    const PyValue *result =
        py_call(&python, keras_python_function(&python, config, "function"),
                py_container(&python, PY_TUPLE, PY_ITEMS(py_int(&python, 510))), py_new(&python, PY_NONE));
    assert_true(result && result->kind == PY_FLOAT && result->real == 510 / 127.5 - 1);
    graph_free(python.graph);
    python_free(&python);
    json_free(config);
    writer_free(&text);
  }
}

// Under the sanitizers this finds any read outside what was checked.
TEST(damaged_bytecode_gives_a_result_or_an_error) {
  const Json *cases = json_get(fixture, "cases");
  Random random = {1};
  int refused = 0, rounds = 6000;
  for (int round = 0; round < rounds; round++) {
    const Json *test = json_at(cases, (size_t)round % json_count(cases));
    Writer code = code_of(test);
    for (int64_t n = random_between(&random, 1, 2); n > 0; n--)
      code.data[random_between(&random, 0, (int64_t)code.size * 2 / 3)] =
          (uint8_t)random_between(&random, 0, round % 2 ? 8 : 255);
    Python python = {graph_create(), .steps = LIMIT_PYTHON_STEPS - 30000};
    const void *feeds[1];
    error_record(KILN_OK, "%s", "");
    if (!call_case(&python, test, (Span){code.data, code.size - (round % 50 == 0)}, feeds)) {
      assert_int_not_equal(error_status(), KILN_ERROR_INTERNAL);
      refused++;
    }
    graph_free(python.graph);
    python_free(&python);
    writer_free(&code);
  }
  assert_in_range(refused, rounds / 2, rounds - 1);
}

int main(void) {
  fixture = python_fixture("bytecode_results.json");
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_version_gives_what_python_gives),
                                     cmocka_unit_test(backslashes_that_windows_turned_into_slashes_still_unpack),
                                     cmocka_unit_test(code_points_are_read_as_bytes),
                                     cmocka_unit_test(damaged_bytecode_gives_a_result_or_an_error)};
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  json_free(fixture);
  return failures;
}
