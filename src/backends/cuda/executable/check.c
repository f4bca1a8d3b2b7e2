// Decides whether an executable may be loaded. Its code is trusted, but nothing in it may lead the host astray.
#include "backends/cuda/executable/executable.h"

#include "graph/unknowns.h"

enum { MOST_REGION_BITS = 46 };  // more than any GPU has, and few enough that no sum of sizes overflows

typedef struct Checker {
  const Executable *executable;
  const Graph *graph;
  const Variant *variant;
  bool is_bound;
} Checker;

static bool is_index(int32_t index, size_t count) { return index >= 0 && (size_t)index < count; }
static bool lies_within(uint64_t offset, uint64_t bytes, uint64_t size) {
  return offset <= size && bytes <= size - offset && !(size >> MOST_REGION_BITS);
}

// The size must be a number, or one of the first `count` expressions.
static bool is_size_among(Size size, int32_t count) {
  return !size_is_free(size) || (size_looks_like_handle(size) && size_index(size) < (size_t)count);
}

static bool size_is_sound(const Checker *checker, Size size) {
  return is_size_among(size, checker->variant ? checker->variant->expression_count : 0);
}

// Where a buffer lies is checked once it is bound.
static bool location_is_sound(const Checker *checker, Location location, uint64_t bytes) {
  if (location.buffer)
    return is_index(location.buffer - 1, (size_t)checker->variant->buffer_count) &&
           size_is_sound(checker, (Size)location.offset);
  if (location.region == REGION_ABSOLUTE) return checker->is_bound;
  if (location.region == REGION_WEIGHTS) return lies_within(location.offset, bytes, checker->executable->weight_bytes);
  return (unsigned)location.region < EXECUTOR_REGIONS &&
         lies_within(location.offset, bytes, checker->variant->bytes[location.region]);
}

static bool parameter_is_sound(const Checker *checker, const Parameter *parameter) {
  const TensorMapShape *map = &parameter->map;
  const Size sizes[] = {
      parameter->size,       map->batch,           map->height,         map->width, map->window.before[0],
      map->window.before[1], map->window.after[0], map->window.after[1]};
  const bool is_dynamic = checker->variant && variant_is_dynamic(checker->variant);
  bool sound = (unsigned)parameter->kind <= (is_dynamic ? PARAMETER_REAL : PARAMETER_TENSOR_MAP);
  for (size_t i = 0; i < COUNT_OF(sizes); i++) sound &= size_is_sound(checker, sizes[i]);
  return sound && (!checker->variant || parameter->kind > PARAMETER_TENSOR_MAP ||
                   location_is_sound(checker, parameter->location, 0));
}

static bool launch_is_sound(const Checker *checker, const Launch *launch, int32_t index) {
  bool sound = is_index(launch->module, (size_t)checker->executable->module_count) &&
               launch->parameter_count <= MAX_ARGUMENTS && size_is_sound(checker, launch->blocks);
  for (int32_t i = 0; i < launch->parameter_count; i++) sound &= parameter_is_sound(checker, &launch->parameters[i]);
  for (int32_t i = 0; i < launch->after_count; i++) sound &= is_index(launch->after[i], (size_t)index);
  for (int32_t i = 0; i < launch->node_count; i++) sound &= is_index(launch->nodes[i], checker->graph->nodes.count);
  return sound;
}

static bool ports_are_sound(const Checker *checker, const PortList *ports, const Location *locations, int32_t count) {
  bool sound = (size_t)count == ports->count;
  for (int32_t i = 0; sound && i < count; i++) {
    const Node *node = ports->items[i].node;
    uint64_t bytes;
    sound = !__builtin_mul_overflow(variant_is_dynamic(checker->variant) ? 0 : node_bytes(node),
                                    node->shape.batched ? checker->variant->batch : 1, &bytes) &&
            location_is_sound(checker, locations[i], bytes) &&
            (ports == &checker->graph->outputs || locations[i].region == REGION_INPUTS);
  }
  return sound;
}

static bool expression_is_sound(const Graph *graph, const SizeExpression *e, int32_t index) {
  const size_t numbers = e->op == SIZE_SYMBOL ? MAX_SYMBOLS : graph->sizes->counts.count;
  bool sound = (unsigned)e->op < SIZE_OP_COUNT &&
               ((e->op != SIZE_SYMBOL && e->op != SIZE_COUNT) || (e->number >= 0 && e->number < (double)numbers));
  for (size_t i = 0; i < COUNT_OF(e->operands); i++) sound &= is_size_among(e->operands[i], index);
  return sound;
}

static bool buffer_is_sound(const Checker *checker, int32_t index) {
  const Buffer *buffer = &checker->variant->buffers[index];
  const Graph *graph = checker->graph;
  const bool is_table = buffer->region == REGION_WEIGHTS && is_index(buffer->node, graph->nodes.count) &&
                        graph->nodes.items[buffer->node]->op == OP_TAPS;
  return (is_table || (unsigned)buffer->region <= REGION_SCRATCH) && size_is_sound(checker, buffer->bytes) &&
         buffer->first_above > index && buffer->first_above <= checker->variant->buffer_count;
}

