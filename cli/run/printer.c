// The three forms of a prediction. An output is shown as its best classes when it has labels or --top asks for them.
#include "run/printer.h"

#include <inttypes.h>
#include <kiln/unstable/frames.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "output/text.h"
#include "run/ranking.h"
#include "run/values.h"

enum { DEFAULT_TOP = 3, MOST_VALUES_IN_TABLE = 10, WIDEST_LABEL_COLUMN = 20 };

// No classes, for an output that is shown as values.
typedef struct Ranking {
  Class *classes;
  int64_t count;
} Ranking;

static bool is_vector(const View *view) {
  return view->shape.rank > 0 && view->count > 1 && view->count == view->shape.dims[view->shape.rank - 1];
}

// One sigmoid with two labels is the probability of the second.
static bool is_binary(const View *view) {
  const kiln_shape *shape = &view->info->shape;
  return view->info->label_count == 2 && (shape->rank == 0 || shape->dims[shape->rank - 1] != 2);
}

static const char *label_at(const View *view, int64_t index) {
  if (is_binary(view)) return view->info->labels[1];
  return view->info->label_count ? view->info->labels[index % view->info->label_count] : NULL;
}

static Ranking rank_binary(const Printer *printer, const View *view) {
  const double second = view_element(view, 0);
  const bool is_second = second > 0.5;
  Ranking ranking = {allocate(2, sizeof(Class)), printer->top == 1 ? 1 : 2};
  ranking.classes[is_second] = (Class){0, 1 - second, view->info->labels[0]};
  ranking.classes[!is_second] = (Class){1, second, view->info->labels[1]};
  return ranking;
}

static Ranking rank(const Printer *printer, const View *view) {
  if (view->info->data_dependent_axes) return (Ranking){0};  // or its form would change with its size
  if (is_binary(view) && view->count == 1) return rank_binary(printer, view);
  const bool too_long = printer->format == FORMAT_TABLE && view->count > MOST_VALUES_IN_TABLE;
  if (!is_vector(view) || !(printer->top || view->info->label_count || (too_long && view_is_real(view))))
    return (Ranking){0};
  const int64_t wanted = printer->top ? printer->top : DEFAULT_TOP, most = wanted < view->count ? wanted : view->count;
  const Ranking ranking = {allocate((size_t)most, sizeof(Class)), most};
  find_best_classes(view, ranking.classes, most);
  for (Class *entry = ranking.classes; entry < ranking.classes + most; entry++)
    entry->label = label_at(view, entry->index);
  return ranking;
}

static char *origin_name(Origin origin) {
  if (!origin.path) return format_text("%" PRId64, origin.index);
  return origin.index < 0 ? format_text("%s", origin.path) : format_text("%s[%" PRId64 "]", origin.path, origin.index);
}

static void put_padded(const char *text, size_t width) {
  const size_t own = plain_width(text);
  put_plain(stdout, text);
  printf("%*s", own < width ? (int)(width - own) : 0, "");
}

static void table_classes(const View *view, Ranking ranking) {
  size_t width = 0;
  for (int32_t i = 0; i < view->info->label_count && width < WIDEST_LABEL_COLUMN; i++)
    if (plain_width(view->info->labels[i]) > width) width = plain_width(view->info->labels[i]);
  for (const Class *entry = ranking.classes; entry < ranking.classes + ranking.count; entry++) {
    fputs(entry == ranking.classes ? "" : "   ", stdout);
    if (entry->label)
      put_padded(entry->label, width < WIDEST_LABEL_COLUMN ? width : WIDEST_LABEL_COLUMN);
    else
      printf("[%" PRId64 "]", entry->index);
    printf(entry->label ? " %.2f" : " %.5g", entry->score);
  }
}

