// Which TensorRT an ONNX file needs. The releases are those in which, by its changelog, TensorRT's ONNX parser gained
// each feature. What the parser of TensorRT 7.1 has is not listed.
#include "export/export.h"
#include "export/nodes.h"

typedef struct Feature {
  int release;  // 85 is TensorRT 8.5
  const char *name;
  bool (*is_used_by)(const Node *node);
} Feature;

static bool computes_in_int64(const Node *node) { return working_type(node) == KILN_INT64; }

static bool ranks_integers(const Node *node) {
  const Reduction reduction = node->as.reduce.reduction;
  const bool is_arg = node->op == OP_REDUCE && (reduction == REDUCE_ARG_MIN || reduction == REDUCE_ARG_MAX);
  return (is_arg || node->op == OP_TOP_K) && !node_is_real(node->inputs[0]);
}

static bool is_mod(const Node *node) { return node_is_map(node, MAP_REMAINDER) || node_is_map(node, MAP_MODULO); }
static bool is_xor(const Node *node) { return node_is_map(node, MAP_NOT_EQUAL) && node->inputs[0]->type == KILN_BOOL; }

static bool selects(const Node *node) { return node->op == OP_COMPACT || node->op == OP_SUPPRESS; }

static bool is_sign_or_round(const Node *node) {
  return (node_is_map(node, MAP_SIGN) || node_is_map(node, MAP_ROUND)) && !map_changes_nothing(node);
}

// Older parsers add only zeros, to an image's rows and columns.
static bool is_general_pad(const Node *node) {
  const PadAttributes *pad = &node->as.pad;
  return node->op == OP_PAD && (pad->mode != PAD_CONSTANT || pad->value != 0 || node->shape.rank != 4 ||
                                pad->before[0] || pad->after[0] || pad->before[3] || pad->after[3]);
}

static bool is_gather_elements(const Node *node) { return node->op == OP_GATHER && node->as.gather.batch_axes; }
static bool is_cumulative_sum(const Node *node) { return node->op == OP_SCAN; }

static bool is_shifted_resize(const Node *node) {
  return node->op == OP_RESIZE && node->as.resize.interpolation == RESIZE_LINEAR &&
         node->as.resize.corners != CORNERS_LEGACY;
}

static const Feature features[] = {
    {90, "64-bit integers", computes_in_int64},
    {86, "TopK, ArgMax or ArgMin of integers", ranks_integers},
    {85, "Mod", is_mod},
    {85, "NonZero or NonMaxSuppression", selects},
    {84, "Xor", is_xor},
    {82, "Sign or Round", is_sign_or_round},
    {82, "Pad with other than zeros around an image", is_general_pad},
    {80, "GatherElements", is_gather_elements},
    {80, "CumSum", is_cumulative_sum},
    {80, "Resize with half-pixel or aligned corners", is_shifted_resize},
};

typedef struct Needs {
  Writer *reasons;
  int newest;
} Needs;

static void need(Needs *needs, int release, const char *what) {
  write_format(needs->reasons, "%s%s (%d.%d)", needs->newest ? ", " : "", what, release / 10, release % 10);
  if (release > needs->newest) needs->newest = release;
}

static bool has_uint8(const PortList *ports) {
  for (size_t i = 0; i < ports->count; i++)
    if (port_type(&ports->items[i]) == KILN_UINT8) return true;
  return false;
}

int export_oldest_tensorrt(const Graph *graph, int opset, Writer *reasons) {
  Needs needs = {reasons};
  if (has_uint8(&graph->inputs) || has_uint8(&graph->outputs)) need(&needs, 85, "uint8 inputs or outputs");
  for (const Feature *feature = features; feature < features + COUNT_OF(features); feature++) {
    bool used = false;
    for (size_t i = 0; i < graph->nodes.count && !used; i++)
      used = graph->nodes.items[i]->input_count && !op_is_control_flow(graph->nodes.items[i]->op) &&
             feature->is_used_by(graph->nodes.items[i]);
    if (used) need(&needs, feature->release, feature->name);
  }
  if (opset >= 13) need(&needs, 80, "opset 13");
  return needs.newest;
}
