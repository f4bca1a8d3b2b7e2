// Evaluates a dynamic variant's expressions, and lays out its buffers.
#include "backends/cuda/executable/binding.h"

#include <math.h>
#include <string.h>

#include "backends/cuda/executable/weights.h"
#include "base/numbers.h"

// No sum of so many bytes overflows, and executable_check refuses a region that is this large.
static const double most_bytes = 0x1p46;

// The logarithms are added with their signs, since what decides among kernels is the amount of work.
const Variant *executable_nearest_variant(const Executable *dynamic, int32_t batch, const SymbolValues *sizes) {
  const Variant *nearest = NULL;
  double least = INFINITY;
  for (const Variant *variant = dynamic->variants; variant < dynamic->variants + dynamic->variant_count; variant++) {
    double distance = 0;
    for (int s = BATCH_SYMBOL + 1; s < MAX_SYMBOLS; s++)
      if (variant->typical.of[s] > 0) distance += log((double)max64(sizes->of[s], 1) / (double)variant->typical.of[s]);
    if (variant->batch != batch || fabs(distance) >= least) continue;
    least = fabs(distance);
    nearest = variant;
  }
  return nearest;
}

double variant_estimate_seconds(const Variant *variant, const Target *target) {
  double flops = 0, bytes = 0;
  for (const Launch *launch = variant->launches; launch < variant->launches + variant->launch_count; launch++) {
    flops += launch->flops;
    bytes += launch->bytes;
  }
  return variant->launch_count * ROUGH_LAUNCH_SECONDS + target_rough_seconds(target, flops, bytes);
}

// ---- Sizes

// A size is as kernels/sizes.cuh has it: its low 32 bits, and the multiplier that divides by it.
uint64_t size_argument(ParameterKind kind, double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  if (kind == PARAMETER_REAL) return bits;
  const uint32_t size = fabs(value) < 0x1p62 ? (uint32_t)(int64_t)value : 0;
  const int shift = size > 1 ? 32 - __builtin_clz(size - 1) : 0;
  return size | (size ? (((UINT64_C(1) << shift) - size) << 32) / size + 1 : 0) << 32;
}

static int32_t value_from(const double *values, Size size, int32_t least) {
  return (int32_t)min64(max64(size_value(values, size), least), INT32_MAX);
}

static uint64_t bytes_of(const double *values, Size size) {
  return (uint64_t)fmin(fmax(size_real_value(values, size), 0), most_bytes);
}

// The driver takes no empty grid and no empty tensor map. A kernel that has no work reads nothing.
void launch_bind_sizes(Launch *launch, const double *values) {
  launch->blocks = value_from(values, launch->blocks, (int32_t)max64(launch->cluster_blocks, 1));
  launch->bytes = 0;
  for (Parameter *parameter = launch->parameters; parameter < launch->parameters + launch->parameter_count;
       parameter++) {
    if (parameter->kind > PARAMETER_TENSOR_MAP) {
      const uint64_t bits = size_argument(parameter->kind, size_real_value(values, parameter->size));
      *parameter = (Parameter){PARAMETER_POINTER, {REGION_ABSOLUTE, bits}};
    }
    parameter->size = (Size)bytes_of(values, parameter->size);
    launch->bytes += (double)parameter->size;
    if (parameter->kind != PARAMETER_TENSOR_MAP) continue;
    TensorMapShape *map = &parameter->map;
    map->batch = value_from(values, map->batch, 1);
    map->height = value_from(values, map->height, 1);
    map->width = value_from(values, map->width, 1);
    for (int axis = 0; axis < 2; axis++) {
      map->window.before[axis] = value_from(values, map->window.before[axis], 0);
      map->window.after[axis] = value_from(values, map->window.after[axis], 0);
    }
  }
}

// ---- Variants

typedef struct VariantBinder {
  const BindingRequest *request;
  Executable *executable;
  const Variant *dynamic;
  double *values;    // the greatest that each expression can be
  uint64_t *starts;  // of the buffers
} VariantBinder;

static kiln_status add_table(const VariantBinder *binder, const Buffer *buffer, uint64_t *start) {
  Executable *executable = binder->executable;
  const Node *node = binder->request->graph->nodes.items[buffer->node];
  Writer recipe = {0};
  recipe_add_constant(&recipe, node);
  const Span kept = {recipe.failed ? NULL : arena_copy(&executable->arena, recipe.data, recipe.size), recipe.size};
  writer_free(&recipe);
  *start = executable->weight_bytes;
  executable->weights[executable->weight_count++] = (WeightBuffer){*start, node_bytes(node), kept};
  executable->weight_bytes += (uint64_t)round_up((int64_t)node_bytes(node), DEVICE_ALIGNMENT);
  return kept.data ? KILN_OK : fail_memory();
}

