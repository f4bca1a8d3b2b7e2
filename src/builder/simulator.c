// Compiles each node as an FP32 graph of its own, and rounds between them.
#include "builder/simulator.h"

#include <math.h>
#include <string.h>

#include "backends/reference/interpreter.h"
#include "base/types.h"
#include "builder/comparison.h"
#include "builder/fp16_accumulation.h"
#include "engine/engine.h"
#include "graph/attention.h"
#include "graph/bind.h"
#include "graph/bodies.h"
#include "graph/convolution.h"
#include "lower/memory_planner.h"
#include "passes/fp16_weights.h"
#include "plan/ports.h"

// A compiled node takes 16 KiB at the least, so in a very long graph the later ones are compiled anew each time.
enum { ALIGNMENT = 64, MOST_KEPT_NODES = 1 << 16 };

typedef struct SimulatedNode {
  void *data;
  Graph *graph;
  Program *program;
  Executor *executor;
  const float *weights;  // a constant kernel, widened, in `graph`
  Binding *bindings;     // for the operands that are not constants
  float *rounded[2];     // room for an FP16 GEMM's float32 operands
  const float *logits;   // a copy of its values, if they are an output's logits and the interpreter frees them
} SimulatedNode;

static kiln_type fp32_type(const Node *node) { return node_is_narrow_real(node) ? KILN_FLOAT32 : node->type; }
static size_t fp32_bytes(const Node *node) { return (size_t)node_elements(node) * type_size(fp32_type(node)); }

// In blocks of a fixed length, which compilers turn into vector code.
static void round_all_to_fp16(float *values, size_t count) {
  enum { BLOCK = 8 };
  size_t i = 0;
  for (; i + BLOCK <= count; i += BLOCK)
    for (size_t j = 0; j < BLOCK; j++) values[i + j] = round_to_fp16(values[i + j]);
  for (; i < count; i++) values[i] = round_to_fp16(values[i]);
}

static void fake_quantise(float *values, size_t count, const Quantization *quantization) {
  const float scale = quantization->scales[0], magic = 0x1.8p23f;  // adding it rounds to the nearest even
  const float low = (float)(INT8_MIN - quantization->zero_point), high = (float)(INT8_MAX - quantization->zero_point);
  for (size_t i = 0; i < count; i++) {
    float quantised = values[i] / scale;
    quantised = quantised > low ? quantised : low;
    quantised = quantised < high ? quantised : high;
    values[i] = (quantised + magic - magic) * scale;
  }
}

// Tensor cores take both operands of a GEMM in FP16, so one that is stored in FP32 is rounded on its way in.
static bool rounds_operand(const Node *node, int operand) {
  return node_is_product(node) && operand < 2 && node->inputs[1 - operand]->type == KILN_FLOAT16 &&
         node->inputs[operand]->type == KILN_FLOAT32 && node->inputs[operand]->op != OP_CONSTANT;
}

static Node *add_operand(Graph *graph, const Node *operand) {
  if (operand->op != OP_CONSTANT) return graph_add_input(graph, "operand", fp32_type(operand), &operand->shape);
  if (operand->type == fp32_type(operand))
    return graph_add(graph, &(Node){OP_CONSTANT, operand->type, operand->shape, .data = operand->data});
  void *data;
  Node *widened = graph_add_constant(graph, KILN_FLOAT32, &operand->shape, &data);
  if (widened) constant_to_floats(operand, data);
  return widened;
}

static kiln_status isolate(const Node *node, SimulatedNode *step) {
  Graph *graph = step->graph = graph_create();
  Node **operands = graph ? ARENA_NEW(&graph->arena, Node *, node->input_count) : NULL;
  if (!operands) return error_status();
  for (int i = 0; i < node->input_count; i++) operands[i] = add_operand(graph, node->inputs[i]);
  const Node alone = {node->op, fp32_type(node),   node->shape,         node->as,
                      operands, node->input_count, .layer = node->layer};
  TRY(graph_add_output(graph, "result", graph_add(graph, &alone)));
  step->weights = node_is_product(node) ? operands[1]->data : NULL;
  return graph_tidy(graph);
}

