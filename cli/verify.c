// kiln verify: an engine's error, for each output and layer.
#include "commands.h"
#include "model.h"
#include "output/json.h"
#include "output/text.h"
#include "report/report.h"

static void describe_outputs(Document *document, const kiln_verification *result) {
  Table facts = table_of_facts();
  table_fact(&facts, "engine", "%s on %s", precision_name(result->precision), result->device);
  table_fact(&facts, "against", "%s", result->baseline);
  if (result->build_error >= 0)
    table_fact(&facts, "at the build", "%.2g against the model, with the rounding of the weights", result->build_error);
  table_fact(&facts, "samples", "%s%s", count_as_text(result->samples).text, result->generated ? ", generated" : "");
  table_fact(&facts, "tolerance", "%g", result->tolerance);
  if (result->accuracy >= 0)
    table_fact(&facts, "accuracy", "%.2f%%, against %.2f%% in fp32", 100 * result->accuracy,
               100 * result->baseline_accuracy);
  document_table(document, &facts);

  Table table = table_with_header("lrrrrl", "output|error|largest difference|top-1 agreement|against --expect|verdict");
  for (const kiln_output_error *output = result->outputs; output < result->outputs + result->output_count; output++) {
    table_cell(&table, "%s", output->name);
    table_error(&table, output->error);
    table_error(&table, output->largest_difference);
    table_share(&table, output->top1_agreement);
    table_error(&table, output->expect_error);
    table_cell(&table, output->passed ? "ok" : "OUT OF TOLERANCE");
  }
  document_table(document, &table);
}

static void describe_layers(Document *document, const kiln_verification *result) {
  if (result->layer_count == 0) return;
  document_heading(document, "Error built up by each layer, simulated on %s of the samples",
                   count_as_text(result->layer_samples).text);
  Table table = table_with_header("llrl", "layer|type|error|");
  for (int32_t i = 0; i < result->layer_count; i++) {
    table_cell(&table, "%s", result->layers[i].name);
    table_cell(&table, "%s", kiln_type_name(result->layers[i].type));
    table_error(&table, result->layers[i].error);
    table_cell(&table, "%s", i == result->first_wrong_layer ? "<- first out of tolerance" : "");
  }
  document_table(document, &table);
}

static void json_errors(JsonWriter *json, const kiln_verification *result) {
  json_open(json, "outputs", '[');
  for (const kiln_output_error *output = result->outputs; output < result->outputs + result->output_count; output++) {
    json_open(json, NULL, '{');
    json_string(json, "name", output->name);
    json_bool(json, "passed", output->passed);
    json_number(json, "error", output->error);
    json_number(json, "largest_difference", output->largest_difference);
    json_measure(json, "top1_agreement", output->top1_agreement);
    json_measure(json, "expect_error", output->expect_error);
    json_close(json, '}');
  }
  json_close(json, ']');
  json_open(json, "layers", '[');
  for (const kiln_layer_error *layer = result->layers; layer < result->layers + result->layer_count; layer++) {
    json_open(json, NULL, '{');
    json_string(json, "name", layer->name);
    json_string(json, "type", kiln_type_name(layer->type));
    json_number(json, "error", layer->error);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void print_json(const kiln_verification *result) {
  JsonWriter json = {stdout, 2};
  json_open(&json, NULL, '{');
  json_bool(&json, "passed", result->passed);
  json_number(&json, "tolerance", result->tolerance);
  json_string(&json, "device", result->device);
  json_string(&json, "precision", precision_name(result->precision));
  json_string(&json, "baseline", result->baseline);
  json_measure(&json, "build_error", result->build_error);
  json_integer(&json, "samples", result->samples);
  json_bool(&json, "generated", result->generated);
  json_measure(&json, "accuracy", result->accuracy);
  json_measure(&json, "baseline_accuracy", result->baseline_accuracy);
  json_integer(&json, "layer_samples", result->layer_samples);
  json_string(&json, "first_wrong_layer",
              result->first_wrong_layer < 0 ? NULL : result->layers[result->first_wrong_layer].name);
  json_errors(&json, result);
  json_close(&json, '}');
}

static Exit write_report(const Arguments *arguments, const kiln_engine *engine, const kiln_verification *result) {
  kiln_summary *summary;
  TRY(check(kiln_inspect_engine(engine, &summary)));
  Report report;
  Exit status = report_begin(&report, arguments);
  if (status == EXIT_OK) {
    describe_outputs(&report.document, result);
    report_graph(&report, "Optimised graph", (GraphFacts){summary, NULL, result});
    describe_layers(&report.document, result);
    status = report_finish(&report);
  }
  kiln_summary_free(summary);
  return status;
}

static Exit give_verdict(const Arguments *arguments, const kiln_verification *result) {
  if (result->passed) return EXIT_OK;
  if (result->first_wrong_layer < 0 && result->build_error > result->tolerance)
    return failure("%s is out of the tolerance of %g: its build measured %.2g against the model", arguments->model,
                   result->tolerance, result->build_error);
  if (result->first_wrong_layer < 0)
    return failure("%s is out of the tolerance of %g", arguments->model, result->tolerance);
  return failure("%s is out of the tolerance of %g, first at layer %s", arguments->model, result->tolerance,
                 result->layers[result->first_wrong_layer].name);
}

static Exit verify_engine(const Arguments *arguments, kiln_engine *engine, const kiln_build_options *build) {
  const kiln_verify_options options = {sizeof options, arguments->data.count ? arguments->data.items[0] : NULL,
                                       arguments->values[FLAG_FEED].items, text_of(arguments, FLAG_EXPECT)};
  kiln_verification *result;
  TRY(check(kiln_verify_engine(engine, model_source(arguments), build, &options, &result)));
  console_clear();
  Document terminal = {stdout};
  if (given(arguments, FLAG_JSON)) {
    print_json(result);
  } else {
    describe_outputs(&terminal, result);
    describe_layers(&terminal, result);
  }
  const Exit reported = given(arguments, FLAG_REPORT) ? write_report(arguments, engine, result) : EXIT_OK;
  const Exit verdict = give_verdict(arguments, result);
  kiln_verification_free(result);
  return reported != EXIT_OK ? reported : verdict;
}

Exit command_verify(const Arguments *arguments) {
  if (arguments->data.count && given(arguments, FLAG_FEED))
    return misuse("give the data in one way: as DATA, or with --feed");
  Settings settings;
  settings_from_flags(arguments, &settings);
  kiln_engine *engine;
  TRY(model_open(arguments, &settings.options, &engine));
  const Exit status = verify_engine(arguments, engine, &settings.options);
  kiln_engine_close(engine);
  return status;
}
