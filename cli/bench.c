// kiln bench: one table of every precision and batch size.
#include <stdlib.h>
#include <string.h>

#include "agreement.h"
#include "commands.h"
#include "model.h"
#include "output/json.h"
#include "output/text.h"
#include "report/report.h"

// A report on a deep network starts with the steps that matter.
enum { STEPS_ON_A_SCREEN = 40, LONGEST_STEPS = 5 };

typedef struct Row {
  kiln_bench_result *result;
  // For a report, in each engine's first row.
  kiln_summary *summary;
  kiln_verification *verification;
} Row;

typedef struct Bench {
  const Arguments *arguments;
  Row *rows;
  size_t count;
} Bench;

static bool is_same_work(const kiln_bench_result *a, const kiln_bench_result *b) {
  return a->batch == b->batch && (!a->sizes || strcmp(a->sizes, b->sizes) == 0);
}

// Against the first precision at the same sizes; negative for that row itself.
static double speed_up(const Bench *bench, const kiln_bench_result *result) {
  const Row *first = bench->rows;
  while (!is_same_work(first->result, result)) first++;
  return first->result == result ? -1 : first->result->compute_ms / result->compute_ms;
}

static void describe_caveats(Document *document, const Bench *bench) {
  for (size_t i = 0; i < bench->count; i++) {
    const kiln_bench_result *result = bench->rows[i].result;
    if (i && result->precision == bench->rows[i - 1].result->precision) continue;
    if (result->generated_calibration)
      document_note(document,
                    "* Calibrated on generated data: the time holds, but the error says little. Use --calibrate.");
    if (result->arithmetic != result->precision)
      document_note(document, "On this device the %s engine computes in %s.", precision_name(result->precision),
                    precision_name(result->arithmetic));
  }
}

static void table_rate(Table *table, double rate) {
  table_cell(table, "%s", rate < 100 ? figure_as_text(rate).text : count_as_text((int64_t)rate).text);
}

static void describe_times(Document *document, const Bench *bench) {
  const kiln_bench_result *first = bench->rows[0].result;
  Table facts = table_of_facts();
  table_fact(&facts, "device", "%s", first->description);
  if (first->threads) table_fact(&facts, "threads", "%d", first->threads);
  if (given(bench->arguments, FLAG_RATE))
    table_fact(&facts, "latency at", "%g calls a second", number_of(bench->arguments, FLAG_RATE));
  if (given(bench->arguments, FLAG_SAMPLES)) table_fact(&facts, "host to host", "%d samples", first->samples);
  document_table(document, &facts);
  Table table = table_with_header(
      "lrlrrrrrrrrr", "precision|batch|sizes|compute ms|samples/s|host to host|speed-up|latency ms|p90|p99|error|size");
  for (size_t i = 0; i < bench->count; i++) {
    const kiln_bench_result *result = bench->rows[i].result;
    table_cell(&table, "%s%s", precision_name(result->precision), result->generated_calibration ? "*" : "");
    table_cell(&table, "%d", result->batch);
    table_cell(&table, "%s", result->sizes ? result->sizes : "");
    table_cell(&table, "%s", figure_as_text(result->compute_ms).text);
    table_rate(&table, result->samples_per_second);
    table_rate(&table, result->host_samples_per_second);
    table_measure(&table, 2, speed_up(bench, result), "x");
    table_cell(&table, "%s", figure_as_text(result->latency_ms.median).text);
    table_cell(&table, "%s", figure_as_text(result->latency_ms.p90).text);
    table_cell(&table, "%s", figure_as_text(result->latency_ms.p99).text);
    table_error(&table, result->error);
    table_cell(&table, "%s", amount_as_text((double)result->weight_bytes, "B").text);
  }
  document_table(document, &table);
  describe_caveats(document, bench);
}

static bool is_among_longest(const kiln_bench_result *result, const kiln_step_info *step, int32_t most) {
  int32_t longer = 0;
  for (int32_t i = 0; i < result->step_count; i++) longer += result->steps[i].milliseconds > step->milliseconds;
  return longer < most;
}

