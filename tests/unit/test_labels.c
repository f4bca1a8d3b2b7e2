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
      BYTES("\xff\xfe\xe9\0 \0a\0\r\0\n\0b\0"),
      BYTES("\xfe\xff\0\xe9\0 \0a\0\n\0b"),
      BYTES("# The classes\né a\nb\n"),
      BYTES("0 é a\n1 b\n"),
      BYTES("2 b\n1 é a\n"),
      BYTES("b,1E+00\né a,0E+00\n"),
      BYTES("1.000000000000000000e+00,b\n0.000000000000000000e+00,é a\n"),
      BYTES("name;id\nb;1.00\né a;0.00\n"),
      BYTES("2. b\n1. é a\n"),
      BYTES("b 1\né a 0\n"),
      BYTES("b,1.0\né a,0.0\n"),
      BYTES("1.0,b\n0.0,é a\n"),
      BYTES("b,1\né a,0\n"),
      BYTES("b: 2\n'é a': 1\n"),
      BYTES("#classes\n1 - b\n0 - é a\n"),
      BYTES("Our classes,,\n,,\nindex,name,\n1,b,\n0,\"é a\",\n"),
      BYTES("ClassId;SignName\n\"1\";\"b\"\n\"0\";\"é a\"\n"),
      BYTES(",name,index\n0,b,1\n1,é a,0\n"),
      BYTES("index,mid,display_name\n1,/m/02,b\n0,/m/01,é a\n"),
      BYTES("id name\n1 b\n0 é a\n"),
      BYTES("[[1, \"b\"], [0, \"é a\"]]"),
      BYTES("[[\"b\", 2], [\"é a\", 1]]"),
      BYTES("{\"categories\": [{\"id\": 2, \"name\": \"b\"}, {\"id\": 1, \"name\": \"é a\"}]}"),
      BYTES("{1: 'b',\n 0: 'é a'}"),
      BYTES("path: data\nnc: 2\nnames:\n  1: b\n  0: é a  # the first\n"),
      BYTES("nc: 2\nnames: ['é a', 'b']\n"),
      BYTES("---\n- é a\n- b\n"),
      BYTES("# map\nitem {\n  id: 2\n  name: 'b'\n}\nitem { name: \"/m/01\" id: 1 display_name: \"é a\" }\n"),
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
  assert_names(BYTES("Class 2\nClass 1\n"), "Class 2|Class 1");
  assert_names(BYTES("1 Class 1\n0 Class 2\n"), "Class 2|Class 1");
  assert_names(BYTES("0_a\n10_k\n1_b\n2_c\n3_d\n4_e\n"), "0_a|10_k|1_b|2_c|3_d|4_e");
  assert_names(BYTES("#\n,\n:\n"), "#|,|:");
  assert_names(BYTES("0,tench, Tinca tinca\n1,,\n"), "tench, Tinca tinca|,");
  assert_names(BYTES("no label\ntorn label\n"), "no label|torn label");
  assert_names(BYTES("0.5 l\n1.5 l\n"), "0.5 l|1.5 l");
  assert_names(BYTES("[unknown]\nyes\n"), "[unknown]|yes");
}

TEST(a_skipped_number_keeps_the_later_classes_in_their_places) {
  assert_names(BYTES("0 a\n1 b\n3 d\n"), "a|b|2|d");
  assert_names(BYTES("{\"0\": \"a\", \"2\": \"c\"}"), "a|1|c");
}

TEST(only_a_label_map_may_leave_class_0_unnamed) {
  Arena arena = {0};
  Labels labels;
  assert_ok(labels_parse(BYTES("item { id: 1 name: 'a' } item { id: 2 name: 'b' }"), &arena, &labels));
  assert_string_equal(labels_for(&labels, 2)[1], "b");
  assert_string_equal(labels_for(&labels, 3)[0], "background");
  assert_string_equal(labels_for(&labels, 3)[2], "b");
  assert_ok(labels_parse(BYTES("1,a\n2,b\n"), &arena, &labels));
  assert_null(labels_for(&labels, 3));
  arena_free(&arena);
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
      {BYTES("\xe9 a\nb\n"), "UTF-8"},
      {BYTES("a\0\n\0b\0"), "UTF-8"},
      {BYTES("{\"0\": \"a\", \"7\": \"b\"}"), "from 0 to 7"},
      {BYTES("[0] a\n[2] c\n[1] b\n"), "out of order"},
      {BYTES("a (1)\nb (0)\n"), "out of order"},
      {BYTES("(1, 'b')\n(0, 'a')\n"), "out of order"},
      {BYTES("2,a\n3,b\n"), "from 2 to 3"},
      {BYTES("a,0\nb,1\nc,1\n"), "both class 1"},
      {BYTES("0,a\n1,b\nc\n3,d\n"), "the line \"c\""},
      {BYTES("0,1\n1,2\n2,0\n"), "either column"},
      {BYTES("[[0, \"a\"], \"b\"]"), "every entry"},
      {BYTES("names: [yes, no]"), "in quotes"},
      {BYTES("item { name: 'a' }"), "an id"},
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
                                     cmocka_unit_test(a_skipped_number_keeps_the_later_classes_in_their_places),
                                     cmocka_unit_test(only_a_label_map_may_leave_class_0_unnamed),
                                     cmocka_unit_test(bad_files_say_what_is_wrong)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
