// That the table of ONNX ops is in order, and that the manual lists it.
#include <string.h>

#include "base/file.h"
#include "import/onnx/op_table.h"
#include "support/testing.h"

TEST(each_row_is_the_one_found_at_its_opset) {
  for (size_t i = 0; onnx_op_at(i); i++) {
    const OnnxOp *row = onnx_op_at(i);
    assert_ptr_equal(onnx_find_op(row->name, row->since), row);
    assert_true(!row->lower != !row->step);
    assert_true(row->most_inputs == ONNX_ANY || row->most_inputs <= ONNX_MOST_NAMED_INPUTS);
  }
}

// The table that starts with that heading.
static const char *table_of(Arena *arena, Span manual, const char *heading) {
  char *table = strstr(arena_copy(arena, manual.data, manual.size), heading);
  assert_non_null(table);
  *strstr(table, "\n\n") = '\0';
  return table;
}

TEST(the_manual_lists_exactly_the_op_table) {
  static const char domain[] = "com.microsoft.";
  Span manual;
  Arena arena = {0};
  assert_ok(file_read(SOURCE_FOLDER "/docs/onnx.md", &manual));
  const char *tables[] = {table_of(&arena, manual, "| Family | Ops |"),
                          table_of(&arena, manual, "| Written by | Ops |")};
  size_t ops[2] = {0};
  for (size_t i = 0; onnx_op_at(i); i++) {
    const OnnxOp *row = onnx_op_at(i);
    const bool is_microsofts = strncmp(row->name, domain, strlen(domain)) == 0;
    const char *quoted = arena_printf(&arena, "`%s`", row->name + (is_microsofts ? strlen(domain) : 0));
    if (!strstr(tables[is_microsofts], quoted)) fail_msg("docs/onnx.md lacks %s", row->name);
    ops[is_microsofts] += onnx_find_op(row->name, 0) == row;
  }
  for (size_t i = 0; i < COUNT_OF(tables); i++) {
    size_t quotes = 0;
    for (const char *letter = tables[i]; *letter; letter++) quotes += *letter == '`';
    assert_int_equal(quotes, 2 * ops[i]);
  }
  arena_free(&arena);
  file_release(&manual);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_row_is_the_one_found_at_its_opset),
      cmocka_unit_test(the_manual_lists_exactly_the_op_table),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
