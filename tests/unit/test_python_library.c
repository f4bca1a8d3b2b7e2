// The library and the formulas, against what the real libraries gave tests/python/make_library_results.py.
#include <ctype.h>
#include <stdio.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/random.h"
#include "base/types.h"
#include "import/python/library/library.h"
#include "support/python_results.h"
#include "support/testing.h"

static Json *fixture;

// An array is stored as its type, shape and values.
static kiln_type stored_type(const Json *array) {
  kiln_type type;
  assert_ok(py_to_type(&(PyValue){PY_STRING, .string = json_text(json_at(array, 0))}, &type));
  return type;
}

static Shape stored_shape(const Json *array) {
  Shape shape = {(int32_t)json_count(json_at(array, 1))};
  for (int axis = 0; axis < shape.rank; axis++)
    json_to_integer(json_at(json_at(array, 1), (size_t)axis), &shape.dims[axis]);
  return shape;
}

// Which axes of the inputs are free, apart from the batch.
typedef enum Freedom { FREE_NONE, FREE_BUT_THE_LAST, FREE_ALL } Freedom;

// Axes of one size share a symbol.
static void free_axes(SizeTable *sizes, Shape *shape, int end, SymbolValues *symbols) {
  for (int axis = 1; axis < end; axis++) {
    const int64_t size = shape->dims[axis];
    shape->dims[axis] = size_symbol(sizes, (char[]){(char)('A' + size), 0});
    symbols->of[size_symbol_number(sizes, shape->dims[axis])] = size;
  }
}

static kiln_status run_formula(Python *python, const char *formula, Freedom freedom, bool free_batch,
                               PythonResults *results) {
  SymbolValues symbols = {0};
  const Json *inputs = json_get(fixture, "inputs");
  const void *feeds[16];
  PyValue *variables = py_new(python, PY_DICT);
  for (size_t i = 0; i < json_count(inputs); i++) {
    const Json *input = json_at(inputs, i), *array = json_at(input, 2);
    bool batched = false;
    json_to_bool(json_at(input, 1), &batched);
    Shape shape = stored_shape(array);
    if (batched && free_batch) shape_set(&shape, 0, (Dim){1, true});
    if (batched && freedom)
      free_axes(python->graph->sizes, &shape, shape.rank - (freedom == FREE_BUT_THE_LAST), &symbols);
    PyValue *value = python_input(python, stored_type(array), shape, json_at(array, 2), batched ? feeds : NULL);
    py_store(python, variables, py_string(python, json_text(json_at(input, 0))), value);
  }
  return python_run(python, py_evaluate(python, formula, variables), feeds, freedom ? &symbols : NULL, results);
}

static kiln_status compare(const PythonResults *results, const Json *wanted, bool check_types) {
  if (results->count != json_count(wanted)) return fail(KILN_ERROR_ACCURACY, "it has %zu results", results->count);
  for (size_t i = 0; i < results->count; i++) {
    const PythonResult *result = &results->items[i];
    const Shape shape = stored_shape(json_at(wanted, i));
    if (!shape_equal(&result->shape, &shape))
      return fail(KILN_ERROR_ACCURACY, "result %zu is %s, not %s", i, shape_text(&result->shape).text,
                  shape_text(&shape).text);
    if (check_types && result->type != stored_type(json_at(wanted, i)))
      return fail(KILN_ERROR_ACCURACY, "result %zu is %s", i, type_name(result->type));
    const double error = python_error(result, json_at(json_at(wanted, i), 2), 0);
    if (!(error < 1e-5)) return fail(KILN_ERROR_ACCURACY, "result %zu is off by %g", i, error);
  }
  return KILN_OK;
}

static kiln_status check_formula(const char *formula, Freedom freedom, bool free_batch, const Json *wanted) {
  Python python = {graph_create()};
  PythonResults results = {0};
  kiln_status status = run_formula(&python, formula, freedom, free_batch, &results);
  // Python 2 gives math.floor as a float and Python 3 as an int, and only the float is right for both.
  if (status == KILN_OK) status = compare(&results, wanted, strncmp(formula, "math.", 5) != 0);
  free(results.items);
  graph_free(python.graph);
  python_free(&python);
  return status;
}