static void describe_steps(Document *document, const kiln_bench_result *result, int32_t most) {
  const kiln_step_info *const end = result->steps + result->step_count;
  double total = 0;
  for (const kiln_step_info *step = result->steps; step < end; step++) total += step->milliseconds;
  document_heading(document, "%s of %s at batch %d%s%s", most < result->step_count ? "The longest steps" : "Steps",
                   precision_name(result->precision), result->batch, result->sizes ? ", " : "",
                   result->sizes ? result->sizes : "");
  Table table = table_with_header("rr%rrlll", "step|ms|share|GFLOP/s|GB/s|precision|kernel|layers");
  for (const kiln_step_info *step = result->steps; step < end; step++) {
    if (!is_among_longest(result, step, most)) continue;
    char *layers = words_join(step->layers, (size_t)step->layer_count, ", ");
    const double nanoseconds = step->milliseconds * 1e6;
    table_cell(&table, "%d", (int)(step - result->steps + 1));
    table_cell(&table, "%.4f", step->milliseconds);
    table_share(&table, total > 0 ? step->milliseconds / total : -1);
    table_measure(&table, 1, step->flops > 0 && nanoseconds > 0 ? step->flops / nanoseconds : -1, "");
    table_measure(&table, 1, step->bytes > 0 && nanoseconds > 0 ? step->bytes / nanoseconds : -1, "");
    table_cell(&table, "%s", precision_name(step->precision));
    table_cell(&table, "%s", step->tactic);
    table_cell(&table, "%s", layers);
    free(layers);
  }
  document_table(document, &table);
}

