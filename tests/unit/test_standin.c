// The stand-in must notice the mistakes that it is there to catch, and compute what a GPU computes. With a real GPU
// only the second kind of test runs, which then checks the expectations themselves.
#include <math.h>

#include "backends/cuda/compile/compiler.h"
#include "backends/cuda/compile/launches.h"
#include "backends/cuda/driver/cuda_graph.h"
#include "support/gpu.h"
#include "support/testing.h"

enum { THREADS = 64, WORDS = 257, SHARED_BYTES = 1040 };

static StandinControls *standin;
static Device device;
static Compiler compiler;
static float results[WORDS];

// Runs the body, which sees `out` for WORDS floats, `in` for the constants 0, 1, 2..., `shared`, and its thread `t`.
static kiln_status run_kernel(const char *body) {
  Kernel kernel = {"example", .blocks = 1, .threads = THREADS, .shared_bytes = SHARED_BYTES};
  DevicePointer pointers[2];
  CudaFunction function;
  CudaGraph *graph;
  Module module;
  Arena arena = {0};
  BoundLaunch bound = {.function = &function, .pointers = pointers};
  double seconds;
  for (int i = 0; i < 2; i++)
    assert_ok(device_allocate(sizeof results, &pointers[kernel_scratch(&kernel, sizeof results)]));
  for (int i = 0; i < WORDS; i++) results[i] = (float)i;
  assert_ok(device_upload(pointers[1], results, sizeof results));
  emit(&kernel,
       "KERNEL(%d, 1) {\n  float *out = (float *)a.p0, *in = (float *)a.p1, *shared = (float *)shared_memory();\n"
       "  const int t = threadIdx.x;\n  %s\n}\n",
       THREADS, body);
  assert_ok(kernel_finish(&kernel));
  assert_ok(compile_kernel(&compiler, &kernel, &module));
  assert_ok(function_load(&device, &module, &function));
  assert_ok(describe_launch(&kernel, &arena, &bound.launch));
  assert_ok(cuda_graph_create(&bound, 1, true, &graph));
  const kiln_status status = cuda_graph_time(graph, 1, &seconds);
  assert_ok(device_download(results, pointers[0], sizeof results));
  cuda_graph_free(graph);
  function_unload(&function);
  for (int i = 0; i < 2; i++) device_free(pointers[i]);
  kernel_free(&kernel);
  arena_free(&arena);
  return status;
}

TEST(bad_accesses_and_broken_rules_are_faults) {
  static const char *const cases[][2] = {
      {"wait_for_inputs(); out[257] = 1;", "just outside device memory"},
      {"wait_for_inputs(); out[-1] = 1;", "just outside device memory"},
      {"wait_for_inputs(); out[t] = in[320];", "outside its memory"},
      {"wait_for_inputs(); shared[260] = 1;", "just outside shared memory"},
      {"wait_for_inputs(); store<4>(out, load<4>(in + 2));", "misaligned access"},
      {"wait_for_inputs(); cp_async(shared + 1, in);", "misaligned or outside it"},
      {"wait_for_inputs(); cp_async(shared, in + 256);", "outside device memory"},
      {"wait_for_inputs(); if (t % 2) __syncthreads(); else shuffle_xor(t, 1);", "some lanes are at a barrier"},
      {"out[t] = in[t]; wait_for_inputs();", "before wait_for_inputs"},
      {"if (t < 63) wait_for_inputs();", "thread 63: it ended without calling wait_for_inputs"},
      {"wait_for_inputs(); __builtin_assume(t < 32);", "t < 32 is assumed"},
  };
  if (!standin) skip();
  standin->quiet = true;
  for (size_t i = 0; i < COUNT_OF(cases); i++) assert_fails(run_kernel(cases[i][0]), KILN_ERROR_DEVICE, cases[i][1]);
  standin->quiet = false;
}

TEST(a_missing_wait_reads_poison_in_one_order_or_the_other) {
  if (!standin) skip();
  const char *no_barrier = "wait_for_inputs(); if (t == 0) shared[0] = 1; if (t == 32) out[0] = shared[0];";
  assert_ok(run_kernel(no_barrier));
  assert_true(results[0] == 1 && isnan(results[1]));
  standin->reverse = true;
  assert_ok(run_kernel(no_barrier));
  standin->reverse = false;
  assert_true(isnan(results[0]));

  assert_ok(
      run_kernel("wait_for_inputs(); if (t) return; shared[3] = 7; cp_async(shared, in);"
                 "out[0] = shared[3]; cp_async_wait_all(); out[1] = shared[3];"));
  assert_true(isnan(results[0]) && results[1] == 3);
}

TEST(barriers_and_shuffles_carry_values) {
  assert_ok(
      run_kernel("shared[t] = in[t]; wait_for_inputs(); __syncthreads(); float sum = shared[63 - t];"
                 "for (int lanes = 1; lanes < 32; lanes *= 2) sum += shuffle_xor(sum, lanes); out[t] = sum;"));
  for (int t = 0; t < THREADS; t++) assert_true(results[t] == (t < 32 ? 32 * (32 + 63) / 2 : 32 * 31 / 2));
}

// x[row][k] = (row * 16 + k) % 13 and y[k][column] = (k * 8 + column) % 7, with fragments as the PTX manual draws them.
TEST(the_tensor_cores_multiply_matrices) {
  if (device.target.tier < TIER_MMA) skip();
  assert_ok(run_kernel(
      "wait_for_inputs(); half *x = (half *)shared; for (int i = t; i < 256; i += 64) x[i] = to_half(i % 13);"
      "__syncthreads(); if (t >= 32) return; u32 rows[4]; ldmatrix(rows, x + t % 16 * 16 + t / 16 * 8);"
      "const int at = t % 4 * 16 + t / 4; float accum[4] = {1, 1, 1, 1};"
      "mma_sync(accum, rows, pack_half2(at % 7, (at + 8) % 7), pack_half2((at + 64) % 7, (at + 72) % 7));"
      "for (int i = 0; i < 4; i++) out[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = accum[i];"));
  for (int i = 0; i < 16 * 8; i++) {
    int sum = 1;
    for (int k = 0; k < 16; k++) sum += (i / 8 * 16 + k) % 13 * ((k * 8 + i % 8) % 7);
    assert_true(results[i] == (float)sum);
  }
}

// 3 * 683 lies halfway between two fp16 values, and the tiny addend, which a float would lose, must decide.
TEST(fp16_is_multiplied_and_added_with_one_rounding) {
  assert_ok(run_kernel(
      "wait_for_inputs(); if (t) return;"
      "unpack_half2(fma_half2(pack_half2(in[3], in[3]), pack_half2(683, 683), 0x80010001u), out[0], out[1]);"));
  assert_true(results[0] == 2050 && results[1] == 2048);
}

static int open_device(void **state) {
  (void)state;
  standin = use_test_gpu();
  return device_open(0, &device) != KILN_OK || device_enter(&device) != KILN_OK ||
         compiler_open(&device.target, &compiler) != KILN_OK;
}

static int close_device(void **state) {
  (void)state;
  compiler_close(&compiler);
  device_leave(&device);
  device_close(&device);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bad_accesses_and_broken_rules_are_faults),
      cmocka_unit_test(a_missing_wait_reads_poison_in_one_order_or_the_other),
      cmocka_unit_test(barriers_and_shuffles_carry_values),
      cmocka_unit_test(the_tensor_cores_multiply_matrices),
      cmocka_unit_test(fp16_is_multiplied_and_added_with_one_rounding),
  };
  return cmocka_run_group_tests(tests, open_device, close_device);
}
