// A mutation is a new random graph, a change to a graph that keeps it consistent, or a change to a section's bytes.
#include "fuzz/support/plan_mutator.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cpu/runtime/host.h"
#include "backends/cpu/select/tactics/variants.h"
#include "backends/cpu/select/tuning.h"
#include "backends/cuda/executable/executable.h"
#include "backends/cuda/executable/weights.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/types.h"
#include "support/op_graph.h"
#include "support/plans.h"
#include "support/random_graph.h"

// libFuzzer's own, which is absent when findings are replayed.
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);  // NOLINT

enum { LARGEST_CONSTANT = 4096 };

static void put_u64(uint8_t *place, uint64_t value) { memcpy(place, &value, sizeof value); }
static size_t padded(size_t size) { return (size + 63) / 64 * 64; }

void mend_plan(uint8_t *data, size_t size) {
  enum { COUNT_AT = 12, SIZE_AT = 16, ENTRY_BYTES = 20 };
  if (size < PLAN_HEADER_BYTES) return;
  put_u64(data + SIZE_AT, size);
  const size_t head = PLAN_HEADER_BYTES + (size_t)read_u32(&(Reader){{data + COUNT_AT, 4}}) * ENTRY_BYTES;
  size_t start = padded(head + sizeof(uint64_t));
  if (start > size) return;
  for (uint8_t *entry = data + PLAN_HEADER_BYTES; entry < data + head && start <= size; entry += ENTRY_BYTES) {
    const uint64_t bytes = read_u64(&(Reader){{entry + 4, 8}});
    if (bytes > size - start) break;
    put_u64(entry + 12, hash_bytes(data + start, bytes, 0));
    start += padded(bytes);
  }
  put_u64(data + head, hash_bytes(data, head, 0));
}

static int32_t below(Random *random, size_t count) { return (int32_t)(random_bits(random) % count); }

static int32_t awkward_number(Random *random) {
  static const int32_t extremes[] = {-1, INT32_MIN, INT32_MAX, INT32_MAX / 2 + 1, 1 << 16, 46341, 255, 64, 33};
  return below(random, 4) ? below(random, 1 + (size_t)below(random, 18)) : extremes[below(random, COUNT_OF(extremes))];
}

static void change_attribute(Random *random, const Field *fields, void *record) {
  size_t count = 0;
  while (fields[count].name) count++;
  if (!count) return;
  const Field *field = &fields[below(random, count)];
  int32_t word = awkward_number(random);
  if (field->kind == FIELD_REAL && below(random, 2)) memcpy(&word, &(float){(float)word / 2}, sizeof word);
  if (field->kind == FIELD_CHOICE) {
    for (count = 0; field->choice((int)count);) count++;
    word = below(random, count);
  }
  const int32_t index = below(random, (size_t)(field->count < 4 ? field->count : 4));
  memcpy((char *)record + field->offset + (size_t)index * sizeof word, &word, sizeof word);
  // A wide window or step fits only with padding to match.
  if (field->count == 2 && below(random, 2)) {
    Window *window = record;
    window->before[index] = window->after[index] = word / (1 + below(random, 3));
  }
}

static void change_node(Random *random, const Graph *graph, Node *node) {
  static const kiln_type types[] = {KILN_FLOAT32, KILN_FLOAT16, KILN_INT8,   KILN_INT32, KILN_UINT8, KILN_BOOL,
                                    KILN_FLOAT64, KILN_INT16,   KILN_UINT32, KILN_INT64, KILN_UINT64};
  static const float scales[] = {0.05f, 1, 1e-40f, 3e38f};
  const int32_t axis = below(random, (size_t)node->shape.rank + !node->shape.rank);
  switch (below(random, 8)) {
    case 0:
      node->type = types[below(random, COUNT_OF(types))];
      node->quantization = (Quantization){&scales[below(random, COUNT_OF(scales))], 1, below(random, 256) - 128};
      break;
    case 1: node->shape.dims[axis] = node->shape.rank ? awkward_number(random) : 0; break;
    case 2: node->shape.batched ^= node->shape.rank ? 1u << axis : 0; break;
    case 3:
      if (node->input_count && graph->nodes.count)
        node->inputs[below(random, (size_t)node->input_count)] = graph->nodes.items[below(random, graph->nodes.count)];
      break;
    case 4:
      if (!node->input_count) break;
      node->op = (Op)(OP_MAP + below(random, OP_COUNT - OP_MAP));
      node->input_count = 1 + below(random, (size_t)node->input_count);
      if (below(random, 2)) node->as = (Attributes){0};
      break;
    default: change_attribute(random, op_info(node->op)->fields, &node->as);
  }
}