static kiln_status bind_operands(Simulator *simulator, const Node *node, Arena *arena) {
  SimulatedNode *step = &simulator->nodes[node->index];
  step->bindings = ARENA_NEW(arena, Binding, node->input_count);
  if (!step->bindings) return error_status();
  for (int i = 0, bound = 0; i < node->input_count; i++) {
    if (node->inputs[i]->op == OP_CONSTANT) continue;
    void *data = simulator->nodes[node->inputs[i]->index].data;
    if (simulator->rounds && rounds_operand(node, i)) {
      data = step->rounded[i] = arena_array(arena, 1, fp32_bytes(node->inputs[i]));
      if (!data) return error_status();
    }
    step->bindings[bound++] = (Binding){data, KILN_HOST};
  }
  return KILN_OK;
}

static kiln_status compile_step(const Backend *backend, SimulatedNode *step) {
  const CompileRequest request = {step->graph, (const int32_t[]){1}, 1, .threads = 1, .tune = KILN_TUNE_NONE};
  Program *program;
  Executor *executor;
  TRY(backend->compile(&request, &program));
  step->program = program;
  TRY(backend->open(program, &executor));
  step->executor = executor;
  return KILN_OK;
}

static void release_step(const Backend *backend, SimulatedNode *step) {
  if (step->executor) backend->close(step->executor);
  if (step->program) backend->release(step->program);
  graph_free(step->graph);
  step->executor = NULL;
  step->program = NULL;
  step->graph = NULL;
}

static kiln_status place_nodes(Simulator *simulator) {
  const Graph *graph = simulator->graph;
  const size_t count = graph->nodes.count;
  Lifetime *lifetimes = ARENA_NEW(&simulator->arena, Lifetime, count);
  if (!lifetimes) return error_status();
  for (size_t i = 0; i < count; i++) {
    const Node *node = graph->nodes.items[i];
    lifetimes[i] = (Lifetime){node->input_count ? fp32_bytes(node) : 0, node->index, node->index};
    for (int j = 0; j < node->input_count; j++) lifetimes[node->inputs[j]->index].last_step = node->index;
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const Node *output = graph->outputs.items[i].node, *logits = output_logits(output);
    lifetimes[output->index].last_step = (int32_t)count;
    if (logits) lifetimes[logits->index].last_step = (int32_t)count;
  }
  size_t total;
  TRY(plan_memory(lifetimes, count, ALIGNMENT, &total));
  uint8_t *memory = arena_array(&simulator->arena, 1, total + ALIGNMENT);
  if (!memory) return error_status();
  memory += -(uintptr_t)memory % ALIGNMENT;
  for (size_t i = 0; i < count; i++) {
    const Node *node = graph->nodes.items[i];
    simulator->nodes[i].data = node->op == OP_INPUT      ? simulator->inputs[i].data
                               : node->op == OP_CONSTANT ? (void *)node->data
                                                         : memory + lifetimes[i].offset;
  }
  return KILN_OK;
}

static kiln_status prepare(Simulator *simulator) {
  const Graph *graph = simulator->graph = graph_bind_symbols(simulator->source, &simulator->sizes, 1);
  FoundDevice device;
  if (!graph) return error_status();
  simulator->rounds = simulator->simulation == SIMULATE_ROUNDING;
  TRY(kiln_internal_find_device(simulator->simulation == SIMULATE_FP32_ON_THE_REFERENCE ? "reference" : "cpu", NULL,
                                &device));
  simulator->backend = device.backend;
  simulator->inputs = ports_allocate(&graph->inputs, 1, &simulator->arena);
  simulator->outputs = ports_allocate(&graph->outputs, 1, &simulator->arena);
  simulator->nodes = ARENA_NEW(&simulator->arena, SimulatedNode, graph->nodes.count);
  if (!simulator->inputs || !simulator->outputs || !simulator->nodes) return error_status();
  simulator->interprets = graph_has_cuts(simulator->source);
  if (simulator->interprets) return KILN_OK;
  TRY(place_nodes(simulator));
  for (size_t i = 0; i < graph->nodes.count; i++)
    TRY(bind_operands(simulator, graph->nodes.items[i], &simulator->arena));
  return KILN_OK;
}

