// Recurrent layers. Each time step is a phase, in which threads share the units: a thread multiplies the whole state by
// its own columns of every gate, which stay in its cache, and then updates those units. The result holds the state.
#include <math.h>
#include <string.h>

#include "backends/cpu/select/tactics/panels.h"

typedef struct Recurrent {
  const Kernels *kernels;
  Panels panels;  // a group for each gate
  const float *weights;
  int64_t samples, steps, units;
} Recurrent;

// A matrix with a row for each sample, at the first of this thread's units.
typedef struct Rows {
  float *data;
  ptrdiff_t stride;
} Rows;

// One thread's part of one time step.
typedef struct Turn {
  const Recurrent *plan;
  const RecurrentAttributes *attributes;
  IndexRange panels;     // within each gate
  int32_t first, count;  // units
  bool backwards;
  const float *bias;
  Rows projected, gates, previous, next, cell;
} Turn;

static bool accepts(const Planner *planner, const Node *node) {
  if (node->op != OP_RECURRENT || !node_is_constant(node->inputs[RECURRENT_KERNEL])) return false;
  Node unmasked = *node;
  unmasked.input_count = RECURRENT_MASK;
  const MapKernels *map = planner->settings->kernels->map;
  return node_is_all_floats(&unmasked) && map->apply[node->as.recurrent.activation.function] &&
         map->apply[node->as.recurrent.gate.function];
}

// The step's inputs are the node's, less the kernel.
enum { PROJECTED, BIAS, STATE, MASK };

static kiln_status claim(Planner *planner, Step *step) {
  const Node *node = step->node;
  (void)planner;
  for (int32_t i = 0; i < node->input_count; i++)
    if (i != RECURRENT_KERNEL) TRY(step_add_input(step, node->inputs[i]));
  step->shared_bytes =
      (size_t)(node->shape.dims[0] * shape_last(&node->inputs[RECURRENT_KERNEL]->shape)) * sizeof(float);
  return KILN_OK;
}

// A GRU that resets before its GEMM needs every unit's reset first, so its time steps have two phases.
static int32_t phases_per_step(const Node *node) { return node->as.recurrent.cell == CELL_GRU ? 2 : 1; }

static kiln_status prepare(Planner *planner, Step *step) {
  const Node *node = step->node, *kernel = node->inputs[RECURRENT_KERNEL];
  const int64_t *dims = node->inputs[RECURRENT_PROJECTED]->shape.dims, units = shape_last(&node->shape);
  const Kernels *kernels = planner->settings->kernels;
  Recurrent *plan = step->plan = ARENA_NEW(&planner->program->arena, Recurrent, 1);
  if (!plan) return error_status();
  step->phases = (int32_t)dims[1] * phases_per_step(node);
  step->parts = planner_parts(planner, (double)node_elements(kernel) / kernels->lanes * (double)(dims[0] + 2) / 2);
  *plan = (Recurrent){kernels, panels_for(kernels, cell_gates(node->as.recurrent.cell), (int32_t)units, step->parts),
                      NULL,    dims[0],
                      dims[1], units};
  Packed *packed = &planner->program->packed[node->index];
  TRY(panels_pack(planner->program, kernel, &plan->panels, packed));
  plan->weights = packed->weights;
  return KILN_OK;
}

static Rows gate_of(const Turn *turn, Rows rows, int gate) {
  return (Rows){rows.data + gate * turn->plan->units, rows.stride};
}

// gates = state R + r, and + p if `with_input`, for the gates from `first` to `end`.
static void multiply(const Turn *turn, Rows state, int first, int end, bool with_input) {
  static const ptrdiff_t whole = 0;
  const Recurrent *plan = turn->plan;
  const int32_t per_gate = (int32_t)(turn->panels.end - turn->panels.first), count = (end - first) * per_gate;
  Gemm gemm = {state.data - turn->first, state.stride * (ptrdiff_t)sizeof(float), INT32_MAX, 0, &whole, 1,
               (int32_t)plan->units,     .pixels = (int32_t)plan->samples};
  for (int32_t i = 0; i < count; i++) {
    // Every other step goes backwards, and so starts with the weights that are still in the cache.
    const int32_t index = turn->backwards ? count - 1 - i : i;
    const Panel panel = panel_at(&plan->panels, (int64_t)(first + index / per_gate) * plan->panels.per_group +
                                                    turn->panels.first + index % per_gate);
    const int32_t column = panel.first - turn->first;
    gemm.weights = plan->weights + panel.first * plan->units;
    gemm.columns = panel.columns;
    gemm.epilogue = (Epilogue){turn->bias + panel.first,
                               with_input ? turn->projected.data + column : NULL,
                               turn->gates.data + column,
                               turn->projected.stride,
                               turn->gates.stride,
                               -INFINITY,
                               INFINITY};
    plan->kernels->gemm->multiply(&gemm);
  }
}

static void apply(const Turn *turn, Map map, Rows x, Rows y, Rows out) {
  turn->plan->kernels->map->apply[map.function](&(MapBlock){{x.data, x.stride},
                                                            {y.data, y.stride},
                                                            out.data,
                                                            out.stride,
                                                            (int32_t)turn->plan->samples,
                                                            turn->count,
                                                            map.a,
                                                            map.b});
}

static void activate(const Turn *turn, Map map, Rows x) { apply(turn, map, x, x, x); }
static void combine(const Turn *turn, MapFunction function, Rows x, Rows y, Rows out) {
  apply(turn, (Map){function}, x, y, out);
}

static void step_simple(const Turn *turn) {
  multiply(turn, turn->previous, 0, 1, true);
  apply(turn, turn->attributes->activation, turn->gates, turn->gates, turn->next);
}

