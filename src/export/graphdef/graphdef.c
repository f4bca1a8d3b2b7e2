// Writes a graph as a frozen GraphDef: decomposes what TensorFlow lacks, and gives every node to its writer.
#include "export/graphdef/graphdef.h"

#include "export/decompose.h"
#include "export/export.h"
#include "export/integers.h"

enum { PRODUCER = 38 };  // TensorFlow 1.14's version of the format

static FrozenWriter *const writers[OP_COUNT] = {[OP_MAP] = frozen_map,
                                                [OP_CAST] = frozen_cast,
                                                [OP_RESHAPE] = frozen_reshaped,
                                                [OP_BROADCAST] = frozen_broadcast,
                                                [OP_TRANSPOSE] = frozen_transpose,
                                                [OP_SLICE] = frozen_slice,
                                                [OP_PAD] = frozen_pad,
                                                [OP_CONCAT] = frozen_concat,
                                                [OP_GATHER] = frozen_gather,
                                                [OP_REDUCE] = frozen_reduce,
                                                [OP_SCAN] = frozen_scan,
                                                [OP_TOP_K] = frozen_top_k,
                                                [OP_CONV] = frozen_conv,
                                                [OP_MATMUL] = frozen_matmul,
                                                [OP_POOL] = frozen_pool,
                                                [OP_SOFTMAX] = frozen_softmax,
                                                [OP_RESIZE] = frozen_resize};

static bool has_node(SizeTable *sizes, const Node *node, int version) {
  (void)sizes, (void)version;
  switch (node->op) {
    case OP_MAP: return frozen_has_map(node);
    case OP_PAD: return node->as.pad.mode != PAD_EDGE;
    case OP_CONV: return frozen_has_conv(node);
    case OP_POOL: return frozen_has_pool(node);
    default: return writers[node->op] != NULL;
  }
}

static kiln_status write_nodes(Frozen *frozen, Graph *graph) {
  Emitter *emitter = &frozen->emitter;
  if (!(frozen->values = ARENA_NEW(&emitter->arena, Typed, graph->nodes.count))) return error_status();
  for (size_t i = 0; i < graph->inputs.count; i++) {
    Port *port = &graph->inputs.items[i];
    const Shape sizes = free_sizes(port->node->shape);
    Entry *entry = frozen_type(emit_op(emitter, "Placeholder", NULL, 0), "dtype", port_type(port));
    tf_write_shape(&entry->attributes, "shape", sizes.dims, sizes.rank);
    entry->name = emitter_claim_port(emitter, graph, port, emitter_plain_name(emitter, port->name));
    entry->needed = true;
    frozen->values[port->node->index] = (Typed){entry, port_type(port)};
  }
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    emitter->layer = node->layer;
    if (node->input_count) frozen->values[i] = writers[node->op](frozen, node, working_type(node));
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    Port *port = &graph->outputs.items[i];
    Entry *value = frozen_value(frozen, port->node, port_type(port));
    if (emitter_is_input_of_same_name(value, port)) continue;
    Entry *output =
        emit_output(emitter, value, emitter_claim_port(emitter, graph, port, emitter_plain_name(emitter, port->name)));
    if (output != value) frozen_type(output, "T", port_type(port));
  }
  return emitter_finish(emitter);
}

static kiln_status write_entry(Emitter *emitter, Entry *entry, Writer *file) {
  if (!entry->op && entry->input_count) {
    entry->name = arena_printf(&emitter->arena, "%s:1", entry->inputs[0]->name);
    return entry->name ? KILN_OK : error_status();
  }
  if (!entry->op) {
    tf_write_constant(file, entry->name, frozen_type_number(entry->type), entry->shape.dims, entry->shape.rank,
                      entry->data);
    return KILN_OK;
  }
  const char **inputs = ARENA_NEW(&emitter->arena, const char *, entry->input_count + 1);
  if (!inputs) return error_status();
  for (int i = 0; i < entry->input_count; i++) inputs[i] = entry->inputs[i]->name;
  const size_t node = tf_begin_node(file, entry->name, entry->op, inputs, entry->input_count);
  write_bytes(file, entry->attributes.data, entry->attributes.size);
  proto_end(file, node);
  return KILN_OK;
}

static kiln_status write_file(Emitter *emitter, Writer *file) {
  for (size_t i = 0; i < emitter->entries.count; i++)
    if (emitter->entries.items[i]->needed) TRY(write_entry(emitter, emitter->entries.items[i], file));
  const size_t versions = proto_begin(file, TF_GRAPH_VERSIONS);
  proto_write_integer(file, TF_VERSIONS_PRODUCER, PRODUCER);
  proto_end(file, versions);
  return writer_status(file);
}

kiln_status export_graphdef(Graph *graph, Writer *file) {
  TRY(export_decompose_integers(graph));
  TRY(decompose_graph(graph, (OpSet){has_node}));
  Frozen frozen = {.graph = graph};
  kiln_status status = write_nodes(&frozen, graph);
  if (status == KILN_OK) status = write_file(&frozen.emitter, file);
  emitter_free(&frozen.emitter);
  return status;
}