static bool free_sizes_are_sound(const Checker *checker) {
  const Variant *variant = checker->variant;
  const Graph *graph = checker->graph;
  bool sound = variant_is_dynamic(variant) == !graph_is_bound(graph) || checker->is_bound;
  for (int32_t i = 0; i < variant->expression_count; i++)
    sound &= expression_is_sound(graph, &variant->expressions[i], i);
  for (int32_t i = 0; i < variant->buffer_count; i++) sound &= buffer_is_sound(checker, i);
  for (int32_t i = 0; i < variant->count_count && !checker->is_bound; i++)
    sound &= is_index(variant->counts[i], graph->sizes->counts.count);
  return sound &&
         (!variant->count_count || variant_counts_offset(variant) + sizeof(int32_t) * (size_t)variant->count_count <=
                                       variant->bytes[REGION_CHECKS]);
}

static bool variant_is_sound(const Checker *checker) {
  const Variant *variant = checker->variant;
  const Graph *graph = checker->graph;
  bool sound = variant->batch > 0 && variant->seconds >= 0 && free_sizes_are_sound(checker) &&
               ports_are_sound(checker, &graph->inputs, variant->inputs, variant->input_count) &&
               ports_are_sound(checker, &graph->outputs, variant->outputs, variant->output_count) &&
               (size_t)variant->check_count <= variant->bytes[REGION_CHECKS];
  for (int region = 0; region < EXECUTOR_REGIONS; region++)
    sound &= variant->bytes[region] % 16 == 0 && lies_within(0, 0, variant->bytes[region]);
  for (int32_t i = 0; i < variant->launch_count; i++) sound &= launch_is_sound(checker, &variant->launches[i], i);
  for (const NodeCheck *check = variant->checks; check < variant->checks + variant->check_count; check++)
    sound &= (unsigned)check->kind < CHECK_COUNT && is_index(check->node, graph->nodes.count);
  return sound;
}

kiln_status executable_check(const Executable *executable, const Graph *graph) {
  Checker checker = {executable, graph, .is_bound = executable->is_bound};
  bool sound = executable->variant_count > 0 && (unsigned)executable->target.tier <= TIER_WGMMA &&
               executable->transfer.parameter_count == TRANSFER_PARAMETERS &&
               launch_is_sound(&checker, &executable->transfer, 0) &&
               executable->convert.parameter_count == CONVERT_PARAMETERS &&
               launch_is_sound(&checker, &executable->convert, 0);
  if (executable->takes_frames)
    sound &= executable->frame.parameter_count == FRAME_PARAMETERS && launch_is_sound(&checker, &executable->frame, 0);
  for (int32_t i = 0; i < executable->weight_count; i++)
    sound &= lies_within(executable->weights[i].offset, executable->weights[i].bytes, executable->weight_bytes);
  for (int32_t i = 0; i < executable->variant_count; i++) {
    checker.variant = &executable->variants[i];
    sound &= variant_is_sound(&checker);
  }
  return sound ? KILN_OK : fail(KILN_ERROR_FORMAT, "they are damaged");
}

// What was built on a GPU is for that kind of GPU alone: on another, kernels chosen afresh suit it better. What was
// built for a named target is for every GPU that can run it, whatever its count of multiprocessors.
kiln_status executable_check_fit(const Executable *executable, const Target *gpu) {
  const Target *target = &executable->target;
  const int32_t oldest = target_oldest_driver(target);
  if (target->architecture != gpu->architecture)
    return fail(KILN_ERROR_DEVICE, "they are for an sm_%d, and the %s is an sm_%d", target->architecture, gpu->name,
                gpu->architecture);
  if (gpu->cuda_version < oldest)
    return fail(KILN_ERROR_DEVICE, "they need a driver for CUDA %d.%d or later, and this one is for %d.%d",
                cuda_major(oldest), cuda_minor(oldest), cuda_major(gpu->cuda_version), cuda_minor(gpu->cuda_version));
  if (executable->device_kind && executable->device_kind != target_kind(gpu))
    return fail(KILN_ERROR_DEVICE, "they were built on another kind of GPU (%s, with %d multiprocessors)", target->name,
                target->multiprocessors);
  if (gpu->block_shared_bytes < target->block_shared_bytes || gpu->block_registers < target->block_registers)
    return fail(KILN_ERROR_DEVICE,
                "they are for blocks of up to %d bytes of shared memory and %d registers, and the %s has %d and %d",
                target->block_shared_bytes, target->block_registers, gpu->name, gpu->block_shared_bytes,
                gpu->block_registers);
  return KILN_OK;
}

kiln_status workspace_check(size_t bytes, uint64_t workspace) {
  if (!workspace || bytes <= workspace) return KILN_OK;
  return fail(
      KILN_ERROR_LIMIT,
      "it needs %zu bytes of scratch memory, and the workspace is %llu; raise --workspace, or use a smaller --batch",
      bytes, (unsigned long long)workspace);
}
