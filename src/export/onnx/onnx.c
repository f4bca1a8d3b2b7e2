// Writes a graph as ONNX: decomposes what the opset lacks, and gives every node to its writer.
#include "export/onnx/onnx.h"

#include <stdlib.h>

#include "base/half.h"
#include "export/decompose.h"
#include "export/export.h"
#include "export/integers.h"
#include "graph/size_rules.h"

static OnnxWriter *const writers[OP_COUNT] = {[OP_MAP] = onnx_map,
                                              [OP_CAST] = onnx_convert,
                                              [OP_RESHAPE] = onnx_reshaped,
                                              [OP_BROADCAST] = onnx_broadcast,
                                              [OP_TRANSPOSE] = onnx_transpose,
                                              [OP_SLICE] = onnx_sliced,
                                              [OP_PAD] = onnx_pad,
                                              [OP_CONCAT] = onnx_concat,
                                              [OP_GATHER] = onnx_gather,
                                              [OP_REDUCE] = onnx_reduce,
                                              [OP_SCAN] = onnx_scan,
                                              [OP_TOP_K] = onnx_top_k,
                                              [OP_BIND_COUNT] = onnx_bind_count,
                                              [OP_COMPACT] = onnx_compact,
                                              [OP_SUPPRESS] = onnx_suppress,
                                              [OP_CONV] = onnx_conv,
                                              [OP_MATMUL] = onnx_matmul,
                                              [OP_POOL] = onnx_pool,
                                              [OP_SOFTMAX] = onnx_softmax,
                                              [OP_RESIZE] = onnx_resize,
                                              [OP_RECURRENT] = onnx_recurrent};

static bool has_node(SizeTable *sizes, const Node *node, int opset) {
  switch (node->op) {
    case OP_MAP: return onnx_has_map(node, opset);
    case OP_PAD: return node->as.pad.mode != PAD_SYMMETRIC;
    case OP_SCAN: return node->as.scan.reduction == REDUCE_SUM;
    case OP_COMPACT: return node->shape.rank == 1;
    case OP_SUPPRESS:
      return node->input_count == SUPPRESS_SIGMA && !node->as.suppress.takes_overlaps &&
             !node->as.suppress.gives_scores;
    case OP_POOL: return onnx_has_pool(node);
    case OP_RESIZE: return onnx_has_resize(sizes, node);
    case OP_RECURRENT: return onnx_has_recurrence(node);
    default: return writers[node->op] != NULL;
  }
}

static kiln_status check_quantization(const Onnx *onnx, const Node *node) {
  if (!node_is_quantized(node)) return KILN_OK;
  if (node->quantization.zero_point)
    return fail(KILN_ERROR_UNSUPPORTED,
                "its INT8 has a zero point, which TensorRT does not take; export the model itself, or build the plan "
                "with --symmetric");
  if (onnx->writes_pairs && onnx->opset < 13)
    return fail(KILN_ERROR_UNSUPPORTED,
                "INT8 with a scale for each channel needs opset 13; with opset 11, give --calibration-cache FILE");
  return KILN_OK;
}

static kiln_status write_nodes(Onnx *onnx, Graph *graph) {
  Emitter *emitter = &onnx->emitter;
  if (!(onnx->forms = ARENA_NEW(&emitter->arena, Form, graph->nodes.count))) return error_status();
  if (!(onnx->results = ARENA_NEW(&emitter->arena, Entry **, graph->nodes.count))) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) onnx->forms[i].layout = layout_plain();
  for (size_t i = 0; i < graph->inputs.count; i++) {
    Port *port = &graph->inputs.items[i];
    Entry *entry = emit_op(emitter, "input", NULL, 0);
    entry->name = emitter_claim_port(emitter, graph, port, port->name);
    onnx->forms[port->node->index] = (Form){entry, layout_plain(), port_type(port)};
  }
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    emitter->layer = node->layer;
    if (check_quantization(onnx, node) != KILN_OK) return error_context("layer %s", node->layer ? node->layer : "?");
    if (node_is_constant(node) && shape_has_free_size(&node->shape))
      return fail_needs_fixed_size("exporting an empty tensor");
    if (node->op == OP_SIZES) onnx->forms[i] = onnx_size_tensor(onnx, node);
    if (node->op == OP_IOTA) onnx->forms[i] = onnx_iota(onnx, node);
    if (op_is_control_flow(node->op))
      onnx->forms[i] = onnx_control_flow(onnx, node, node->type);
    else if (node->input_count)
      onnx->forms[i] = writers[node->op](onnx, node, working_type(node));
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    Port *port = &graph->outputs.items[i];
    emitter->layer = port->node->layer;
    Entry *value = onnx_value(onnx, port->node, layout_plain(), port_type(port));
    if (!emitter_is_input_of_same_name(value, port))
      emit_output(emitter, value, emitter_claim_port(emitter, graph, port, port->name));
  }
  return emitter_finish(emitter);
}

static kiln_status write_cache(const Onnx *onnx, Writer *cache) {
  Table written = {0};
  kiln_status status = KILN_OK;
  write_string(cache, "TRT-8205-EntropyCalibration2\n");
  for (size_t i = 0; i < onnx->scales.count && status == KILN_OK; i++) {
    const Entry *entry = onnx->scales.items[i].entry;
    if (!entry->needed || table_get(&written, entry->name)) continue;
    write_format(cache, "%s: %08x\n", entry->name, float_bits(onnx->scales.items[i].scale));
    status = table_set(&written, entry->name, cache);
  }
  table_free(&written);
  return status == KILN_OK ? writer_status(cache) : status;
}

static kiln_status write_model(Graph *graph, int opset, const char *description, Writer *file,
                               Writer *calibration_cache) {
  TRY(export_decompose_integers(graph));
  TRY(decompose_graph(graph, (OpSet){has_node, opset}));
  Onnx onnx = {.graph = graph, .opset = opset, .writes_pairs = !calibration_cache};
  kiln_status status = write_nodes(&onnx, graph);
  if (status == KILN_OK) status = onnx_write_file(&onnx, description, file);
  if (status == KILN_OK && calibration_cache) status = write_cache(&onnx, calibration_cache);
  free(onnx.scales.items);
  table_free(&onnx.sizes);
  emitter_free(&onnx.emitter);
  return status;
}

// ONNX has no way to hold sizes to rules, so the file's description states them.
kiln_status export_onnx(Graph *graph, int opset, Writer *file, Writer *calibration_cache) {
  Writer rules = {0};
  kiln_status status = graph_describe_rules(graph, &rules);
  if (status == KILN_OK) status = write_model(graph, opset, writer_text(&rules), file, calibration_cache);
  writer_free(&rules);
  return status;
}
