// The protobuf wire format, and the text and JSON spellings of it.
#include <json.h>
#include <math.h>

#include "formats/protobuf.h"
#include "support/testing.h"

static const ProtoSchema colours[] = {{"RED", 4}, {0}};
static const ProtoSchema entry[] = {{"key", PROTO_KEY, PROTO_STRING}, {"value", PROTO_VALUE, PROTO_INTEGER}, {0}};
static const ProtoSchema schema[] = {
    {"whole_number", 1, PROTO_INTEGER},
    {"real", 2, PROTO_FLOAT},
    {"colour", 3, PROTO_ENUM, colours},
    {"data", 4, PROTO_BYTES},
    {"inner", 5, PROTO_MESSAGE, schema},
    {"counts", 6, PROTO_MAP, entry},
    {0},
};

#define BYTES(literal) ((Span){(const uint8_t *)(literal), sizeof(literal) - 1})

static void expect_numbers(Span message, uint32_t number, WireType wire, const double *want, size_t count) {
  ProtoNumbers numbers = proto_numbers(message, number, wire);
  uint64_t bits;
  for (size_t i = 0; i < count; i++)
    assert_true(proto_next_number(&numbers, &bits) && proto_number_value(wire, bits) == want[i]);
  assert_false(proto_next_number(&numbers, &bits));
}

static void expect_example(Span message) {
  assert_ok(proto_check(message, schema));
  expect_numbers(message, 1, WIRE_VARINT, (const double[]){-3, 300, 1}, 3);
  expect_numbers(message, 2, WIRE_FIXED32, (const double[]){0.25, -INFINITY}, 2);
  assert_int_equal(proto_integer(proto_bytes(message, 5), 3), 4);
  assert_int_equal(proto_bytes(message, 4).size, 7);
  assert_memory_equal(proto_bytes(message, 4).data, "\0\xff\n\"\xc3\xa9z", 7);
  assert_true(span_equals(proto_bytes(proto_bytes(message, 6), PROTO_KEY), "a"));
  assert_int_equal(proto_integer(proto_bytes(message, 6), PROTO_VALUE), 2);
}

TEST(text_takes_every_spelling_and_skips_unknown_fields) {
  Writer wire = {0};
  assert_ok(
      proto_from_text(BYTES("# a comment\nwhole_number: [-3, 0x12c]; whole_number: true, real: 2.5e-1f real: -inf\n"
                            "other { [a.b/c] { text: '}' } list: [1, 2] } inner: < colour: RED >\n"
                            "data: '\\0\\xff\\n' \"\\\"\\u00e9z\" counts { key: 'a' value: 2 }"),
                      schema, &wire));
  expect_example(writer_span(&wire));
  writer_free(&wire);
}

TEST(json_takes_camel_case_quoted_numbers_and_base_64) {
  json_object *json = json_tokener_parse(
      "{\"wholeNumber\": [\"-3\", 300, true], \"real\": [0.25, \"-Infinity\"], \"other\": {},"
      "\"inner\": {\"colour\": \"RED\"}, \"data\": \"AP8KIsOpeg==\", \"counts\": {\"a\": 2}}");
  Writer wire = {0};
  assert_ok(proto_from_json(json, schema, &wire));
  expect_example(writer_span(&wire));
  writer_free(&wire);
  json_object_put(json);
}

TEST(packed_and_unpacked_numbers_mix) {
  expect_numbers(BYTES("\x08\x01\x0a\x03\x02\xac\x02\x18\x09\x0a\x00\x08\x04"), 1, WIRE_VARINT,
                 (const double[]){1, 2, 300, 4}, 4);
}

TEST(damage_is_found_at_any_depth) {
  assert_fails(proto_check(BYTES("\x2a\x02\x22\x05"), schema), KILN_ERROR_FORMAT, "cut short or damaged, in inner");
  assert_fails(proto_check(BYTES("\x12\x03xyz"), schema), KILN_ERROR_FORMAT, "'real'");
  assert_fails(proto_check(BYTES("\x28\x01"), schema), KILN_ERROR_FORMAT, "'inner'");
  assert_fails(proto_check(BYTES("\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), schema), KILN_ERROR_FORMAT,
               "damaged");
}

TEST(bad_text_is_refused_with_its_line) {
  Writer wire = {0};
  assert_fails(proto_from_text(BYTES("\ndata: 'open\n'"), schema, &wire), KILN_ERROR_FORMAT, "line 2: a string");
  assert_fails(proto_from_text(BYTES("real: 'x'"), schema, &wire), KILN_ERROR_FORMAT, "'real'");
  assert_fails(proto_from_text(BYTES("whole_number: 99999999999999999999"), schema, &wire), KILN_ERROR_FORMAT,
               "'whole_number'");
  assert_fails(proto_from_text(BYTES("inner {"), schema, &wire), KILN_ERROR_FORMAT, "the text ends");
  writer_free(&wire);
}

TEST(nesting_is_limited) {
  Writer text = {0}, wire = {0};
  size_t begun[300];
  for (size_t i = 0; i < COUNT_OF(begun); i++) {
    write_string(&text, "inner {");
    begun[i] = proto_begin(&wire, 5);
  }
  for (size_t i = COUNT_OF(begun); i-- > 0;) proto_end(&wire, begun[i]);
  assert_fails(proto_check(writer_span(&wire), schema), KILN_ERROR_LIMIT, "nest");
  assert_fails(proto_from_text(writer_span(&text), schema, &wire), KILN_ERROR_LIMIT, "nest");
  writer_free(&text);
  writer_free(&wire);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(text_takes_every_spelling_and_skips_unknown_fields),
      cmocka_unit_test(json_takes_camel_case_quoted_numbers_and_base_64),
      cmocka_unit_test(packed_and_unpacked_numbers_mix),
      cmocka_unit_test(damage_is_found_at_any_depth),
      cmocka_unit_test(bad_text_is_refused_with_its_line),
      cmocka_unit_test(nesting_is_limited),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
