// Executables as data. They are compiled for an H100 with no driver, by the tracing NVRTC whose "code" is the source.
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/compile/compile.h"
#include "backends/cuda/compile/named_targets.h"
#include "backends/cuda/executable/weights.h"
#include "base/half.h"
#include "passes/precision.h"
#include "support/layers.h"
#include "support/testing.h"

typedef struct Compiled {
  Compiler compiler;
  Executable executable;
  Writer bytes;
} Compiled;

// Two 3x3 convolutions in FP16, deep enough for split-K across a cluster.
static Graph *convolutions(int64_t channels) {
  Maker maker = {graph_create(), {1}};
  Graph *graph = maker.graph;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 7, 7, 8));
  x = op_relu(graph, make_conv(&maker, x, 1, 1, channels));
  x = op_relu(graph, make_conv(&maker, x, 3, 1, channels));
  assert_ok(graph_add_output(graph, "y", make_conv(&maker, x, 3, 1, channels)));
  assert_ok(graph_tidy(graph));
  assert_ok(precision_lower_to_fp16(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
  assert_ok(graph_tidy(graph));
  return graph;
}

static void compile(const Graph *graph, const char *name, Compiled *compiled) {
  Target target;
  *compiled = (Compiled){0};
  assert_ok(target_from_name(name, &target));
  assert_ok(compiler_open(&target, &compiled->compiler));
  assert_ok(compile_executable(&(CompileRequest){graph, (int32_t[]){1, 64}, 2, .takes_frames = true},
                               &compiled->compiler, NULL, &compiled->executable));
  assert_ok(executable_write(&compiled->executable, &compiled->bytes));
}

static void release(Compiled *compiled) {
  writer_free(&compiled->bytes);
  executable_free(&compiled->executable);
  compiler_close(&compiled->compiler);
}

#define ASSERT_SAME(member) assert_true(a->member == b->member)
#define ASSERT_SAME_ITEMS(items, count) \
  ASSERT_SAME(count);                   \
  assert_true(a->count == 0 || memcmp(a->items, b->items, (size_t)a->count * sizeof *a->items) == 0)

static void assert_same_location(const Location *a, const Location *b) {
  ASSERT_SAME(region);
  ASSERT_SAME(offset);
}

static void assert_same_launch(const Launch *a, const Launch *b) {
  ASSERT_SAME(module);
  ASSERT_SAME(blocks);
  ASSERT_SAME(threads);
  ASSERT_SAME(shared_bytes);
  ASSERT_SAME(early);
  ASSERT_SAME(backwards);
  ASSERT_SAME(flops);
  ASSERT_SAME(bytes);
  ASSERT_SAME_ITEMS(after, after_count);
  ASSERT_SAME_ITEMS(nodes, node_count);
  assert_string_equal(a->tactic, b->tactic);
  ASSERT_SAME(parameter_count);
  for (int32_t i = 0; i < a->parameter_count; i++) {
    ASSERT_SAME(parameters[i].kind);
    assert_same_location(&a->parameters[i].location, &b->parameters[i].location);
    assert_memory_equal(&a->parameters[i].map, &b->parameters[i].map, sizeof(TensorMapShape));
  }
}

static void assert_same_variant(const Variant *a, const Variant *b) {
  ASSERT_SAME(batch);
  ASSERT_SAME(in_order);
  ASSERT_SAME(seconds);
  ASSERT_SAME_ITEMS(checks, check_count);
  assert_memory_equal(a->bytes, b->bytes, sizeof a->bytes);
  assert_same_location(a->inputs, b->inputs);
  assert_same_location(a->outputs, b->outputs);
  ASSERT_SAME(launch_count);
  for (int32_t i = 0; i < a->launch_count; i++) assert_same_launch(&a->launches[i], &b->launches[i]);
}

static void assert_same_executable(const Executable *a, const Executable *b) {
  assert_true(target_kind(&a->target) == target_kind(&b->target));
  ASSERT_SAME(module_count);
  for (int32_t i = 0; i < a->module_count; i++) {
    ASSERT_SAME_ITEMS(modules[i].code.data, modules[i].code.size);
    ASSERT_SAME(modules[i].key);
    ASSERT_SAME(modules[i].threads);
    ASSERT_SAME(modules[i].shared_bytes);
    ASSERT_SAME(modules[i].dependent_launch);
    assert_int_equal((uintptr_t)b->modules[i].code.data % 8, 0);  // as an ELF file's headers need
  }
  ASSERT_SAME(weight_bytes);
  ASSERT_SAME(weight_count);
  for (int32_t i = 0; i < a->weight_count; i++) {
    ASSERT_SAME(weights[i].offset);
    ASSERT_SAME(weights[i].bytes);
    ASSERT_SAME_ITEMS(weights[i].recipe.data, weights[i].recipe.size);
  }
  ASSERT_SAME(variant_count);
  for (int32_t i = 0; i < a->variant_count; i++) assert_same_variant(&a->variants[i], &b->variants[i]);
  assert_same_launch(&a->transfer, &b->transfer);
  assert_same_launch(&a->convert, &b->convert);
  assert_same_launch(&a->frame, &b->frame);
}

TEST(an_executable_for_hopper_survives_a_round_trip) {
  Graph *graph = convolutions(512);
  Compiled compiled;
  Executable read;
  setenv("KILN_CUDA_SHUFFLE", "1,wgmma", true);
  compile(graph, "sm_90", &compiled);
  unsetenv("KILN_CUDA_SHUFFLE");
  assert_ok(executable_read(writer_span(&compiled.bytes), &read));
  assert_ok(executable_check(&read, graph));
  assert_same_executable(&compiled.executable, &read);

  bool has_im2col_map = false, has_cluster = false;
  for (const Launch *launch = read.variants->launches; launch < read.variants->launches + read.variants->launch_count;
       launch++) {
    const Module *module = &read.modules[launch->module];
    assert_true(module->dependent_launch);
    has_cluster |= strstr((const char *)module->code.data, "__cluster_dims__") != NULL;
    for (int32_t i = 0; i < launch->parameter_count; i++)
      has_im2col_map |=
          launch->parameters[i].kind == PARAMETER_TENSOR_MAP && launch->parameters[i].map.window.size[0] == 3;
  }
  assert_true(has_im2col_map);
  assert_true(has_cluster);
  executable_free(&read);
  release(&compiled);
  graph_free(graph);
}

TEST(the_weights_are_not_stored_again) {
  static const char *const shuffles[] = {"1,direct", "1,tile", "1,wgmma", "1,mma", "1,preload"};
  Graph *graph = convolutions(256);
  for (size_t i = 0; i < COUNT_OF(shuffles); i++) {
    Compiled compiled;
    setenv("KILN_CUDA_SHUFFLE", shuffles[i], true);
    compile(graph, "sm_90", &compiled);
    size_t code = 0;
    for (int32_t j = 0; j < compiled.executable.module_count; j++) code += compiled.executable.modules[j].code.size;
    const size_t weights = sizeof(Half) * 2 * 9 * 256 * 256;
    assert_true(compiled.executable.weight_bytes >= weights);
    assert_at_most((double)(compiled.bytes.size - code), 0.03 * (double)weights);
    release(&compiled);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
  graph_free(graph);
}

// Gives whether the bytes pass for an executable, whose weights can then be packed.
static bool is_accepted(Span bytes, const Graph *graph) {
  Executable read;
  bool accepted = executable_read(bytes, &read) == KILN_OK && executable_check(&read, graph) == KILN_OK;
  for (const WeightBuffer *buffer = read.weights; accepted && buffer < read.weights + read.weight_count; buffer++) {
    void *packed = buffer->bytes < (1 << 20) ? calloc(buffer->bytes + 1, 1) : NULL;
    accepted = packed && recipe_follow(buffer->recipe, graph, packed, buffer->bytes) == KILN_OK;
    free(packed);
  }
  executable_free(&read);
  return accepted;
}

TEST(damage_is_refused_or_harmless_to_the_host) {
  Graph *graph = convolutions(8);
  Compiled compiled;
  compile(graph, "sm_90", &compiled);
  for (int32_t i = 0; i < compiled.executable.module_count; i++) compiled.executable.modules[i].code.size = 4;
  writer_free(&compiled.bytes);
  assert_ok(executable_write(&compiled.executable, &compiled.bytes));
  const Span bytes = writer_span(&compiled.bytes);
  assert_true(is_accepted(bytes, graph));
  size_t refused = 0;
  for (size_t i = 0; i < bytes.size; i++) {
    assert_false(is_accepted((Span){bytes.data, i}, graph));
    compiled.bytes.data[i] ^= 0x41;
    refused += !is_accepted(bytes, graph);
    compiled.bytes.data[i] ^= 0x41;
  }
  assert_true(refused > bytes.size / 4);
  release(&compiled);
  graph_free(graph);
}

TEST(a_target_fits_every_gpu_of_its_architecture_that_meets_its_limits) {
  Graph *graph = convolutions(8);
  Compiled compiled;
  Target gpu;
  compile(graph, "sm_90", &compiled);
  const Executable *executable = &compiled.executable;
  assert_ok(target_from_name("sm_90:12.0", &gpu));
  gpu.multiprocessors = 114;
  assert_ok(executable_check_fit(executable, &gpu));
  gpu.block_shared_bytes = 48 << 10;
  assert_fails(executable_check_fit(executable, &gpu), KILN_ERROR_DEVICE, "has 49152 and 65536");
  assert_ok(target_from_name("sm_90:11.8", &gpu));
  assert_fails(executable_check_fit(executable, &gpu), KILN_ERROR_DEVICE,
               "CUDA 12.0 or later, and this one is for 11.8");
  assert_ok(target_from_name("sm_100:13", &gpu));
  assert_fails(executable_check_fit(executable, &gpu), KILN_ERROR_DEVICE, "for an sm_90");
  release(&compiled);
  graph_free(graph);
}

TEST(only_the_turings_without_tensor_cores_get_the_plain_kernels) {
  static const struct {
    const char *name;
    Tier tier;
  } gpus[] = {{"NVIDIA GeForce GTX 1650", TIER_SIMT}, {"GeForce GTX 1660 Ti", TIER_SIMT}, {"Quadro T1000", TIER_SIMT},
              {"NVIDIA GeForce MX450", TIER_SIMT},    {"NVIDIA T400 4GB", TIER_SIMT},     {"Tesla T4", TIER_MMA},
              {"NVIDIA GeForce RTX 2060", TIER_MMA},  {"Quadro RTX 4000", TIER_MMA},      {"NVIDIA T4G", TIER_MMA}};
  for (size_t i = 0; i < COUNT_OF(gpus); i++) {
    Target target = {.architecture = 75, .tier = TIER_WGMMA};
    memcpy(target.name, gpus[i].name, strlen(gpus[i].name));
    target_settle(&target);
    assert_int_equal(target.tier, gpus[i].tier);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_executable_for_hopper_survives_a_round_trip),
      cmocka_unit_test(the_weights_are_not_stored_again),
      cmocka_unit_test(damage_is_refused_or_harmless_to_the_host),
      cmocka_unit_test(a_target_fits_every_gpu_of_its_architecture_that_meets_its_limits),
      cmocka_unit_test(only_the_turings_without_tensor_cores_get_the_plain_kernels),
  };
  setenv("KILN_CUDA_DRIVER", "/nowhere/libcuda.so", true);
  setenv("KILN_CUDA_NVRTC", BUILD_FOLDER "/libtrace-driver.so", true);
  setenv("KILN_CACHE", "off", true);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