// Adds a node like `node`, or else gives its first input.
static Node *add_changed(Graph *graph, Node node) {
  if (node.op == OP_CONSTANT) {
    if (shape_check(&node.shape) != KILN_OK || node_elements(&node) > LARGEST_CONSTANT) return NULL;
    void *data = arena_array(&graph->arena, node_bytes(&node), 1);
    for (size_t i = 0; data && i < (size_t)node_elements(&node); i++)
      elements_from_doubles(node.type, &(double){(double)(i * 7 % 5) - 1}, 1, (char *)data + i * type_size(node.type));
    node.data = data;
    node.block = NULL;
  }
  node.layer = node.result_of = NULL;
  Node *added = graph_add(graph, &node);
  return added || !node.input_count ? added : node.inputs[0];
}

// Every size that equals one size becomes another, or a few nodes change; what follows is inferred again.
static Graph *changed_graph(Random *random, const Graph *old) {
  Graph *graph = graph_create();
  Node **added = graph ? ARENA_NEW(&graph->arena, Node *, old->nodes.count) : NULL;
  const Shape *some = &old->nodes.items[below(random, old->nodes.count)]->shape;
  const int64_t from = some->rank && !below(random, 3) ? some->dims[below(random, (size_t)some->rank)] : -1;
  const int64_t to = awkward_number(random);
  bool whole = added;
  for (size_t i = 0; whole && i < old->nodes.count; i++) {
    Node node = *old->nodes.items[i];
    node.inputs = ARENA_NEW(&graph->arena, Node *, node.input_count);
    for (int j = 0; j < node.input_count; j++) node.inputs[j] = added[old->nodes.items[i]->inputs[j]->index];
    for (int axis = 0; axis < node.shape.rank; axis++)
      if (node.shape.dims[axis] == from) node.shape.dims[axis] = to;
    while (below(random, old->nodes.count + 2) < (from < 0 ? 2 : 0)) change_node(random, graph, &node);
    added[i] = node.op == OP_INPUT ? graph_add_input(graph, "x", node.type, &node.shape) : add_changed(graph, node);
    whole = added[i];
  }
  for (size_t i = 0; whole && i < old->outputs.count; i++)
    whole = graph_add_output(graph, "y", added[old->outputs.items[i].node->index]) == KILN_OK;
  if (whole && !below(random, 8))
    whole = graph_add_output(graph, "z", added[below(random, old->nodes.count)]) == KILN_OK;
  if (whole && graph_tidy(graph) == KILN_OK) {
    graph->state_count = graph->inputs.count && !below(random, 16) ? 1 : old->state_count;
    return graph;
  }
  graph_free(graph);
  return NULL;
}

static Graph *new_graph(Random *random) {
  const uint64_t seed = random_bits(random) >> 40;
  switch (below(random, 4)) {
    case 0: return op_graph(seed, 64);
    case 1:
      return single_layer_graph(seed, (LayerForm)below(random, 3), below(random, 2) ? KILN_INT8 : KILN_FLOAT32, 16);
    case 2: return random_graph((GraphFamily)below(random, FAMILY_COUNT), seed);
    default: return random_int8_graph((GraphFamily)below(random, FAMILY_COUNT), seed);
  }
}

// Any variant for any node, whether it fits or not.
static void write_cpu_choices(Random *random, const Graph *graph, Writer *saved) {
  uint8_t *variants = HEAP_NEW(uint8_t, graph->nodes.count);
  CpuProgram program = {.graph = graph,
                        .settings = {.separate_adders = host_has_separate_adders(), .variants = variants}};
  for (size_t i = 0; variants && i < graph->nodes.count; i++) variants[i] = (uint8_t)below(random, VARIANT_COUNT);
  if (variants && host_choose_kernels(&program.settings.kernels) == KILN_OK) cpu_save_choices(&program, saved);
  free(variants);
}