// Leaves the new cell state in the second gate.
static void step_lstm(const Turn *turn) {
  const Rows input = turn->gates, forget = gate_of(turn, input, 1), candidate = gate_of(turn, input, 2);
  const Rows output = gate_of(turn, input, 3);
  multiply(turn, turn->previous, 0, 4, true);
  activate(turn, turn->attributes->gate, input);
  activate(turn, turn->attributes->gate, forget);
  activate(turn, turn->attributes->activation, candidate);
  activate(turn, turn->attributes->gate, output);
  combine(turn, MAP_MULTIPLY, input, candidate, input);
  combine(turn, MAP_MULTIPLY, forget, turn->cell, forget);
  combine(turn, MAP_ADD, forget, input, forget);
  apply(turn, turn->attributes->activation, forget, forget, candidate);
  combine(turn, MAP_MULTIPLY, output, candidate, turn->next);
}

static void open_gru_gates(const Turn *turn) {
  multiply(turn, turn->previous, 0, 2, true);
  activate(turn, turn->attributes->gate, turn->gates);
  activate(turn, turn->attributes->gate, gate_of(turn, turn->gates, 1));
}

// h = candidate + z (h - candidate)
static void update_gru(const Turn *turn) {
  const Rows candidate = gate_of(turn, turn->gates, 2);
  activate(turn, turn->attributes->activation, candidate);
  combine(turn, MAP_SUBTRACT, turn->previous, candidate, turn->next);
  combine(turn, MAP_MULTIPLY, turn->next, turn->gates, turn->next);
  combine(turn, MAP_ADD, turn->next, candidate, turn->next);
}

static void step_gru_reset_after(const Turn *turn) {
  const Rows candidate = gate_of(turn, turn->gates, 2);
  open_gru_gates(turn);
  multiply(turn, turn->previous, 2, 3, false);
  combine(turn, MAP_MULTIPLY, candidate, gate_of(turn, turn->gates, 1), candidate);
  combine(turn, MAP_ADD, candidate, gate_of(turn, turn->projected, 2), candidate);
  update_gru(turn);
}

static void reset_gru(const Turn *turn) {
  const Rows reset = gate_of(turn, turn->gates, 1);
  open_gru_gates(turn);
  combine(turn, MAP_MULTIPLY, reset, turn->previous, reset);
}

static void step_gru(const Turn *turn) {
  multiply(turn, gate_of(turn, turn->gates, 1), 2, 3, true);
  update_gru(turn);
}

static void (*const cell_steps[])(const Turn *turn) = {[CELL_SIMPLE] = step_simple,
                                                       [CELL_LSTM] = step_lstm,
                                                       [CELL_GRU] = step_gru,
                                                       [CELL_GRU_RESET_AFTER] = step_gru_reset_after};

static void copy_sample(const Turn *turn, Rows to, Rows from, int64_t sample) {
  memmove(to.data + sample * to.stride, from.data + sample * from.stride, (size_t)turn->count * sizeof(float));
}

static Rows rows_of(const Turn *turn, const Operand *operand, const Job *job, int64_t index) {
  const int64_t *dims = operand->node->shape.dims;
  return (Rows){(float *)operand_data(operand, job) + index * dims[2] + turn->first, dims[1] * dims[2]};
}

static void run(const Step *step, const Job *job) {
  const Recurrent *plan = step->plan;
  const RecurrentAttributes *attributes = &step->node->as.recurrent;
  const Operand *inputs = step->inputs.items;
  const int64_t done = job->phase / phases_per_step(step->node);
  const int64_t time = attributes->reverse ? plan->steps - 1 - done : done;
  Turn turn = {plan, attributes, job_range(job, plan->panels.per_group), .backwards = done % 2,
               .bias = operand_data(&inputs[BIAS], job)};
  if (turn.panels.first == turn.panels.end) return;
  const Panel last = panel_at(&plan->panels, turn.panels.end - 1);
  turn.first = panel_at(&plan->panels, turn.panels.first).first;
  turn.count = last.first + last.columns - turn.first;
  turn.projected = rows_of(&turn, &inputs[PROJECTED], job, time);
  turn.gates = (Rows){(float *)(job->memory + step->shared_offset) + turn.first, plan->panels.groups * plan->units};
  turn.previous = done == 0 ? rows_of(&turn, &inputs[STATE], job, 0)
                            : rows_of(&turn, &step->output, job, attributes->reverse ? time + 1 : time - 1);
  turn.next = rows_of(&turn, &step->output, job, time);
  if (attributes->cell == CELL_LSTM)
    turn.cell = done == 0 ? rows_of(&turn, &inputs[STATE], job, 1) : rows_of(&turn, &step->output, job, plan->steps);
  if (attributes->cell == CELL_GRU && job->phase % 2 == 0) {
    reset_gru(&turn);
    return;
  }
  cell_steps[attributes->cell](&turn);

  const uint8_t *mask = step->inputs.count > MASK ? operand_data(&inputs[MASK], job) : NULL;
  for (int64_t sample = 0; sample < plan->samples; sample++) {
    const bool masked = mask && !mask[sample * plan->steps + time];
    if (masked) copy_sample(&turn, turn.next, turn.previous, sample);
    if (attributes->cell != CELL_LSTM) continue;
    copy_sample(&turn, rows_of(&turn, &step->output, job, plan->steps),
                masked ? turn.cell : gate_of(&turn, turn.gates, 1), sample);
  }
}

const Tactic cpu_tactic_recurrent = {"recurrent", accepts, claim, prepare, run};