kiln_status simulator_open(const Graph *graph, Simulation simulation, Simulator *simulator) {
  *simulator = (Simulator){.source = graph, .simulation = simulation};
  return graph_has_free_sizes(graph) ? KILN_OK : prepare(simulator);
}

kiln_status simulator_bind(Simulator *simulator, const SymbolValues *sizes) {
  const Graph *source = simulator->source;
  if (simulator->graph && (!graph_has_free_sizes(source) || memcmp(&simulator->sizes, sizes, sizeof *sizes) == 0))
    return KILN_OK;
  Simulator old = *simulator;
  *simulator = (Simulator){.source = source,
                           .simulation = old.simulation,
                           .sizes = *sizes,
                           .random = old.random,
                           .has_real_data = old.has_real_data};
  const kiln_status status = prepare(simulator);
  for (size_t i = (size_t)ports_fed(source); status == KILN_OK && old.graph && i < source->inputs.count; i++)
    memcpy(simulator->inputs[i].data, old.inputs[i].data, old.inputs[i].bytes);
  simulator_close(&old);
  return status;
}

void simulator_close(Simulator *simulator) {
  for (size_t i = 0; simulator->nodes && i < simulator->graph->nodes.count; i++)
    release_step(simulator->backend, &simulator->nodes[i]);
  graph_free(simulator->graph);
  arena_free(&simulator->arena);
  arena_free(&simulator->run_arena);
  *simulator = (Simulator){0};
}

// Runs the node's own small graph, and then adds what FP16 accumulators would lose.
static kiln_status evaluate(Simulator *simulator, const Node *node) {
  SimulatedNode *step = &simulator->nodes[node->index];
  Convolution c;
  const bool is_fp16 = simulator->rounds && convolution_of(node, &c) && c.kernel->type == KILN_FLOAT16 &&
                       c.input->op != OP_CONSTANT && (!c.bias || c.bias->type == KILN_FLOAT32) && node_flops(node) > 0;
  if (!step->graph) TRY(isolate(node, step));
  if (is_fp16 && convolution_is_depthwise(&c)) {
    depthwise_with_fp16_accumulators(&c, step->bindings[0].data, step->weights, step->data);
    return KILN_OK;
  }
  if (!step->executor) TRY(compile_step(simulator->backend, step));
  TRY(simulator->backend->run(step->executor, &(RunRequest){1, step->bindings, &(Binding){step->data, KILN_HOST}}));
  if (simulator->rounds && node->op == OP_ATTENTION && attention_rounds_weights(node))
    add_fp16_attention_noise((size_t)node_elements(node), &simulator->random, step->data);
  if (!is_fp16 || c.groups > 1 || simulator->graph->needs_fp32_accumulators) return KILN_OK;
  return add_fp16_gemm_noise(&c, step->bindings[0].data, step->weights, &simulator->random, step->data);
}

static kiln_status compute(Simulator *simulator, const Node *node) {
  SimulatedNode *step = &simulator->nodes[node->index];
  for (int i = 0; i < 2; i++) {
    if (!step->rounded[i]) continue;
    memcpy(step->rounded[i], simulator->nodes[node->inputs[i]->index].data, fp32_bytes(node->inputs[i]));
    round_all_to_fp16(step->rounded[i], (size_t)node_elements(node->inputs[i]));
  }
  TRY(evaluate(simulator, node));
  if (!simulator->has_run || node->index >= MOST_KEPT_NODES) release_step(simulator->backend, step);
  if (!simulator->rounds) return KILN_OK;
  if (node->type == KILN_FLOAT16) round_all_to_fp16(step->data, (size_t)node_elements(node));
  if (node_is_quantized(node)) fake_quantise(step->data, (size_t)node_elements(node), &node->quantization);
  return KILN_OK;
}

