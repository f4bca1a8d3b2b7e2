// Decides whether an executable may be loaded. Its code is trusted, but nothing in it may lead the host astray.
#include "backends/cuda/executable/executable.h"

enum { MOST_REGION_BITS = 46 };  // more than any GPU has, and few enough that no sum of sizes overflows

typedef struct Checker {
  const Executable *executable;
  const Graph *graph;
  const Variant *variant;
} Checker;

static bool is_index(int32_t index, size_t count) { return index >= 0 && (size_t)index < count; }
static bool lies_within(uint64_t offset, uint64_t bytes, uint64_t size) {
  return offset <= size && bytes <= size - offset && !(size >> MOST_REGION_BITS);
}

static bool location_is_sound(const Checker *checker, Location location, uint64_t bytes) {
  if (location.region == REGION_WEIGHTS) return lies_within(location.offset, bytes, checker->executable->weight_bytes);
  return (unsigned)location.region < EXECUTOR_REGIONS &&
         lies_within(location.offset, bytes, checker->variant->bytes[location.region]);
}

static bool launch_is_sound(const Checker *checker, const Launch *launch, int32_t index) {
  bool sound =
      is_index(launch->module, (size_t)checker->executable->module_count) && launch->parameter_count <= MAX_ARGUMENTS;
  for (const Parameter *parameter = launch->parameters; parameter < launch->parameters + launch->parameter_count;
       parameter++)
    sound &= (unsigned)parameter->kind <= PARAMETER_TENSOR_MAP &&
             (!checker->variant || location_is_sound(checker, parameter->location, 0));
  for (int32_t i = 0; i < launch->after_count; i++) sound &= is_index(launch->after[i], (size_t)index);
  for (int32_t i = 0; i < launch->node_count; i++) sound &= is_index(launch->nodes[i], checker->graph->nodes.count);
  return sound;
}

static bool ports_are_sound(const Checker *checker, const PortList *ports, const Location *locations, int32_t count) {
  bool sound = (size_t)count == ports->count;
  for (int32_t i = 0; sound && i < count; i++) {
    const Node *node = ports->items[i].node;
    uint64_t bytes;
    sound = !__builtin_mul_overflow(node_bytes(node), node->shape.batched ? checker->variant->batch : 1, &bytes) &&
            location_is_sound(checker, locations[i], bytes) &&
            (ports == &checker->graph->outputs || locations[i].region == REGION_INPUTS);
  }
  return sound;
}

static bool variant_is_sound(const Checker *checker) {
  const Variant *variant = checker->variant;
  const Graph *graph = checker->graph;
  bool sound = variant->batch > 0 && variant->seconds >= 0 &&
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
  Checker checker = {executable, graph};
  bool sound = executable->variant_count > 0 && (unsigned)executable->target.tier <= TIER_WGMMA &&
               executable->transfer.parameter_count == TRANSFER_PARAMETERS &&
               launch_is_sound(&checker, &executable->transfer, 0);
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