// The least that passes the checks, with a recipe for each constant.
static void write_executable(const Graph *graph, Writer *saved) {
  enum { MOST_PORTS = 16, REGION_BYTES = 1 << 20 };
  Location ports[MOST_PORTS] = {0};
  Parameter parameters[CONVERT_PARAMETERS] = {0};
  Writer recipe = {0};
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (node_is_constant(graph->nodes.items[i]))
      recipe_add_matrix(&recipe, &(MatrixPacking){(int32_t)i, 1, {0, 1, (int64_t[]){2}}, {0, 1, (int64_t[]){1}}});
  Launch launch = {.parameters = parameters, .parameter_count = TRANSFER_PARAMETERS};
  const Launch convert = {.parameters = parameters, .parameter_count = CONVERT_PARAMETERS};
  Variant variant = {1,
                     &launch,
                     1,
                     true,
                     ports,
                     ports,
                     (int32_t)min64((int64_t)graph->inputs.count, MOST_PORTS),
                     (int32_t)min64((int64_t)graph->outputs.count, MOST_PORTS),
                     {REGION_BYTES}};
  WeightBuffer weights = {0, 64, writer_span(&recipe)};
  (void)executable_write(&(Executable){.modules = &(Module){0}, 1, &weights, 1, 64, &variant, 1, launch, convert},
                         saved);
  writer_free(&recipe);
}

static void write_plan_of(Random *random, Graph *graph, Writer *bytes) {
  Plan plan;
  Writer cpu = {0}, cuda = {0};
  if (plan_around(graph, &plan) == KILN_OK) {
    if (graph_has_free_batch(graph)) plan.batches[0] = 1 + 4 * below(random, 2);
    plan.preprocess.sampling = (Sampling)below(random, SAMPLING_TF_BILINEAR + 1);
    plan.preprocess.fit = (Fit)below(random, FIT_LETTERBOX + 1);
    if (below(random, 2)) write_cpu_choices(random, graph, &cpu);
    write_executable(graph, &cuda);
    if (LIST_PUSH(&plan.kernels, (SavedKernels){"cpu", writer_span(&cpu)}) == KILN_OK &&
        LIST_PUSH(&plan.kernels, (SavedKernels){"cuda", writer_span(&cuda)}) == KILN_OK)
      plan_to_bytes(&plan, bytes);
  }
  plan_free(&plan);
  writer_free(&cpu);
  writer_free(&cuda);
}

static void change_section(Random *random, Span content, Writer *bytes) {
  Sections sections = {0};
  if (sections_read(content, &sections) == KILN_OK && sections.count) {
    Section *section = &sections.items[below(random, sections.count)];
    for (int tries = 0; tries < 8 && strcmp(section->tag, "DATA") == 0; tries++)
      section = &sections.items[below(random, sections.count)];
    Writer changed = {0};
    write_bytes(&changed, section->bytes.data, section->bytes.size);
    write_space(&changed, 64);
    section->bytes = (Span){changed.data, LLVMFuzzerMutate(changed.data, section->bytes.size, changed.size)};
    sections_to_bytes(&sections, bytes);
    writer_free(&changed);
  }
  free(sections.items);
}

size_t mutate_plan(uint8_t *data, size_t size, size_t capacity, uint64_t seed) {
  Random random = {seed};
  Writer bytes = {0};
  Plan old = {0};
  mend_plan(data, size);
  const int32_t kind = below(&random, 16);
  if (kind < 2)
    write_plan_of(&random, new_graph(&random), &bytes);
  else if (kind < 10 && plan_open_memory((Span){data, size}, &old) == KILN_OK)
    write_plan_of(&random, changed_graph(&random, old.graph), &bytes);
  else if (kind < 15)
    change_section(&random, (Span){data, size}, &bytes);
  if (bytes.size && bytes.size <= capacity)
    memcpy(data, bytes.data, size = bytes.size);
  else
    size = LLVMFuzzerMutate(data, size, capacity);
  plan_free(&old);
  writer_free(&bytes);
  return size;
}
