// kiln_export: takes a model as far as its plan, or opens one, and writes the graph in another format.
#include "export/export.h"

#include <kiln/unstable/export.h>
#include <math.h>
#include <stdlib.h>

#include "base/callbacks.h"
#include "base/destination.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/options.h"
#include "builder/build.h"
#include "builder/sizes.h"
#include "export/nodes.h"
#include "graph/bind.h"
#include "graph/bodies.h"
#include "graph/size_rules.h"
#include "passes/if_conversion.h"
#include "plan/ports.h"

#define LARGEST_MESSAGE INT32_MAX  // that protobuf's readers take

typedef struct Exported {
  kiln_exported shown;
  Arena arena;
} Exported;

static kiln_status check_options(const kiln_export_options *options, kiln_precision precision) {
  if (options->format != KILN_EXPORT_ONNX && options->format != KILN_EXPORT_GRAPHDEF)
    return fail(KILN_ERROR_ARGUMENT, "unknown export format %d", (int)options->format);
  if (options->opset != 11 && options->opset != 13)
    return fail(KILN_ERROR_ARGUMENT, "Kiln writes ONNX's opsets 11 and 13, and not %d", (int)options->opset);
  if (options->format == KILN_EXPORT_GRAPHDEF && precision != KILN_PRECISION_FP32)
    return fail(KILN_ERROR_ARGUMENT, "a frozen graph is written in fp32 only; export the model with no --precision");
  if (options->calibration_cache && precision != KILN_PRECISION_INT8)
    return fail(KILN_ERROR_ARGUMENT, "a calibration cache needs --precision int8 and --calibrate DATA");
  return KILN_OK;
}

static kiln_status open_source(const char *source, kiln_build_options *build, const kiln_export_options *options,
                               Plan *plan) {
  if (kiln_is_plan(source)) {
    TRY(plan_open(source, plan));
    return check_options(options, plan->precision);
  }
  TRY(check_options(options, build->precision));
  build->device = "cpu";
  build->tune = KILN_TUNE_NONE;
  build->symmetric = true;
  return build_plan(source, build, plan);
}