// Until a buffer's turn, its start is the highest end among the buffers for which it is the first above.
static kiln_status place_buffers(const VariantBinder *binder, Variant *variant) {
  const Buffer *buffers = binder->dynamic->buffers;
  const int32_t count = binder->dynamic->buffer_count;
  uint64_t *starts = binder->starts;
  for (int32_t i = 0; i < count; i++) {
    const MemoryRegion region = buffers[i].region;
    if (region == REGION_WEIGHTS) {
      TRY(add_table(binder, &buffers[i], &starts[i]));
      continue;
    }
    starts[i] = i && buffers[i - 1].region == region ? (uint64_t)max64((int64_t)starts[i], (int64_t)starts[i - 1]) : 0;
    const int64_t end = min64((int64_t)(starts[i] + bytes_of(binder->values, buffers[i].bytes)), (int64_t)most_bytes);
    uint64_t *above = &starts[buffers[i].first_above];
    *above = (uint64_t)max64((int64_t)*above, round_up(end, DEVICE_ALIGNMENT));
    variant->bytes[region] = (size_t)max64((int64_t)variant->bytes[region], round_up(end, 16));
  }
  return KILN_OK;
}

static Location bind_location(const VariantBinder *binder, Location location) {
  if (location.buffer)
    return (Location){location.region,
                      binder->starts[location.buffer - 1] + bytes_of(binder->values, (Size)location.offset)};
  if (location.region == REGION_WEIGHTS) return (Location){REGION_ABSOLUTE, binder->request->weights + location.offset};
  return location;
}

static Location *bind_locations(const VariantBinder *binder, const Location *locations, int32_t count) {
  Location *bound = ARENA_NEW(&binder->executable->arena, Location, count);
  for (int32_t i = 0; bound && i < count; i++) bound[i] = bind_location(binder, locations[i]);
  return bound;
}

static kiln_status bind_launch(const VariantBinder *binder, Launch *launch) {
  launch->parameters =
      arena_copy(&binder->executable->arena, launch->parameters, (size_t)launch->parameter_count * sizeof(Parameter));
  if (!launch->parameters) return error_status();
  for (int32_t i = 0; i < launch->parameter_count; i++)
    if (launch->parameters[i].kind <= PARAMETER_TENSOR_MAP)
      launch->parameters[i].location = bind_location(binder, launch->parameters[i].location);
  launch_bind_sizes(launch, binder->values);
  for (int32_t i = 0; i < launch->node_count; i++) {
    const Node *node = binder->request->graph->nodes.items[launch->nodes[i]];
    launch->flops += node_flops(node) * (node->shape.batched ? binder->dynamic->batch : 1);
  }
  return KILN_OK;
}

static kiln_status bind_variant(VariantBinder *binder, Arena *spare, Variant *variant) {
  const Variant *dynamic = binder->dynamic;
  const size_t count = (size_t)dynamic->expression_count;
  double *least = ARENA_NEW(spare, double, count);
  binder->values = ARENA_NEW(spare, double, count);
  binder->starts = ARENA_NEW(spare, uint64_t, dynamic->buffer_count + 1);
  if (!least || !binder->values || !binder->starts) return error_status();
  sizes_evaluate_bounds_with(&(SizeTable){.expressions = {dynamic->expressions, count}}, binder->request->sizes,
                             binder->request->counts, least, binder->values);

  *variant = *dynamic;
  variant->expression_count = variant->buffer_count = 0;
  TRY(place_buffers(binder, variant));
  variant->inputs = bind_locations(binder, dynamic->inputs, dynamic->input_count);
  variant->outputs = bind_locations(binder, dynamic->outputs, dynamic->output_count);
  variant->launches =
      arena_copy(&binder->executable->arena, dynamic->launches, (size_t)dynamic->launch_count * sizeof(Launch));
  if (!variant->inputs || !variant->outputs || !variant->launches) return error_status();
  for (int32_t i = 0; i < variant->launch_count; i++) TRY(bind_launch(binder, &variant->launches[i]));
  variant->seconds = variant_estimate_seconds(variant, &binder->executable->target);
  return KILN_OK;
}

kiln_status executable_bind(const BindingRequest *request, Executable *bound) {
  size_t buffers = 0;
  for (int32_t i = 0; i < request->variant_count; i++) buffers += (size_t)request->variants[i]->buffer_count;
  *bound = *request->dynamic;
  bound->arena = (Arena){0};
  bound->is_bound = true;
  bound->weights = ARENA_NEW(&bound->arena, WeightBuffer, buffers);
  bound->weight_bytes = 0;
  bound->weight_count = 0;
  bound->variants = ARENA_NEW(&bound->arena, Variant, request->variant_count);
  bound->variant_count = request->variant_count;
  if (!bound->weights || !bound->variants) return error_status();
  Arena spare = {0};
  kiln_status status = KILN_OK;
  for (int32_t i = 0; i < request->variant_count && status == KILN_OK; i++)
    status = bind_variant(&(VariantBinder){request, bound, request->variants[i]}, &spare, &bound->variants[i]);
  arena_free(&spare);
  return status == KILN_OK ? executable_check(bound, request->graph) : status;
}