static void json_steps(JsonWriter *json, const kiln_bench_result *result) {
  json_open(json, "steps", '[');
  for (const kiln_step_info *step = result->steps; step < result->steps + result->step_count; step++) {
    json_open(json, NULL, '{');
    json_string(json, "kernel", step->tactic);
    json_string(json, "precision", precision_name(step->precision));
    json_number(json, "ms", step->milliseconds);
    json_number(json, "flops", step->flops);
    json_number(json, "bytes", step->bytes);
    json_strings(json, "layers", step->layers, step->layer_count);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void json_result(JsonWriter *json, const Arguments *arguments, const kiln_bench_result *result) {
  json_open(json, NULL, '{');
  json_string(json, "device", result->device);
  json_string(json, "description", result->description);
  json_string(json, "precision", precision_name(result->precision));
  json_string(json, "arithmetic", precision_name(result->arithmetic));
  json_integer(json, "batch", result->batch);
  json_string(json, "sizes", result->sizes);
  json_integer(json, "threads", result->threads);
  json_number(json, "compute_ms", result->compute_ms);
  json_open(json, "latency_ms", '{');
  json_number(json, "median", result->latency_ms.median);
  json_number(json, "p90", result->latency_ms.p90);
  json_number(json, "p99", result->latency_ms.p99);
  json_close(json, '}');
  json_measure(json, "rate", given(arguments, FLAG_RATE) ? number_of(arguments, FLAG_RATE) : -1);
  json_number(json, "samples_per_second", result->samples_per_second);
  json_integer(json, "samples", result->samples);
  json_number(json, "host_samples_per_second", result->host_samples_per_second);
  json_measure(json, "error", result->error);
  json_bool(json, "generated_calibration", result->generated_calibration);
  json_integer(json, "weight_bytes", (int64_t)result->weight_bytes);
  json_steps(json, result);
  json_close(json, '}');
}

static void print_results(const Bench *bench) {
  console_clear();
  if (given(bench->arguments, FLAG_JSON)) {
    JsonWriter json = {stdout, 3};
    json_open(&json, NULL, '[');
    for (size_t i = 0; i < bench->count; i++) json_result(&json, bench->arguments, bench->rows[i].result);
    json_close(&json, ']');
    return;
  }
  Document terminal = {stdout};
  describe_times(&terminal, bench);
  for (size_t i = 0; i < bench->count && given(bench->arguments, FLAG_PROFILE); i++)
    describe_steps(&terminal, bench->rows[i].result, INT32_MAX);
}

static Exit write_report(const Bench *bench) {
  Report report;
  TRY(report_begin(&report, bench->arguments));
  describe_times(&report.document, bench);
  if (bench->rows[0].result->step_count > STEPS_ON_A_SCREEN)
    describe_steps(&report.document, bench->rows[0].result, LONGEST_STEPS);
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    if (!row->summary) continue;
    char *title = format_text("Graph of %s at batch %d", precision_name(row->result->precision), row->result->batch);
    report_graph(&report, title, (GraphFacts){row->summary, row->result, row->verification});
    free(title);
  }
  for (size_t i = 0; i < bench->count; i++) describe_steps(&report.document, bench->rows[i].result, INT32_MAX);
  return report_finish(&report);
}

static Exit examine_engine(const Arguments *arguments, kiln_engine *engine, const kiln_build_options *build, Row *row) {
  TRY(check(kiln_inspect_engine(engine, &row->summary)));
  if (kiln_engine_precision(engine) == KILN_PRECISION_FP32) return EXIT_OK;
  const kiln_verify_options options = {sizeof options, build->calibrate};
  return check(kiln_verify_engine(engine, model_source(arguments), build, &options, &row->verification));
}

static Exit measure_batches(Bench *bench, kiln_engine *engine, const Settings *settings, const char *sizes) {
  const Arguments *arguments = bench->arguments;
  const bool reporting = given(arguments, FLAG_REPORT);
  for (size_t i = 0; i == 0 || settings->batches[i]; i++) {
    const kiln_bench_options options = {sizeof options,
                                        settings->batches[i],
                                        number_of(arguments, FLAG_SECONDS),
                                        number_of(arguments, FLAG_RATE),
                                        reporting || given(arguments, FLAG_PROFILE),
                                        &console_callbacks,
                                        sizes,
                                        (int32_t)number_of(arguments, FLAG_SAMPLES)};
    kiln_bench_result *result;
    TRY(check(kiln_bench(engine, &options, &result)));
    bench->rows = reallocate(bench->rows, bench->count + 1, sizeof(Row));
    bench->rows[bench->count++] = (Row){result};
  }
  return EXIT_OK;
}

// Without --batch or --sizes, those that the engine was built for are timed.
static Exit measure_engine(Bench *bench, kiln_engine *engine, Settings *settings) {
  const Arguments *arguments = bench->arguments;
  // An engine with a fixed batch knows its size, and has no other.
  const bool free_batch = kiln_engine_input_count(engine) && kiln_engine_input(engine, 0)->batched;
  if (!given(arguments, FLAG_BATCH) && free_batch) TRY(engine_batches(engine, settings->batches));
  kiln_summary *summary;
  TRY(check(kiln_inspect_engine(engine, &summary)));
  Words tuned = plan_values(summary, FLAG_SIZES);
  kiln_summary_free(summary);
  const Words *sizes = given(arguments, FLAG_SIZES) ? &arguments->values[FLAG_SIZES] : &tuned;
  const size_t first_row = bench->count;
  Exit status = EXIT_OK;
  for (size_t i = 0; (i == 0 || i < sizes->count) && status == EXIT_OK; i++)
    status = measure_batches(bench, engine, settings, sizes->count ? sizes->items[i] : NULL);
  words_free(&tuned);
  if (status != EXIT_OK || !given(arguments, FLAG_REPORT)) return status;
  return examine_engine(arguments, engine, &settings->options, &bench->rows[first_row]);
}

static Exit measure(Bench *bench) {
  const Words *precisions = &bench->arguments->values[FLAG_PRECISION];
  Exit status = EXIT_OK;
  for (size_t i = 0; (i == 0 || i < precisions->count) && status == EXIT_OK; i++) {
    Settings settings;
    settings_from_flags(bench->arguments, &settings);
    if (i) settings.options.precision = (kiln_precision)flag_number(FLAG_PRECISION, precisions->items[i]);
    settings.options.generate_calibration = !settings.options.calibrate;
    kiln_engine *engine;
    TRY(model_open(bench->arguments, &settings.options, &engine));
    status = measure_engine(bench, engine, &settings);
    kiln_engine_close(engine);
  }
  return status;
}

// What was measured before a failure is still shown.
Exit command_bench(const Arguments *arguments) {
  Bench bench = {arguments};
  Exit status = measure(&bench);
  if (bench.count) print_results(&bench);
  if (status == EXIT_OK && given(arguments, FLAG_REPORT)) status = write_report(&bench);
  for (size_t i = 0; i < bench.count; i++) {
    kiln_bench_result_free(bench.rows[i].result);
    kiln_summary_free(bench.rows[i].summary);
    kiln_verification_free(bench.rows[i].verification);
  }
  free(bench.rows);
  return status;
}