// ---- Graphs with counts, whose nodes are compiled anew for each run

static kiln_status compute_bound(void *user, const Node *node, const void *const *inputs, void *result) {
  Simulator *simulator = user;
  SimulatedNode *step = &simulator->nodes[node->index];
  for (int i = 0; i < node->input_count; i++) simulator->nodes[node->inputs[i]->index].data = (void *)inputs[i];
  step->data = result;
  Arena arena = {0};
  kiln_status status = bind_operands(simulator, node, &arena);
  if (status == KILN_OK) status = compute(simulator, node);
  release_step(simulator->backend, step);
  arena_free(&arena);
  return status;
}

typedef struct Watcher {
  Simulator *simulator;
  const Observer *observer;
} Watcher;

static kiln_status see_bound(void *user, const Node *node, const void *data) {
  const Watcher *watcher = user;
  Simulator *simulator = watcher->simulator;
  const Node *estimate = simulator->graph->nodes.items[node->index];
  for (size_t i = 0; i < simulator->graph->outputs.count; i++)
    if (output_logits(simulator->graph->outputs.items[i].node) == estimate &&
        !(simulator->nodes[node->index].logits = arena_copy(&simulator->run_arena, data, fp32_bytes(node))))
      return error_status();
  const Observer *observer = watcher->observer;
  return observer && node_is_narrow_real(node) ? observer->see(observer->user, node, data) : KILN_OK;
}

static kiln_status interpret(Simulator *simulator, const Observer *observer) {
  const Observer watching = {see_bound, &(Watcher){simulator, observer}};
  const Interpreter interpreter = {simulator->source, &simulator->sizes, compute_bound,
                                   simulator,         &watching,         simulator->has_real_data};
  arena_free(&simulator->run_arena);
  return interpreter_run(&interpreter, simulator->inputs, simulator->outputs, &simulator->run_arena);
}

// ---- Runs

static kiln_status run_nodes(Simulator *simulator, const Observer *observer) {
  const Graph *graph = simulator->graph;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->input_count) TRY(compute(simulator, node));
    if (observer && node->op != OP_CONSTANT && node_is_narrow_real(node))
      TRY(observer->see(observer->user, node, simulator->nodes[i].data));
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (simulator->outputs[i].bytes)
      memcpy(simulator->outputs[i].data, simulator->nodes[graph->outputs.items[i].node->index].data,
             simulator->outputs[i].bytes);
  return KILN_OK;
}

kiln_status simulator_run(Simulator *simulator, const Observer *observer) {
  const Graph *graph = simulator->graph;
  TRY((simulator->interprets ? interpret : run_nodes)(simulator, observer));
  const kiln_buffer *states = simulator->inputs + ports_fed(graph), *next = simulator->outputs + ports_received(graph);
  for (int i = 0; i < graph->state_count; i++) memcpy(states[i].data, next[i].data, states[i].bytes);
  simulator->has_run = true;
  return KILN_OK;
}

kiln_status simulator_run_self_test(Simulator *simulator, const SelfTest *test) {
  TRY(simulator_bind(simulator, &test->sizes));
  simulator_reset(simulator);
  simulator->has_real_data = false;
  self_test_fill(test, simulator->graph, 0, simulator->inputs);
  return simulator_run(simulator, NULL);
}

const float *simulator_logits(const Simulator *simulator, size_t output) {
  const SimulatedNode *step = &simulator->nodes[output_logits(simulator->graph->outputs.items[output].node)->index];
  return simulator->interprets ? step->logits : step->data;
}

void simulator_reset(Simulator *simulator) {
  if (!simulator->graph) return;
  const kiln_buffer *states = simulator->inputs + ports_fed(simulator->graph);
  for (int i = 0; i < simulator->graph->state_count; i++) memset(states[i].data, 0, states[i].bytes);
}