static kiln_status check_destination(const char *path, kiln_product product, const Sources *sources) {
  return !path || destination_check(path, product, sources) == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status kiln_file_check_replaceable(const char *path, kiln_product product, const kiln_engine *engine) {
  return check_destination(path, product, engine ? &engine->plan.sources : NULL);
}

static kiln_status check_destinations(const char *path, const kiln_export_options *options, const Plan *plan) {
  const kiln_product product = options->format == KILN_EXPORT_GRAPHDEF ? KILN_PRODUCT_GRAPHDEF : KILN_PRODUCT_ONNX;
  TRY(check_destination(path, product, &plan->sources));
  return check_destination(options->calibration_cache, KILN_PRODUCT_TEXT, &plan->sources);
}

static kiln_status save(const char *path, const Writer *content) {
  const Span span = writer_span(content);
  const kiln_status status = span.size > LARGEST_MESSAGE
                                 ? fail(KILN_ERROR_LIMIT, "it would be over 2 GiB, which protobuf cannot read")
                                 : file_replace(path, &span, 1);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}

static kiln_status write_files(const char *source, Graph *graph, const char *path, const kiln_export_options *options) {
  if (options->format == KILN_EXPORT_GRAPHDEF && graph_has_free_sizes(graph))
    return fail(KILN_ERROR_UNSUPPORTED,
                "%s: a frozen graph is written with fixed sizes only; give them with --shape, as in Nx224x224x3, or "
                "export to ONNX",
                source);
  if (options->format == KILN_EXPORT_GRAPHDEF) TRY(passes_convert_branches(graph, INFINITY));
  if (options->format == KILN_EXPORT_GRAPHDEF && graph_has_cuts(graph))
    return fail(KILN_ERROR_UNSUPPORTED,
                "%s: a frozen graph is written with fixed sizes only, and with no loop or branch; export to ONNX",
                source);
  Writer file = {0}, cache = {0};
  kiln_status status = options->format == KILN_EXPORT_GRAPHDEF
                           ? export_graphdef(graph, &file)
                           : export_onnx(graph, options->opset, &file, options->calibration_cache ? &cache : NULL);
  if (options->format == KILN_EXPORT_GRAPHDEF) write_string(&file, GRAPHDEF_MARK);
  if (status == KILN_OK) status = writer_status(&file);
  status = status == KILN_OK ? save(path, &file) : error_context("%s", source);
  // The two paths may be one, which shows only now.
  if (status == KILN_OK) status = check_destination(options->calibration_cache, KILN_PRODUCT_TEXT, NULL);
  if (status == KILN_OK && options->calibration_cache) status = save(options->calibration_cache, &cache);
  writer_free(&file);
  writer_free(&cache);
  return status;
}

static void report_oldest_tensorrt(const Graph *graph, int opset, const kiln_callbacks *callbacks) {
  Writer reasons = {0};
  const int release = export_oldest_tensorrt(graph, opset, &reasons);
  if (release)
    report(callbacks, KILN_LOG_NOTICE, "the file needs TensorRT %d.%d or newer: %s", release / 10, release % 10,
           writer_text(&reasons));
  writer_free(&reasons);
}

static kiln_status report_sizes(const Plan *plan, const kiln_callbacks *callbacks) {
  Writer rules = {0};
  const kiln_status status = graph_describe_rules(plan->graph, &rules);
  if (rules.size) report(callbacks, KILN_LOG_NOTICE, "the file is only for sizes at which %s", writer_text(&rules));
  writer_free(&rules);
  return status;
}

static void report_preprocessing(const Plan *plan, const kiln_callbacks *callbacks) {
  if (preprocess_changes_levels(&plan->preprocess))
    report(callbacks, KILN_LOG_NOTICE,
           "the file holds no preprocessing, so the program that feeds it must resize and scale the pictures");
}

static kiln_tensor_info *describe_ports(const Graph *graph, const PortList *ports, Arena *arena) {
  kiln_tensor_info *infos = ports_describe(graph, ports, arena);
  for (size_t i = 0; infos && i < ports->count; i++) {
    infos[i].type = port_type(&ports->items[i]);
    if (!(infos[i].name = arena_string(arena, infos[i].name))) return NULL;
  }
  return infos;
}

static kiln_shape shape_at(const Graph *graph, const Shape *input, const SymbolValues *sizes, int32_t batch) {
  Shape shape = *input;
  for (int axis = 0; axis < shape.rank; axis++)
    if (size_is_free(shape.dims[axis]))
      shape.dims[axis] = sizes->of[size_symbol_number(graph->sizes, shape.dims[axis])];
  return public_shape(&shape, batch);
}

// The ranges span the tuned sizes, or else a wide range, and the batch from 1 to the largest that is tuned.
static kiln_shape_range *describe_ranges(const Plan *plan, Arena *arena) {
  const Graph *graph = plan->graph;
  SymbolValues typical;
  if (sizes_typical(plan, &typical) != KILN_OK) return NULL;
  SymbolValues least = typical, greatest = typical;
  if (!plan->tuned_sizes.count && sizes_widen(plan, &least, &greatest) != KILN_OK) return NULL;
  for (size_t i = 0; i < plan->tuned_sizes.count; i++) {
    for (int symbol = 0; symbol < MAX_SYMBOLS; symbol++) {
      least.of[symbol] = min64(least.of[symbol], plan->tuned_sizes.items[i].of[symbol]);
      greatest.of[symbol] = max64(greatest.of[symbol], plan->tuned_sizes.items[i].of[symbol]);
    }
  }
  const int32_t batch = plan->batches[plan->batch_count - 1];
  kiln_shape_range *ranges = ARENA_NEW(arena, kiln_shape_range, graph->inputs.count);
  for (size_t i = 0; ranges && i < graph->inputs.count; i++) {
    const Shape *input = &graph->inputs.items[i].node->shape;
    ranges[i] = (kiln_shape_range){shape_at(graph, input, &least, 1), shape_at(graph, input, &typical, batch),
                                   shape_at(graph, input, &greatest, batch)};
  }
  return ranges;
}

static kiln_status describe(const Plan *plan, kiln_exported **shown) {
  const Graph *graph = plan->graph;
  Exported *exported = HEAP_NEW(Exported, 1);
  if (!exported) return error_status();
  exported->shown = (kiln_exported){describe_ports(graph, &graph->inputs, &exported->arena),
                                    describe_ports(graph, &graph->outputs, &exported->arena),
                                    (int32_t)graph->inputs.count,
                                    (int32_t)graph->outputs.count,
                                    graph->state_count,
                                    plan->precision,
                                    describe_ranges(plan, &exported->arena)};
  const bool whole = exported->shown.inputs && exported->shown.outputs && exported->shown.input_ranges;
  if (!whole) kiln_exported_free(&exported->shown);
  *shown = whole ? &exported->shown : NULL;
  return whole ? KILN_OK : error_status();
}

kiln_status kiln_export(const char *source, const kiln_build_options *build, const char *path,
                        const kiln_export_options *options, kiln_exported **exported) {
  if (!source || !path) return fail(KILN_ERROR_ARGUMENT, "kiln_export needs a model or a plan, and a file to write");
  kiln_build_options build_options;
  kiln_export_options export_options;
  TRY(options_complete(build, &build_options, sizeof build_options));
  TRY(options_complete(options, &export_options, sizeof export_options));
  if (!export_options.opset) export_options.opset = 13;

  Plan plan = {0};
  kiln_status status = open_source(source, &build_options, &export_options, &plan);
  if (status == KILN_OK) status = check_destinations(path, &export_options, &plan);
  if (status == KILN_OK) status = report_sizes(&plan, build_options.callbacks);
  if (status == KILN_OK) status = write_files(source, plan.graph, path, &export_options);
  if (status == KILN_OK && export_options.format == KILN_EXPORT_ONNX)
    report_oldest_tensorrt(plan.graph, export_options.opset, build_options.callbacks);
  if (status == KILN_OK) report_preprocessing(&plan, build_options.callbacks);
  if (status == KILN_OK && exported) status = describe(&plan, exported);
  plan_free(&plan);
  return status;
}

void kiln_exported_free(kiln_exported *exported) {
  if (!exported) return;
  arena_free(&((Exported *)exported)->arena);
  free(exported);
}
