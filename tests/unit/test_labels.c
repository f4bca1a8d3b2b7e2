// Label files as people and their tools write them.
#include "formats/labels.h"
#include "support/testing.h"

#define BYTES(literal) ((Span){(const uint8_t *)(literal), sizeof(literal) - 1})

static void assert_names(Span content, const char *joined) {
  Arena arena = {0};
  Labels labels;
  assert_ok(labels_parse(content, &arena, &labels));
  Writer text = {0};
  for (int32_t i = 0; i < labels.count; i++) write_format(&text, "%s%s", i ? "|" : "", labels.names[i]);
  assert_string_equal(writer_text(&text), joined);
  writer_free(&text);
  arena_free(&arena);
}

TEST(every_spelling_gives_the_same_names) {
  const Span files[] = {
      BYTES("é a\nb"),
      BYTES("\xef\xbb\xbfé a\r\nb\r\n\r\n\x1a"),
      BYTES("é a\rb\r"),
      BYTES("\n  é a\xc2\xa0\t\n\nb \n"),
      BYTES("\xe9 a\nb\n"),
      BYTES("\xff\xfe\xe9\0 \0a\0\r\0\n\0b\0"),
      BYTES("\xfe\xff\0\xe9\0 \0a\0\n\0b"),
      BYTES("\xe9\0 \0a\0\n\0b\0"),
      BYTES("0 é a\n1 b\n"),
      BYTES("1: b\n0: é a\n"),
      BYTES("0,é a\n1\tb\n"),
      BYTES("\xef\xbb\xbf[\"\\u00e9 a\", \"b\"]\r\n"),
      BYTES("{\"1\": \"b\", \"0\": \"é a\"}"),
      BYTES("{\"b\": 1, \"é a\": 0}"),
      BYTES("{\"0\": [\"n01\", \"é a\"], \"1\": [\"n02\", \"b\"]}"),
      BYTES("{\"modelName\": \"m\", \"labels\": [\"é a\", \"b\"]}"),
  };
  for (size_t i = 0; i < COUNT_OF(files); i++) assert_names(files[i], "é a|b");
}

TEST(names_that_only_look_like_syntax_stay_whole) {
  assert_names(BYTES("0\n1\n"), "0|1");
  assert_names(BYTES("z\n{\n[\n"), "z|{|[");
  assert_names(BYTES("[0, 1]"), "0|1");
  assert_names(BYTES("30 km/h\n50 km/h\n"), "30 km/h|50 km/h");
  assert_names(BYTES("1 euro\n2 euro\n"), "1 euro|2 euro");
  assert_names(BYTES("0.5 l\n1.5 l\n"), "0.5 l|1.5 l");
  assert_names(BYTES("[unknown]\nyes\n"), "[unknown]|yes");
}

TEST(bad_files_say_what_is_wrong) {
  const struct {
    Span content;
    const char *words;
  } files[] = {
      {BYTES(""), "empty"},
      {BYTES(" \r\n"), "no names"},
      {BYTES("[]"), "no names"},
      {BYTES("// classes\n[\n  \"a\"\n]"), "after other text"},
      {BYTES("\x89PNG\r\n\x1a\n\0\0\0\rIHDR"), "not text"},
      {BYTES("[\"a\", null]"), "entry 1"},
      {BYTES("{\"0\": \"a\", \"2\": \"b\"}"), "from 0 to 1"},
      {BYTES("{\"a\": 0, \"b\": 0}"), "\"b\""},
      {BYTES("[\"a\",\n\"b\""), "JSON"},
  };
  for (size_t i = 0; i < COUNT_OF(files); i++) {
    Arena arena = {0};
    assert_fails(labels_parse(files[i].content, &arena, &(Labels){0}), KILN_ERROR_FORMAT, files[i].words);
    arena_free(&arena);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_spelling_gives_the_same_names),
                                     cmocka_unit_test(names_that_only_look_like_syntax_stay_whole),
                                     cmocka_unit_test(bad_files_say_what_is_wrong)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
