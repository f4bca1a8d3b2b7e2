// kiln inspect: what is in a model or a plan.
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "model.h"
#include "output/json.h"
#include "output/text.h"
#include "report/report.h"

static void describe_accuracy_check(Table *facts, const kiln_summary *summary) {
  const kiln_accuracy_check *measured = &summary->guard;
  if (!measured->samples) return;
  table_fact(facts, "error", "%.1e against fp32, on %s %ssamples", measured->error,
             count_as_text(measured->samples).text, measured->generated ? "generated " : "");
  if (measured->spread_error >= 0) table_fact(facts, "spread error", "%.1e", measured->spread_error);
  if (measured->logit_error >= 0) table_fact(facts, "logit error", "%.1e", measured->logit_error);
  if (measured->top1_agreement >= 0) table_fact(facts, "top-1 agreement", "%.1f%%", 100 * measured->top1_agreement);
  table_fact(facts, "reduced", "%.1f%% of the multiply-adds are %s", 100 * measured->reduced_share,
             precision_name(summary->precision));
  char *kept = words_join(measured->kept, (size_t)measured->kept_count, ", ");
  if (measured->kept_count) table_fact(facts, "kept in float", "%s", kept);
  free(kept);
}

static void describe_facts(Document *document, const kiln_summary *summary) {
  Table facts = table_of_facts();
  table_fact(&facts, "format", "%s", summary->format);
  table_fact(&facts, "layers", "%s", count_as_text(summary->layer_count).text);
  if (!summary->problem) {
    table_fact(&facts, "parameters", "%s", count_as_text(summary->parameters).text);
    table_fact(&facts, "weights", "%s", amount_as_text((double)summary->weight_bytes, "B").text);
    table_fact(&facts, "work", "%s for a sample%s%s", amount_as_text(summary->flops, "FLOPs").text,
               summary->sizes ? " at " : "", summary->sizes ? summary->sizes : "");
  }
  if (summary->state_count) table_fact(&facts, "state", "%d tensors", summary->state_count);
  if (summary->is_plan) table_fact(&facts, "built for", "%s", summary->built_for);
  for (int32_t i = 0; i < summary->setting_count; i++)
    table_fact(&facts, summary->settings[i].flag, "%s", summary->settings[i].value);
  if (summary->preprocessing) table_fact(&facts, "images", "%s", summary->preprocessing);
  describe_accuracy_check(&facts, summary);
  document_table(document, &facts);
}

static void describe_ports(Document *document, const char *titles, const kiln_tensor_info *ports, int32_t count) {
  enum { MOST_LABELS = 10 };
  Table table = table_with_header("llll", titles);
  for (const kiln_tensor_info *port = ports; port < ports + count; port++) {
    char *labels =
        words_join(port->labels, (size_t)(port->label_count < MOST_LABELS ? port->label_count : MOST_LABELS), ", ");
    table_cell(&table, "%s", port->name);
    table_cell(&table, "%s", kiln_type_name(port->type));
    table_cell(&table, "%s", named_shape_as_text(&port->shape, port->size_names).text);
    table_cell(&table, port->label_count > MOST_LABELS ? "%s and %d more" : "%s", labels,
               port->label_count - MOST_LABELS);
    free(labels);
  }
  document_table(document, &table);
}

static void describe_layers(Document *document, const kiln_summary *summary) {
  Table table = table_with_header("lllrr%l", "layer|kind|shape|parameters|FLOPs|share|problem");
  for (const kiln_layer_info *layer = summary->layers; layer < summary->layers + summary->layer_count; layer++) {
    table_cell(&table, "%s", layer->name);
    table_cell(&table, "%s", layer->kind);
    table_cell(&table, "%s", layer->has_shape ? named_shape_as_text(&layer->shape, layer->size_names).text : "");
    table_cell(&table, "%s", layer->parameters ? count_as_text(layer->parameters).text : "");
    table_cell(&table, "%s", layer->flops > 0 ? count_as_text((int64_t)layer->flops).text : "");
    table_share(&table, layer->flops > 0 && !summary->problem ? layer->flops / summary->flops : -1);
    table_cell(&table, "%s", layer->problem ? layer->problem : "");
  }
  document_table(document, &table);
}

static void describe_outline(Document *document, const kiln_summary *summary) {
  describe_facts(document, summary);
  describe_ports(document, "input|type|shape|labels", summary->inputs, summary->input_count);
  describe_ports(document, "output|type|shape|labels", summary->outputs, summary->output_count);
}

