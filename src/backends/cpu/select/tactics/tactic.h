// Tactics: the ways in which the CPU computes nodes, and what they share.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_TACTIC_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_TACTIC_H

#include "backends/cpu/runtime/program.h"
#include "base/numbers.h"
#include "lower/fusion.h"

// The state of selecting one schedule's kernels.
typedef struct Planner {
  CpuProgram *program;
  const CpuSettings *settings;
  CpuSchedule *schedule;
  Step **step_of;                   // by node index
  const struct Tactic **tactic_of;  // by the index of a step's first node
  Uses uses;
  const Group *group;  // of the step that is being claimed
} Planner;

// How a tactic reads its constant real inputs: from a float32 copy that kernels may read past, from such a copy only
// when the result has another type, or always where they lie.
typedef enum Constants { AS_PADDED_FLOATS, AS_THE_RESULT, AS_THEY_ARE } Constants;

typedef struct Tactic {
  const char *name;
  bool (*accepts)(const Planner *planner, const Node *node);
  // Names the step's inputs, for all the nodes of its group. When NULL, they are those of its one node.
  kiln_status (*claim)(Planner *planner, Step *step);
  // Packs weights and fixes loops, once the operands have their places. May be NULL.
  kiln_status (*prepare)(Planner *planner, Step *step);
  void (*run)(const Step *step, const Job *job);
  Constants constants;
} Tactic;

extern const Tactic cpu_tactic_integer, cpu_tactic_winograd, cpu_tactic_paired, cpu_tactic_strassen, cpu_tactic_dots,
    cpu_tactic_depthwise, cpu_tactic_direct, cpu_tactic_pool, cpu_tactic_view, cpu_tactic_move, cpu_tactic_gather,
    cpu_tactic_cast, cpu_tactic_map, cpu_tactic_matmul, cpu_tactic_recurrent, cpu_tactic_reduce, cpu_tactic_along_rows,
    cpu_tactic_resize, cpu_tactic_typed_map, cpu_tactic_suppress, cpu_tactic_top_k, cpu_tactic_compact,
    cpu_tactic_attention, cpu_tactic_moments, cpu_tactic_typed_reduce, cpu_tactic_scan, cpu_tactic_scatter,
    cpu_tactic_reference;

// ---- map.c

// The fusion rule for chains of element-wise nodes. Its context, as that of every rule here, is the Planner.
extern const FusionRule cpu_map_rule;
// Whether a kernel can apply the node to the float32 `value` where that lies.
bool map_applies_in_place(const Planner *planner, const Node *node, const Node *value);

// ---- move.c

// True when the result is elements of the inputs, with their meaning kept, and a tactic moves them.
bool node_only_moves(const Node *node);

// ---- tactic.c

// A tensor as [outer, length, inner], where an op runs along the middle axis.
typedef struct Along {
  int64_t outer, length, inner;
} Along;
Along along_axes(const Shape *shape, int first, int end);

kiln_status step_add_input(Step *step, const Node *node);
kiln_status step_add_node_inputs(Step *step);
// How many threads so much work can use.
int32_t planner_parts(const Planner *planner, double cycles);
// The cycles of that much arithmetic while so many bytes of the graph's weights are fetched.
double cycles_with_weights(const CpuSettings *settings, double cycles, double bytes);

// True when the node is float32, and each of its inputs is too or is a real constant.
bool node_is_all_floats(const Node *node);
// The same, but tensors may also be int8 with one scale.
bool node_is_all_reals(const Node *node);
// True for a computed int8 tensor with one scale.
bool node_is_int8_activation(const Node *node);
// Whether the node's elements mean what that input's do, as a step will see them.
bool node_keeps_type(const Node *node, const Node *input);
#endif