static void table_values(const View *view) {
  if (view->count && view->count <= MOST_VALUES_IN_TABLE) {
    for (int64_t i = 0; i < view->count; i++) {
      fputs(i ? "  " : "", stdout);
      if (label_at(view, i)) {
        put_plain(stdout, label_at(view, i));
        putchar(' ');
      }
      if (view_is_real(view))
        printf(view->type == KILN_FLOAT64 ? "%.15g" : "%.5g", view_element(view, i));
      else
        fputs(view_element_text(view, i).text, stdout);
    }
    return;
  }
  double low = INFINITY, high = -INFINITY, sum = 0;
  for (int64_t i = 0; i < view->count; i++) {
    const double value = view_element(view, i);
    low = value < low ? value : low;
    high = value > high ? value : high;
    sum += value;
  }
  printf("%s %s", shape_as_text(&view->shape).text, kiln_type_name(view->type));
  if (view->count) printf(" from %.5g to %.5g, mean %.5g", low, high, sum / (double)view->count);
}

static void table_sample(Printer *printer, Origin origin, const View *views, const Ranking *rankings, int32_t count) {
  char *name = origin_name(origin);
  size_t name_width = 0;
  for (int32_t i = 0; i < count; i++)
    if (plain_width(views[i].info->name) > name_width) name_width = plain_width(views[i].info->name);
  for (int32_t i = 0; i < count; i++) {
    put_padded(name, printer->origin_width);
    fputs("  ", stdout);
    if (count > 1) put_padded(views[i].info->name, name_width + 2);
    if (rankings[i].count)
      table_classes(&views[i], rankings[i]);
    else
      table_values(&views[i]);
    putchar('\n');
  }
  free(name);
}

static void json_element(JsonWriter *json, const char *key, const View *view, int64_t index) {
  const double value = view_element(view, index);
  if (view->type == KILN_FLOAT32 || !isfinite(value))
    json_number(json, key, value);
  else
    json_digits(json, key, view_element_text(view, index).text);
}

static void json_empty_arrays(JsonWriter *json, const char *key, const kiln_shape *shape, int axis) {
  json_open(json, key, '[');
  for (int64_t i = 0; i < shape->dims[axis]; i++) json_empty_arrays(json, NULL, shape, axis + 1);
  json_close(json, ']');
}

static void json_values(Printer *printer, const View *view) {
  if (view->shape.rank == 0) {
    json_element(&printer->json, view->info->name, view, 0);
  } else if (view->count == 0) {
    json_empty_arrays(&printer->json, view->info->name, &view->shape, 0);
  } else {
    json_digits(&printer->json, view->info->name, "");
    print_json_values(view, printer->threads);
  }
}