static void json_ports(JsonWriter *json, const char *key, const kiln_tensor_info *ports, int32_t count) {
  json_open(json, key, '[');
  for (const kiln_tensor_info *port = ports; port < ports + count; port++) {
    json_open(json, NULL, '{');
    json_string(json, "name", port->name);
    json_string(json, "type", kiln_type_name(port->type));
    json_shape(json, "shape", &port->shape);
    json_strings(json, "size_names", port->size_names, port->shape.rank);
    json_strings(json, "labels", port->labels, port->label_count);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void json_layers(JsonWriter *json, const kiln_summary *summary) {
  json_open(json, "layers", '[');
  for (const kiln_layer_info *layer = summary->layers; layer < summary->layers + summary->layer_count; layer++) {
    json_open(json, NULL, '{');
    json_string(json, "name", layer->name);
    json_string(json, "kind", layer->kind);
    json_shape(json, "shape", layer->has_shape ? &layer->shape : NULL);
    json_integer(json, "parameters", layer->parameters);
    json_number(json, "flops", layer->flops);
    json_string(json, "problem", layer->problem);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void json_accuracy_check(JsonWriter *json, const kiln_accuracy_check *measured) {
  if (!json_open_or_null(json, "guard", measured->samples)) return;
  json_integer(json, "samples", measured->samples);
  json_bool(json, "generated", measured->generated);
  json_number(json, "error", measured->error);
  json_measure(json, "top1_agreement", measured->top1_agreement);
  json_measure(json, "spread_error", measured->spread_error);
  json_measure(json, "logit_error", measured->logit_error);
  json_measure(json, "held_out_samples", (double)measured->held_out_samples);
  json_number(json, "reduced_share", measured->reduced_share);
  json_strings(json, "kept", measured->kept, measured->kept_count);
  json_close(json, '}');
}

static void json_plan(JsonWriter *json, const kiln_summary *summary) {
  if (!json_open_or_null(json, "plan", summary->is_plan)) return;
  json_string(json, "precision", precision_name(summary->precision));
  json_string(json, "built_for", summary->built_for);
  json_open(json, "settings", '[');
  for (int32_t i = 0; i < summary->setting_count; i++)
    json_strings(json, NULL, (const char *[]){summary->settings[i].flag, summary->settings[i].value}, 2);
  json_close(json, ']');
  json_accuracy_check(json, &summary->guard);
  json_close(json, '}');
}

static void print_json(const kiln_summary *summary) {
  JsonWriter json = {stdout, 2};
  json_open(&json, NULL, '{');
  json_string(&json, "format", summary->format);
  json_string(&json, "problem", summary->problem);
  json_ports(&json, "inputs", summary->inputs, summary->input_count);
  json_ports(&json, "outputs", summary->outputs, summary->output_count);
  json_integer(&json, "states", summary->state_count);
  json_measure(&json, "parameters", summary->problem ? -1 : (double)summary->parameters);
  json_measure(&json, "flops", summary->problem ? -1 : summary->flops);
  json_string(&json, "sizes", summary->sizes);
  json_measure(&json, "weight_bytes", summary->problem ? -1 : (double)summary->weight_bytes);
  json_plan(&json, summary);
  json_layers(&json, summary);
  json_close(&json, '}');
}

static Exit write_report(const Arguments *arguments, const kiln_summary *summary) {
  Report report;
  TRY(report_begin(&report, arguments));
  if (summary->problem) document_note(&report.document, "It cannot be built as it is: %s", summary->problem);
  describe_outline(&report.document, summary);
  report_graph(&report, "Optimised graph", (GraphFacts){summary});
  document_heading(&report.document, "Layers");
  describe_layers(&report.document, summary);
  return report_finish(&report);
}

static bool has_unsupported_layer(const kiln_summary *summary) {
  for (int32_t i = 0; i < summary->layer_count; i++)
    if (summary->layers[i].problem) return true;
  return false;
}

Exit command_inspect(const Arguments *arguments) {
  Settings settings;
  settings_from_flags(arguments, &settings);
  kiln_summary *summary;
  TRY(check(kiln_inspect(arguments->model, &settings.options, &summary)));
  console_clear();
  Document terminal = {stdout};
  if (given(arguments, FLAG_JSON)) {
    print_json(summary);
  } else {
    describe_outline(&terminal, summary);
    describe_layers(&terminal, summary);
  }
  Exit status = given(arguments, FLAG_REPORT) ? write_report(arguments, summary) : EXIT_OK;
  // A missing size is no fault of the file's: looking at the model is how one finds out what to give.
  if (summary->problem && has_unsupported_layer(summary))
    status = failure("%s", summary->problem);
  else if (summary->problem)
    console_log(KILN_LOG_WARNING, "%s", summary->problem);
  kiln_summary_free(summary);
  return status;
}