// With free sizes a formula may ask for fixed ones, and this counts those that do.
static int check_formulas(Freedom freedom) {
  const Json *cases = json_get(fixture, "cases");
  int failures = 0, refusals = 0, count = 0;
  for (size_t i = 0; i < json_count(cases); i++) {
    const Json *test = json_at(cases, i), *formulas = json_at(test, 0);
    bool samples_apart = false;
    json_to_bool(json_at(test, 1), &samples_apart);
    for (size_t k = 0; k < json_count(formulas); k++, count++) {
      const char *formula = json_text(json_at(formulas, k));
      // Kiln unrolls a map over the batch, and a greatest value may by chance be the same with another sample.
      const bool may_fix = !samples_apart || strstr(formula, "map") || strstr(formula, "max(x)");
      kiln_status status = check_formula(formula, freedom, true, json_at(test, 2));
      if (status == KILN_OK || (may_fix && status == STATUS_NEEDS_FIXED_BATCH))
        status = check_formula(formula, freedom, false, json_at(test, 2));
      if (status == KILN_OK) continue;
      const bool is_refusal = freedom && strstr(kiln_error_message(), "needs a fixed size");
      if (!is_refusal) print_error("%s: %s\n", formula, kiln_error_message());
      *(is_refusal ? &refusals : &failures) += 1;
    }
  }
  assert_true(count > 1000);
  assert_int_equal(failures, 0);
  return refusals;
}

TEST(formulas_give_what_the_real_libraries_give) { assert_int_equal(check_formulas(FREE_NONE), 0); }

TEST(formulas_give_the_same_with_free_sizes_or_ask_for_fixed_ones) {
  assert_in_range(check_formulas(FREE_BUT_THE_LAST), 1, 10);
  assert_in_range(check_formulas(FREE_ALL), 1, 50);
}

static bool parameter_fits(const PyParameter *parameter, const Json *real) {
  const char *name = json_text(json_at(real, 0));
  if (name && py_word_position(parameter->names, '|', name) < 0) return false;
  bool flag;
  double number;
  if (json_to_bool(json_at(real, 1), &flag)) {
    number = flag;
  } else if (!json_to_real(json_at(real, 1), &number)) {
    return true;
  }
  return parameter->fallback && (!py_is_number(parameter->fallback) || py_number(parameter->fallback) == number);
}

TEST(parameters_have_their_real_names_places_and_defaults) {
  const Json *signatures = json_get(fixture, "signatures");
  Python python = {graph_create()};
  int failures = 0;
  for (size_t i = 0; i < json_count(signatures); i++) {
    const char *name = json_text(json_at(json_at(signatures, i), 0));
    const Json *real = json_at(json_at(signatures, i), 1);
    const PyValue *value = library_function(&python, name);
    if (!value) fail_msg("%s", kiln_error_message());
    for (size_t k = 0; k < value->function->parameter_count && k < json_count(real); k++) {
      const PyParameter *parameter = &value->function->parameters[k];
      // A real `name` ends what can go by position, since a string fits no other parameter.
      if (parameter->kind != PY_PLAIN || json_is(json_at(json_at(real, k), 0), "name")) break;
      if (parameter_fits(parameter, json_at(real, k))) continue;
      print_error("%s has %s for %s\n", name, parameter->names, json_describe(json_at(real, k)));
      failures++;
    }
  }
  assert_true(json_count(signatures) > 500);
  assert_int_equal(failures, 0);
  graph_free(python.graph);
  python_free(&python);
}

// ---- Every name is tested, and listed in the manual.

typedef struct Census {
  const char *text;
  int names, missing;
} Census;

static bool mentions(const char *text, const char *name) {
  for (const char *found = text; (found = strstr(found, name)); found++) {
    const char before = found == text ? ' ' : found[-1], after = found[strlen(name)];
    if ((*name == '.' || (!isalnum(before) && before != '.')) && !isalnum(after) && after != '_') return true;
  }
  return false;
}

static kiln_status check_tested(void *context, const char *name, const LibraryRow *row) {
  (void)row;
  Census *census = context;
  char kind[16];
  snprintf(kind, sizeof kind, "%.*s", (int)strcspn(name, "."), name);
  const bool is_method = strchr(name, '.') && py_word_position("tensor list dict str", ' ', kind) >= 0;
  const bool of_old_releases = py_word_position("tensor._keras_shape tensor.value", ' ', name) >= 0;
  if (*name == '_' || of_old_releases || mentions(census->text, is_method ? strchr(name, '.') : name)) return KILN_OK;
  print_error("no case has %s\n", name);
  census->missing++;
  return KILN_OK;
}

TEST(every_name_has_a_case) {
  Writer formulas = {0};
  const Json *cases = json_get(fixture, "cases");
  for (size_t i = 0; i < json_count(cases); i++) write_string(&formulas, json_describe(json_at(json_at(cases, i), 0)));
  Census census = {writer_text(&formulas)};
  assert_ok(library_visit(check_tested, &census));
  writer_free(&formulas);
  assert_int_equal(census.missing, 0);
}

