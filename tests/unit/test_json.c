// The JSON getters, and YAML read into the same values.
#include <math.h>

#include "base/limits.h"
#include "formats/yaml_document.h"
#include "support/testing.h"

static Span text_span(const char *text) { return (Span){(const uint8_t *)text, strlen(text)}; }

static void expect_yaml(const char *yaml, const char *json) {
  Json *root;
  assert_ok(yaml_to_json(text_span(yaml), &root));
  assert_string_equal(json_describe(root), json);
  json_free(root);
}

TEST(getters_never_convert_between_kinds) {
  Json *root;
  assert_ok(json_parse(
      text_span("\xef\xbb\xbf{\"none\": null, \"text\": \"1\\u00002\", \"list\": [3.0, 3.5, NaN, -Infinity]}\n"),
      &root));
  const Json *list = json_get(root, "list");
  int64_t integer = -1;
  double real;
  assert_true(json_has(root, "none") && !json_has(root, "absent"));
  assert_false(json_to_integer(json_get(root, "none"), &integer) || json_to_integer(json_get(root, "text"), &integer));
  assert_false(json_to_integer(json_at(list, 1), &integer) || json_to_integer(json_at(list, 2), &integer));
  assert_int_equal(integer, -1);
  assert_true(json_to_integer(json_at(list, 0), &integer) && integer == 3);
  assert_true(json_to_real(json_at(list, 2), &real) && isnan(real));
  assert_true(json_to_real(json_at(list, 3), &real) && real == -INFINITY);
  assert_int_equal(json_span(json_get(root, "text")).size, 3);
  assert_null(json_at(list, 4));
  assert_null(json_get(list, "list"));
  json_free(root);
}

TEST(bad_json_is_refused) {
  Json *root;
  assert_fails(json_parse(text_span("{\"a\": [1"), &root), KILN_ERROR_FORMAT, "cut short");
  assert_fails(json_parse(text_span("{\"a\" 1}"), &root), KILN_ERROR_FORMAT, "at byte 5");
  assert_fails(json_parse(text_span("{} {}"), &root), KILN_ERROR_FORMAT, "followed by other data");
}

TEST(nesting_is_limited) {
  char deep[2 * LIMIT_NESTING] = "";
  Json *root;
  memset(deep, '[', sizeof deep - 1);
  assert_fails(json_parse(text_span(deep), &root), KILN_ERROR_LIMIT, "nesting limit");
  assert_fails(yaml_to_json(text_span(deep), &root), KILN_ERROR_LIMIT, "nesting limit");
}

TEST(yaml_scalars_keep_their_kinds) {
  expect_yaml("[1, -2, 1.5e-05, true, null, '3', same, 2.2.4, !!python/long '7', !!python/unicode '8']",
              "[1,-2,1.5e-05,true,null,\"3\",\"same\",\"2.2.4\",7,\"8\"]");
  expect_yaml("[False, yes, 'no']", "[false,true,\"no\"]");
  expect_yaml("a: &id001 !!python/tuple [1, 1]\nb: *id001\n1: {c: }", "{\"a\":[1,1],\"b\":[1,1],\"1\":{\"c\":null}}");
}

TEST(python_objects_that_stand_for_values_become_them) {
  expect_yaml("- &id001 !!python/object/new:ListWrapper\n  listitems: [3]\n  state: {owner: *id001}", "[[3]]");
  expect_yaml(
      "- !!python/object/apply:numpy.core.multiarray.scalar\n"
      "  - !!python/object/apply:numpy.dtype {args: [f4, 0, 1]}\n"
      "  - !!binary |\n    AAAgQA==\n",
      "[2.5]");
}

TEST(aliases_cannot_multiply_without_bound) {
  Writer text = {0};
  write_string(&text, "- &a0 [x, x]\n");
  for (int i = 1; i < 40; i++) write_format(&text, "- &a%d [*a%d, *a%d]\n", i, i - 1, i - 1);
  Json *root;
  assert_fails(yaml_to_json(writer_span(&text), &root), KILN_ERROR_LIMIT, "expands");
  writer_free(&text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(getters_never_convert_between_kinds),
      cmocka_unit_test(bad_json_is_refused),
      cmocka_unit_test(nesting_is_limited),
      cmocka_unit_test(yaml_scalars_keep_their_kinds),
      cmocka_unit_test(python_objects_that_stand_for_values_become_them),
      cmocka_unit_test(aliases_cannot_multiply_without_bound),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
