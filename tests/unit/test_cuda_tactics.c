// Sweeps the tuned CUDA kernels against the reference, with tactics and settings drawn at random.
// KILN_SWEEP_FIRST and KILN_SWEEP_COUNT choose the seeds. A real GPU gets larger images and batches than the stand-in.
#include <stdio.h>

#include "backends/cuda/compile/tactics/tactic.h"
#include "backends/cuda/runtime/program.h"
#include "support/backend_check.h"
#include "support/gpu.h"
#include "support/layer_graph.h"
#include "support/testing.h"

static uint64_t setting(const char *name, uint64_t otherwise) {
  return getenv(name) ? strtoull(getenv(name), NULL, 10) : otherwise;
}

static void list_tactics(const Program *program, Writer *tactics) {
  const Variant *variant = ((const CudaProgram *)program)->executable.variants;
  for (int32_t i = 0; i < variant->launch_count; i++) write_format(tactics, "[%s] ", variant->launches[i].tactic);
}

static kiln_status check(const Graph *graph, int32_t batch, double tolerance, Writer *tactics) {
  Program *program = NULL;
  Executor *executor = NULL;
  Samples samples;
  kiln_status status = samples_create(graph, batch, 1, &samples);
  if (status == KILN_OK)
    status = cuda_backend.compile(&(CompileRequest){graph, &batch, 1, .tune = KILN_TUNE_NONE}, &program);
  if (status == KILN_OK) list_tactics(program, tactics);
  if (status == KILN_OK) status = cuda_backend.open(program, &executor);
  if (status == KILN_OK) status = samples_check(&samples, &cuda_backend, executor, tolerance);
  if (executor) cuda_backend.close(executor);
  if (program) cuda_backend.release(program);
  samples_free(&samples);
  return status;
}

// Only a GPU can run wgmma, so there it gets every other turn. Only tile fuses layers, and preload takes few layers.
static const char *favourite(uint64_t seed, bool real) {
  if (real && seed % 2) return ",wgmma";
  return seed % 3 == 0 ? ",tile" : seed % 4 == 2 ? ",preload" : "";
}

static void sweep(kiln_precision precision, double tolerance, uint64_t count) {
  static const int32_t batches[] = {1, 3, 1, 3, 65};
  const bool real = test_gpu_is_real();
  const uint64_t first = setting("KILN_SWEEP_FIRST", 1);
  int failures = 0;
  Writer all = {0};
  assert_true(count > 0);
  for (uint64_t seed = first; seed < first + count; seed++) {
    const int32_t batch = batches[seed % (real ? 5 : 2)];
    Graph *graph = layer_graph(seed, precision, !real ? 9 : batch > 3 ? 13 : 37);
    if (!graph) fail_msg("seed %d: %s", (int)seed, kiln_error_message());
    char text[32];
    snprintf(text, sizeof text, "%d%s", (int)seed, favourite(seed, real));
    setenv("KILN_CUDA_SHUFFLE", text, true);
    const size_t start = all.size;
    if (check(graph, batch, tolerance, &all) != KILN_OK) {
      print_error("seed %d: %s\n  %s\n", (int)seed, kiln_error_message(), writer_text(&all) + start);
      failures++;
    }
    graph_free(graph);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
  for (size_t i = 0; tactic_name(i); i++) {
    char mark[32];
    int uses = 0;
    snprintf(mark, sizeof mark, "[%s ", tactic_name(i));
    for (const char *at = writer_text(&all); (at = strstr(at, mark)); at++) uses++;
    if (uses) print_message("%s: %d kernels\n", tactic_name(i), uses);
  }
  assert_non_null(strchr(writer_text(&all), '['));
  writer_free(&all);
  assert_int_equal(failures, 0);
}

TEST(fp16_agrees_with_the_reference) { sweep(KILN_PRECISION_FP16, 1e-2, setting("KILN_SWEEP_COUNT", 12)); }
TEST(floats_agree_with_the_reference) { sweep(KILN_PRECISION_FP32, 2e-5, (setting("KILN_SWEEP_COUNT", 12) + 3) / 4); }

// An int8 step is about half a percent of the range, and a value that rounds the other way moves those after it.
TEST(int8_agrees_with_the_reference) { sweep(KILN_PRECISION_INT8, 2e-2, (setting("KILN_SWEEP_COUNT", 12) + 1) / 2); }

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(fp16_agrees_with_the_reference),
                                     cmocka_unit_test(floats_agree_with_the_reference),
                                     cmocka_unit_test(int8_agrees_with_the_reference)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