// The manual has a row for each module: | `tf.nn.` | relu, relu6 |
static kiln_status check_listed(void *context, const char *name, const LibraryRow *row) {
  (void)row;
  Census *census = context;
  if (*name == '_') return KILN_OK;
  census->names++;
  const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;
  char start[128], line[8192] = "";
  snprintf(start, sizeof start, dot ? "\n| `%.*s` |" : "\n| builtins |", (int)(last - name), name);
  const char *found = strstr(census->text, start);
  if (found) snprintf(line, sizeof line, "%.*s", (int)strcspn(found + strlen(start), "\n"), found + strlen(start));
  if (mentions(line, last)) return KILN_OK;
  print_error("docs/lambda.md lacks %s\n", name);
  census->missing++;
  return KILN_OK;
}

TEST(the_manual_lists_exactly_the_library) {
  Span content;
  Writer manual = {0};
  assert_ok(file_read(SOURCE_FOLDER "/docs/lambda.md", &content));
  write_bytes(&manual, content.data, content.size);
  file_release(&content);
  Census census = {strstr(writer_text(&manual), "\n| builtins |")};
  assert_non_null(census.text);
  assert_ok(library_visit(check_listed, &census));
  int listed = 0;
  for (const char *c = census.text; *c; c++) listed += *c == ',' || (*c == '\n' && c[1] == '|');
  writer_free(&manual);
  assert_int_equal(census.missing, 0);
  assert_int_equal(listed, census.names);
}

// ---- What the real libraries of today cannot show

static void assert_same(PyEra era, const char *formula, const char *same) {
  PythonResults results[2] = {{0}};
  Python pythons[2] = {{graph_create(), .era = era, .old_upsampling = era == PY_ERA_TENSORFLOW_1}, {graph_create()}};
  assert_ok(run_formula(&pythons[0], formula, FREE_NONE, true, &results[0]));
  assert_ok(run_formula(&pythons[1], same, FREE_NONE, true, &results[1]));
  const PythonResult *got = results[0].items, *want = results[1].items;
  assert_true(shape_equal(&got->shape, &want->shape));
  assert_memory_equal(got->values, want->values, (size_t)shape_elements(&got->shape) * sizeof(float));
  for (int i = 0; i < 2; i++) {
    free(results[i].items);
    graph_free(pythons[i].graph);
    python_free(&pythons[i]);
  }
}

TEST(names_mean_what_they_meant_when_the_model_was_saved) {
  assert_same(PY_ERA_TENSORFLOW_1, "tf.image.resize(m, (3, 7))", "tf.compat.v1.image.resize(m, (3, 7))");
  assert_same(PY_ERA_TENSORFLOW_1_OR_2, "tf.image.resize(m, (3, 7))", "tf.compat.v2.image.resize(m, (3, 7))");
  assert_same(PY_ERA_TENSORFLOW_1, "K.resize_images(m, 2, 2, 'tf', 'bilinear')",
              "tf.image.resize_bilinear(m, (8, 10))");
  assert_same(PY_ERA_TENSORFLOW_1, "tf.where(x[:, 0, 0] > 0, x, y)", "ops.where(x[:, :1, :1] > 0, x, y)");
  assert_same(PY_ERA_TENSORFLOW_1, "x * x._keras_shape[1] * x.get_shape()[2].value", "x * 3 * 4");
  assert_same(PY_ERA_TENSORFLOW_2, "tf.keras.activations.hard_sigmoid(x)", "K.hard_sigmoid(x)");
  assert_same(PY_ERA_KERAS_3, "a, b = x, keras.src.ops.numpy.abs(y); relu(a) * b", "ops.relu(x) * ops.abs(y)");
}

TEST(mistakes_are_named) {
  static const char *const mistakes[][2] = {
      {"x +", "expected a value at the end"},
      {"(x", "expected ) at the end"},
      {"x y", "expected an operator before \"y\""},
      {"1.2.3", "1.2.3 is not a number"},
      {"x * scale", "nothing is named scale"},
      {"_map('abs', x)", "nothing is named _map"},
      {"a = x", "expected ; and a value"},
      {"a, b = x, x, x; a", "unpacks 3 values into 2 names"},
      {"K.sum(x, axes=1)", "K.sum: the argument axes is not supported"},
      {"K.sum(x, 3)", "K.sum: a tensor of rank 3 has no axis 3"},
      {"tf.reshape(x)", "tf.reshape: argument shape|newshape: it is missing"},
      {"tf.gather_nd(x, i, 1)", "argument batch_dims: only its default value is supported"},
      {"tf.image.resize(m, (2, 2), 'sinc')", "'sinc' is not one of"},
      {"ops.ctc_decode(x, i[:, 0], 'beam_search')", "only its default value is supported"},
      {"tf.cast(x, 'complex64')", "the dtype complex64 is not supported"},
      {"x.real", "the attribute real of a tensor is not supported"},
      {"x * (1 // 0)", "divides by zero"},
      {"[1][2]", "index 2 is outside a list of 1 items"},
      {"len(range(10 ** 9))", "steps"},
      {"(lambda f: f(f))(lambda f: f(f))", "nests deeper"},
      {"a = [1]; a.append(a); tf.constant(a)", "nests deeper"},
  };
  for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
    Python python = {graph_create()};
    PythonResults results = {0};
    if (run_formula(&python, mistakes[i][0], FREE_NONE, true, &results) == KILN_OK ||
        !strstr(kiln_error_message(), mistakes[i][1]))
      fail_msg("%s gave \"%s\"", mistakes[i][0], kiln_error_message());
    graph_free(python.graph);
    python_free(&python);
  }
}

