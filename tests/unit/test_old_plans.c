// The plans in tests/plans hold all that the format can name, so that a change to any of it fails a test, and the
// manual lists the same names.
#include <glob.h>
#include <stdio.h>

#include "base/file.h"
#include "base/hash.h"
#include "graph/op_table.h"
#include "plan/plan.h"
#include "support/testing.h"

static Table held;
static Writer manual;

// A choice counts wherever it is used, and so is known by its list.
typedef struct Key {
  const void *row;
  uintptr_t choices, value;
} Key;

static void hold(Key key) { assert_ok(table_store(&held, &key, sizeof key, &held)); }

static void hold_attributes(const void *record, const Field *fields) {
  for (const Field *field = fields; field->name; field++) {
    for (int i = 0; i < field->count; i++) {
      uint32_t word;
      memcpy(&word, (const char *)record + field->offset + (size_t)i * sizeof word, sizeof word);
      if (word || field->choice) hold((Key){field});
      if (field->choice) hold((Key){NULL, (uintptr_t)field->choice, word});
    }
  }
}

static void require(Key key, const char *name) {
  char quoted[64];
  snprintf(quoted, sizeof quoted, "`%s`", name);
  if (!strstr(writer_text(&manual), quoted)) fail_msg("docs/plan-format.md does not list %s", quoted);
  if (!table_find(&held, &key, sizeof key)) fail_msg("no plan in tests/plans holds %s; add one", quoted);
}

static void require_attributes(const Field *fields) {
  for (const Field *field = fields; field->name; field++) {
    require((Key){field}, field->name);
    for (int value = 0; field->choice && field->choice(value); value++)
      require((Key){NULL, (uintptr_t)field->choice, (uintptr_t)value}, field->choice(value));
  }
}

TEST(every_name_is_in_a_plan_and_in_the_manual) {
  Span page;
  assert_ok(file_read(SOURCE_FOLDER "/docs/plan-format.md", &page));
  write_bytes(&manual, page.data, page.size);
  file_release(&page);
  glob_t files;
  assert_int_equal(glob(SOURCE_FOLDER "/tests/plans/*.plan", 0, NULL, &files), 0);
  int32_t states = 0, labels = 0;
  for (size_t i = 0; i < files.gl_pathc; i++) {
    Plan plan;
    assert_ok(plan_open(files.gl_pathv[i], &plan));
    hold_attributes(&plan.preprocess, preprocess_fields);
    for (size_t j = 0; j < plan.graph->nodes.count; j++) {
      const Node *node = plan.graph->nodes.items[j];
      hold((Key){op_info(node->op)});
      hold((Key){.value = node->type});
      hold_attributes(&node->as, op_info(node->op)->fields);
    }
    states += plan.graph->state_count;
    labels += plan.labels[0].count;
    plan_free(&plan);
  }
  globfree(&files);

  assert_true(states > 0 && labels > 0);
  require_attributes(preprocess_fields);
  for (int op = 0; op < OP_COUNT; op++) {
    if (op_info((Op)op)->never_in_plans) continue;
    require((Key){op_info((Op)op)}, op_info((Op)op)->name);
    require_attributes(op_info((Op)op)->fields);
  }
  for (kiln_type type = 0; type_is_known(type); type++) require((Key){.value = type}, kiln_type_name(type));
  table_free(&held);
  writer_free(&manual);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_name_is_in_a_plan_and_in_the_manual)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
