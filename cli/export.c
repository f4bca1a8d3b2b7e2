// kiln export: a model or a plan in, ONNX or a frozen graph out, and how to go on from there.
#include <kiln/unstable/export.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "model.h"
#include "output/text.h"
#include "targets.h"

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

// Prints " --flag=value" as one word of the shell, and frees the value.
static void put_flag(const char *flag, char *value) {
  static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:,";
  const char *quote = strspn(value, safe) == strlen(value) ? "" : "'";
  Words pieces = {0};
  for (const char *rest = value; rest; rest = strchr(rest, '\'') ? strchr(rest, '\'') + 1 : NULL)
    words_add(&pieces, "%.*s", (int)strcspn(rest, "'"), rest);
  char *escaped = words_join(pieces.items, pieces.count, "'\\''");
  printf(" --%s=%s", flag, quote);
  put_plain(stdout, escaped);
  fputs(quote, stdout);
  free(escaped);
  words_free(&pieces);
  free(value);
}

enum { LEAST, OPTIMUM, GREATEST };

// trtexec wants quotes of its own round a name that holds a colon.
static void put_shapes(const char *flag, const kiln_exported *exported, int which) {
  Words shapes = {0};
  for (int32_t i = 0; i < exported->input_count; i++) {
    const kiln_tensor_info *input = &exported->inputs[i];
    const kiln_shape_range *range = &exported->input_ranges[i];
    const kiln_shape shape = which == LEAST ? range->least : which == OPTIMUM ? range->optimum : range->greatest;
    bool is_free = false;
    for (int axis = 0; axis < shape.rank; axis++) is_free |= input->shape.dims[axis] == KILN_FREE;
    if (!is_free) continue;
    const char *quote = strchr(input->name, ':') ? "'" : "";
    words_add(&shapes, "%s%s%s:%s", quote, input->name, quote, shape_as_text(&shape).text);
  }
  if (shapes.count) put_flag(flag, words_join(shapes.items, shapes.count, ","));
  words_free(&shapes);
}

static void put_trtexec(const char *path, const kiln_export_options *options, const kiln_exported *exported) {
  const bool reduced = exported->precision != KILN_PRECISION_FP32;
  const bool for_old_release = options->calibration_cache || options->opset == 11;
  if (reduced && !for_old_release)
    console_log(KILN_LOG_NOTICE, "the precision is in the file; TensorRT 10 and older also need --%s",
                precision_name(exported->precision));
  fputs("trtexec", stdout);
  put_flag("onnx", format_text("%s", path));
  put_flag("saveEngine", format_text("%.*s.engine", (int)(strlen(path) - strlen(".onnx")), path));
  put_shapes("minShapes", exported, LEAST);
  put_shapes("optShapes", exported, OPTIMUM);
  put_shapes("maxShapes", exported, GREATEST);
  if (reduced && for_old_release) printf(" --%s", precision_name(exported->precision));
  if (options->calibration_cache) put_flag("calib", format_text("%s", options->calibration_cache));
  putchar('\n');
}

static void put_nodes(const char *role, const kiln_tensor_info *ports, int32_t count) {
  for (const kiln_tensor_info *port = ports; port < ports + count; port++)
    printf("%-6s %s %s %s\n", role, port->name, kiln_type_name(port->type), shape_as_text(&port->shape).text);
}

static void tell_state(const kiln_exported *exported) {
  for (int32_t i = exported->state_count; i > 0; i--)
    console_log(KILN_LOG_NOTICE, "the input %s is recurrent state: feed it zeros, and then each run's output %s",
                exported->inputs[exported->input_count - i].name, exported->outputs[exported->output_count - i].name);
}

Exit command_export(const Arguments *arguments) {
  const char *path = text_of(arguments, FLAG_OUTPUT);
  if (!path || !(ends_with(path, ".onnx") || ends_with(path, ".pb")))
    return misuse("name an .onnx or a .pb file to write: kiln export %s -o model.onnx", arguments->model);
  static const int32_t opsets[] = {13, 11};
  const bool is_graph = target_product(arguments, FLAG_OUTPUT) == KILN_PRODUCT_GRAPHDEF;
  const kiln_export_options options = {sizeof options, is_graph ? KILN_EXPORT_GRAPHDEF : KILN_EXPORT_ONNX,
                                       given(arguments, FLAG_OPSET) ? opsets[(int)number_of(arguments, FLAG_OPSET)] : 0,
                                       text_of(arguments, FLAG_CALIBRATION_CACHE)};
  Settings settings;
  settings_from_flags(arguments, &settings);
  kiln_exported *exported;
  TRY(check(kiln_export(arguments->model, &settings.options, path, &options, &exported)));
  console_log(KILN_LOG_NOTICE, "wrote %s", path);
  tell_state(exported);
  if (options.format == KILN_EXPORT_ONNX) {
    put_trtexec(path, &options, exported);
  } else {
    put_nodes("input", exported->inputs, exported->input_count);
    put_nodes("output", exported->outputs, exported->output_count);
  }
  kiln_exported_free(exported);
  return EXIT_OK;
}