// The free size D is 3 here. TensorFlow refuses all but the last of these, and Kiln never broadcasts a free size.
TEST(sizes_that_do_not_suit_a_formula_are_an_error) {
  static const char *const formulas[] = {"x[:, :x.shape[1] // 2][:, 1]",
                                         "x[:, 3:][:, -1]",
                                         "tf.reshape(x, (-1, x.shape[1] // 2, 2, 4))",
                                         "x + tf.zeros((5, 4))",
                                         "tf.concat([x, tf.pad(y, [[0, 0], [0, x.shape[1] % 2], [0, 0]])], 2)[..., 4:]",
                                         "tf.math.top_k(x[..., 0], 4).values",
                                         "x + y[:, 2:]"};
  for (size_t i = 0; i < COUNT_OF(formulas); i++) {
    Python python = {graph_create()};
    PythonResults results = {0};
    if (run_formula(&python, formulas[i], FREE_BUT_THE_LAST, true, &results) == KILN_OK ||
        !strstr(kiln_error_message(), "D is 3, which does not suit"))
      fail_msg("%s gave \"%s\"", formulas[i], kiln_error_message());
    graph_free(python.graph);
    python_free(&python);
  }
}

// Under the sanitizers this finds any function that trusts its arguments.
TEST(odd_arguments_give_a_result_or_an_error) {
  static const char *const odd[] = {"0", "-1",  "7",   "-9",      "None",   "[]",    "x",
                                    "v", "'a'", "0.5", "2 ** 40", "(1, 2)", "np.nan"};
  const Json *cases = json_get(fixture, "cases");
  Random random = {1};
  int refused = 0, rounds = 3000;
  for (int round = 0; round < rounds; round++) {
    const char *formula = json_text(json_at(json_at(json_at(cases, (size_t)round % json_count(cases)), 0), 0));
    const char *place = NULL;
    int64_t places = 0;
    for (const char *c = formula + 1; *c; c++)
      if (strchr("0123456789xymkvwi", *c) && !isalnum(c[-1]) && !isalnum(c[1]) && !random_between(&random, 0, places++))
        place = c;
    if (!place) continue;
    Python python = {graph_create(), .steps = LIMIT_PYTHON_STEPS - 100000};
    PythonResults results = {0};
    formula = arena_printf(&python.arena, "%.*s%s%s", (int)(place - formula), formula,
                           odd[random_between(&random, 0, COUNT_OF(odd) - 1)], place + 1);
    const kiln_status status = run_formula(&python, formula, (Freedom)(round % 3), round % 2, &results);
    if (status == KILN_ERROR_INTERNAL) fail_msg("%s: %s", formula, kiln_error_message());
    refused += status != KILN_OK;
    free(results.items);
    graph_free(python.graph);
    python_free(&python);
  }
  assert_in_range(refused, rounds / 4, rounds - 1);
}

int main(void) {
  fixture = python_fixture("library_results.json");
  const struct CMUnitTest tests[] = {cmocka_unit_test(formulas_give_what_the_real_libraries_give),
                                     cmocka_unit_test(formulas_give_the_same_with_free_sizes_or_ask_for_fixed_ones),
                                     cmocka_unit_test(parameters_have_their_real_names_places_and_defaults),
                                     cmocka_unit_test(every_name_has_a_case),
                                     cmocka_unit_test(the_manual_lists_exactly_the_library),
                                     cmocka_unit_test(names_mean_what_they_meant_when_the_model_was_saved),
                                     cmocka_unit_test(mistakes_are_named),
                                     cmocka_unit_test(sizes_that_do_not_suit_a_formula_are_an_error),
                                     cmocka_unit_test(odd_arguments_give_a_result_or_an_error)};
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  json_free(fixture);
  return failures;
}