static void json_classes(JsonWriter *json, const char *key, const View *view, Ranking ranking) {
  json_open(json, key, '[');
  for (int64_t i = 0; i < ranking.count; i++) {
    json_open(json, NULL, '{');
    json_integer(json, "index", ranking.classes[i].index);
    if (ranking.classes[i].label) json_string(json, "label", ranking.classes[i].label);
    if (is_binary(view))
      json_number(json, "score", ranking.classes[i].score);
    else
      json_element(json, "score", view, ranking.classes[i].index);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void json_sample(Printer *printer, Origin origin, const View *views, const Ranking *rankings, int32_t count) {
  JsonWriter *json = &printer->json;
  if (printer->format == FORMAT_JSON && !printer->started) json_open(json, NULL, '[');
  json_open(json, NULL, '{');
  if (origin.path) json_string(json, "file", origin.path);
  if (origin.index >= 0) json_integer(json, origin.path ? "sample" : "frame", origin.index);
  json_open(json, "outputs", '{');
  for (int32_t i = 0; i < count; i++) {
    if (rankings[i].count)
      json_classes(json, views[i].info->name, &views[i], rankings[i]);
    else
      json_values(printer, &views[i]);
  }
  json_close(json, '}');
  json_close(json, '}');
}

// The fields as CSV has them, each with `ending` after it. Release it with free().
static char *csv_fields(const char *const *fields, size_t count, const char *ending) {
  char *text = NULL;
  size_t size;
  FILE *file = allocated(open_memstream(&text, &size));
  for (size_t i = 0; i < count; i++) {
    put_csv_text(file, fields[i]);
    fputs(ending, file);
  }
  return allocated(fclose(file) == 0 ? text : NULL);
}

static void start_csv(Printer *printer, const View *views, int32_t count) {
  puts("source,output,index,label,value");
  printer->csv_labels = allocate((size_t)count, sizeof(Words));
  printer->output_count = count;
  for (int32_t i = 0; i < count; i++)
    for (int32_t j = 0; j < views[i].info->label_count; j++)
      words_take(&printer->csv_labels[i], csv_fields((const char *[]){label_at(&views[i], j)}, 1, ""));
}

static void csv_classes(const View *view, const char *prefix, const Ranking *ranking) {
  for (const Class *entry = ranking->classes; entry < ranking->classes + ranking->count; entry++) {
    printf("%s%" PRId64 ",", prefix, entry->index);
    if (entry->label) put_csv_text(stdout, entry->label);
    if (is_binary(view))
      printf(",%.9g\n", entry->score);
    else
      printf(",%s\n", view_element_text(view, entry->index).text);
  }
}

static void csv_sample(Printer *printer, Origin origin, const View *views, const Ranking *rankings, int32_t count) {
  if (!printer->started) start_csv(printer, views, count);
  char *name = origin_name(origin);
  for (int32_t i = 0; i < count; i++) {
    char *prefix = csv_fields((const char *[]){name, views[i].info->name}, 2, ",");
    if (rankings[i].count)
      csv_classes(&views[i], prefix, &rankings[i]);
    else
      print_csv_values(&views[i], prefix, &printer->csv_labels[i], printer->threads);
    free(prefix);
  }
  free(name);
}

Exit printer_open(Printer *printer, const Arguments *arguments) {
  Format format = (Format)number_of(arguments, FLAG_FORMAT);
  const bool streaming = given(arguments, FLAG_STREAM), chosen = given(arguments, FLAG_FORMAT);
  if (given(arguments, FLAG_JSON) && chosen && format != FORMAT_JSON)
    return misuse("--json disagrees with --format %s", text_of(arguments, FLAG_FORMAT));
  if (given(arguments, FLAG_JSON) || (streaming && !chosen)) format = FORMAT_JSON;
  if (streaming && format == FORMAT_JSON) format = FORMAT_JSON_LINES;
  *printer = (Printer){format, (int64_t)number_of(arguments, FLAG_TOP), .shares_terminal = isatty(STDOUT_FILENO),
                       .json = {stdout, .line_depth = format == FORMAT_JSON}};
  printer->threads =
      given(arguments, FLAG_THREADS) ? (int32_t)number_of(arguments, FLAG_THREADS) : kiln_default_threads();
  return EXIT_OK;
}

void printer_add(Printer *printer, Origin origin, const View *views, int32_t count) {
  static void (*const forms[])(Printer *, Origin, const View *, const Ranking *, int32_t) = {
      [FORMAT_TABLE] = table_sample,
      [FORMAT_JSON] = json_sample,
      [FORMAT_CSV] = csv_sample,
      [FORMAT_JSON_LINES] = json_sample};
  Ranking *rankings = allocate((size_t)count, sizeof(Ranking));
  for (int32_t i = 0; i < count; i++) rankings[i] = rank(printer, &views[i]);
  for (int32_t i = 0; i < count && printer->top && !printer->started; i++)
    if (!rankings[i].count && views[i].count > 1)
      console_log(KILN_LOG_NOTICE, "--top ranks one row of scores, so %s, which is %s, is shown as values",
                  views[i].info->name, shape_as_text(&views[i].shape).text);
  if (printer->shares_terminal) console_clear();
  forms[printer->format](printer, origin, views, rankings, count);
  printer->started = true;
  for (int32_t i = 0; i < count; i++) free(rankings[i].classes);
  free(rankings);
}

void printer_close(Printer *printer) {
  if (printer->format == FORMAT_JSON && printer->started) json_close(&printer->json, ']');
  for (int32_t i = 0; i < printer->output_count; i++) words_free(&printer->csv_labels[i]);
  free(printer->csv_labels);
}
