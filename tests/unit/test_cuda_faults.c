// What the CUDA backend does when the driver, the compiler, the cache or a setting is at fault. It needs the stand-in.
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "backends/cuda/compile/compiler.h"
#include "backends/cuda/driver/device_limits.h"
#include "base/file.h"
#include "base/parallel.h"
#include "support/cuda_rig.h"
#include "support/gpu.h"
#include "support/testing.h"

static StandinControls *standin;
static Graph *graph;

static kiln_status try_with(const char *setting, const char *value) {
  char previous[PATH_MAX];
  snprintf(previous, sizeof previous, "%s", getenv(setting) ? getenv(setting) : "");
  setenv(setting, value, true);
  const kiln_status status = rig_try(RIG_REQUEST(graph, 1));
  setenv(setting, previous, true);
  return status;
}

// ---- Libraries. These come first, since a process keeps the first ones that work.

TEST(a_missing_foreign_or_old_driver_is_named) {
  assert_fails(try_with("KILN_CUDA_DRIVER", "/nowhere/libcuda.so"), KILN_ERROR_DEVICE, "KILN_CUDA_DRIVER: /nowhere");
  assert_fails(try_with("KILN_CUDA_DRIVER", "libm.so.6"), KILN_ERROR_DEVICE, "libm.so.6 is not a CUDA driver");
  assert_fails(try_with("KILN_CUDA_DRIVER", BUILD_FOLDER "/libstandin-ancient.so"), KILN_ERROR_DEVICE,
               "is for CUDA 9.0, and Kiln needs 10.2");
  assert_ok(cuda_backend.probe(0));
  assert_fails(cuda_backend.probe(1), KILN_ERROR_DEVICE, "there is no GPU 1; the driver sees 1");
}

TEST(a_missing_or_foreign_nvrtc_is_named) {
  assert_fails(try_with("KILN_CUDA_NVRTC", "/nowhere/libnvrtc.so"), KILN_ERROR_DEVICE,
               "NVRTC that KILN_CUDA_NVRTC names");
  assert_fails(try_with("KILN_CUDA_NVRTC", "libm.so.6"), KILN_ERROR_DEVICE, "lacks nvrtcVersion");
  assert_int_equal(standin->live_objects, 0);
}

// ---- The device

TEST(each_allocation_may_fail_and_nothing_leaks) {
  Graph *branching = branching_graph();
  const int64_t before = standin->allocations;
  assert_ok(rig_try(RIG_REQUEST(branching, 1)));
  const int count = (int)(standin->allocations - before);
  assert_true(count > 15);
  for (int failing = 1; failing <= count; failing++) {
    standin->failing_allocation = failing;
    assert_int_equal(rig_try(RIG_REQUEST(branching, 1)), KILN_ERROR_MEMORY);
    assert_int_equal(standin->live_objects, 0);
  }
  graph_free(branching);
}

// The tuner may do without a trial, but then the result must still be right.
TEST(allocations_may_fail_while_tuning) {
  Graph *dense = dense_graph();
  CompileRequest request = RIG_REQUEST(dense, 1);
  request.tune = KILN_TUNE_QUICK;
  int failures = 0;
  for (int failing = 1; standin->failing_allocation == 0; failing += 1 + failing / 16) {
    standin->failing_allocation = failing;
    const kiln_status status = rig_try(request);
    if (status != KILN_OK && status != KILN_ERROR_MEMORY) fail_msg("allocation %d: %s", failing, kiln_error_message());
    failures += status != KILN_OK;
    assert_int_equal(standin->live_objects, 0);
  }
  standin->failing_allocation = 0;
  assert_true(failures > 15);
  graph_free(dense);
}

TEST(code_that_the_driver_refuses_is_compiled_again) {
  Rig rig;
  Writer saved = {0};
  CompileRequest request = RIG_REQUEST(graph, 1);
  assert_ok(rig_open(request, &rig));
  assert_ok(cuda_backend.save(&rig.program->base, &saved));
  rig_close(&rig);
  request.saved = writer_span(&saved);
  const int64_t before = standin->compilations;
  standin->refused_modules = 1;
  assert_ok(rig_try(request));
  assert_true(standin->compilations > before);
  standin->refused_modules = 2;
  assert_fails(rig_try(request), KILN_ERROR_UNSUPPORTED, "update the driver");
  writer_free(&saved);
}

TEST(the_transfer_is_loaded_once_for_each_life_of_the_context) {
  for (int life = 0; life < 2; life++) {
    Rig first;
    const int64_t before = standin->loaded_modules;
    assert_ok(rig_open(RIG_REQUEST(graph, 1), &first));
    const int64_t modules = (int64_t)first.program->executable.module_count;
    assert_int_equal(standin->loaded_modules, before + modules);
    assert_ok(rig_try(RIG_REQUEST(graph, 1)));
    assert_int_equal(standin->loaded_modules, before + 2 * modules - 1);
    assert_ok(rig_check(&first, 1));
    rig_close(&first);
    assert_int_equal(standin->live_objects, 0);
  }
}

static int cancel_at_once(void *user) {
  (void)user;
  return 1;
}

TEST(a_build_can_be_cancelled) {
  CompileRequest request = RIG_REQUEST(graph, 1);
  request.callbacks = &(kiln_callbacks){sizeof(kiln_callbacks), .cancelled = cancel_at_once};
  assert_int_equal(rig_try(request), KILN_ERROR_CANCELLED);
  assert_int_equal(standin->live_objects, 0);
}

// ---- The cache

static int64_t compilations_with_cache(const char *folder) {
  const int64_t before = standin->compilations;
  assert_ok(try_with("KILN_CACHE", folder));
  return standin->compilations - before;
}

static void for_each_file(const char *folder, void (*visit)(const char *path)) {
  char pattern[PATH_MAX];
  glob_t files;
  snprintf(pattern, sizeof pattern, "%s/*", folder);
  assert_int_equal(glob(pattern, 0, NULL, &files), 0);
  for (size_t i = 0; i < files.gl_pathc; i++) visit(files.gl_pathv[i]);
  globfree(&files);
}

static void flip_last_byte(const char *path) {
  Span content;
  assert_ok(file_read(path, &content));
  const uint8_t flipped = content.data[content.size - 1] ^ 1;
  assert_ok(file_replace_unsynced(path, (Span[]){{content.data, content.size - 1}, {&flipped, 1}}, 2));
  file_release(&content);
}

static void cut_short(const char *path) { assert_int_equal(truncate(path, 3), 0); }
static void remove_entry(const char *path) { assert_int_equal(remove(path), 0); }

static void turn_into_folder(const char *path) {
  remove_entry(path);
  assert_ok(folder_create(path));
}

TEST(the_cache_saves_work_and_mends_itself) {
  char folder[] = BUILD_FOLDER "/cache-XXXXXX", moved[sizeof folder + 8];
  assert_non_null(mkdtemp(folder));
  const int64_t all = compilations_with_cache(folder);
  assert_true(all > 0);
  assert_int_equal(compilations_with_cache(folder), 0);
  for_each_file(folder, flip_last_byte);
  assert_int_equal(compilations_with_cache(folder), all);
  for_each_file(folder, cut_short);
  assert_int_equal(compilations_with_cache(folder), all);

  snprintf(moved, sizeof moved, "%s-moved", folder);
  assert_int_equal(rename(folder, moved), 0);
  assert_int_equal(compilations_with_cache(moved), 0);

  // Entries that even root can neither read nor replace.
  for_each_file(moved, turn_into_folder);
  for (int i = 0; i < 2; i++) assert_int_equal(compilations_with_cache(moved), all);
  for_each_file(moved, remove_entry);
  remove_entry(moved);
  assert_int_equal(compilations_with_cache(SOURCE_FOLDER "/CMakeLists.txt/cache"), all);
}

typedef struct Job {
  Compiler compiler;
  Kernel kernel;
} Job;

static kiln_status compile_job(void *user, size_t index) {
  (void)index;
  Job *job = user;
  Module module;
  return compile_kernel(&job->compiler, &job->kernel, &module);
}

static kiln_status compile_many_times(const char *body) {
  Job job = {.kernel = {"example"}};
  Device device;
  assert_ok(device_describe(0, &device));
  assert_ok(compiler_open(&device.target, &job.compiler));
  emit(&job.kernel, "KERNEL(32, 1) { %s }\n", body);
  assert_ok(kernel_finish(&job.kernel));
  const kiln_status status = run_in_parallel(&(ParallelWork){compile_job, &job, 16, NULL, "compiling"});
  kernel_free(&job.kernel);
  compiler_close(&job.compiler);
  return status;
}

TEST(one_source_that_many_ask_for_compiles_once) {
  const int64_t before = standin->compilations;
  assert_ok(compile_many_times("wait_for_inputs();"));
  assert_int_equal(standin->compilations, before + 1);
}

TEST(a_compilers_message_starts_with_its_error) {
  assert_fails(compile_many_times("\n#pragma message(\"a mere note\")\nmisspelt();"), KILN_ERROR_INTERNAL, "misspelt");
  assert_null(strstr(kiln_error_message(), "a mere note"));
}

// The target's NVRTC may have been older than the driver, or the other way round.
TEST(only_code_that_waits_for_its_inputs_starts_early) {
  Rig rig;
  assert_ok(rig_open(RIG_REQUEST(graph, 1), &rig));
  Device device = rig.program->device;
  Module module = rig.program->executable.modules[0];
  assert_ok(device_enter(&device));
  for (int both = 0; both < 4; both++) {
    CudaFunction function;
    device.target.dependent_launch = both & 1;
    module.dependent_launch = both & 2;
    assert_ok(function_load(&device, &module, &function));
    assert_int_equal(function.dependent_launch, both == 3);
    function_unload(&function);
  }
  device_leave(&device);
  rig_close(&rig);
}

// ---- Settings

TEST(bad_settings_are_named) {
  assert_fails(try_with("KILN_CUDA_LIMITS", "tier=fast"), KILN_ERROR_ARGUMENT, "tier=fast: the tiers are");
  assert_fails(try_with("KILN_CUDA_LIMITS", "tier=mma,sharde=1"), KILN_ERROR_ARGUMENT, "sharde=1: the limits are");
  assert_fails(try_with("KILN_CUDA_LIMITS", "shared=48k"), KILN_ERROR_ARGUMENT, "needs a number");
  assert_fails(try_with("KILN_CUDA_LIMITS", "shared"), KILN_ERROR_ARGUMENT, "needs a number");
  assert_fails(try_with("KILN_CUDA_LIMITS", "registers=99999999999999999999"), KILN_ERROR_ARGUMENT, "needs a number");
  assert_fails(try_with("KILN_CUDA_SCHEDULE", "best"), KILN_ERROR_ARGUMENT, "in-order or branching");
  assert_fails(try_with("KILN_CUDA_OPTIONS", "--nonsense"), KILN_ERROR_DEVICE,
               "KILN_CUDA_OPTIONS: invalid option --nonsense");
  assert_fails(try_with("KILN_CUDA_DUMP", SOURCE_FOLDER "/CMakeLists.txt/dump"), KILN_ERROR_FILE, "KILN_CUDA_DUMP");
}

TEST(limits_only_lower_and_the_tier_follows_the_architecture) {
  static const struct {
    int32_t architecture;
    const char *limits;
    Tier tier;
    bool dependent_launch;
    int32_t shared_bytes;
  } cases[] = {
      {53, "tier=wgmma,dependent_launch=1,shared=999999", TIER_SIMT, false, 200000},
      {72, NULL, TIER_SIMT, false, 200000},
      {75, NULL, TIER_MMA, false, 200000},
      {89, NULL, TIER_MMA, false, 200000},
      {90, NULL, TIER_WGMMA, true, 200000},
      {90, "dependent_launch=0", TIER_WGMMA, false, 200000},
      {90, "tier=mma,shared=49152", TIER_MMA, false, 49152},
      {90, "architecture=72,multiprocessor_shared=65536", TIER_SIMT, false, 65536},
      {120, NULL, TIER_MMA, true, 200000},
      {120, "architecture=90", TIER_MMA, true, 200000},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Device device = {.target = {.architecture = cases[i].architecture,
                                .block_shared_bytes = 200000,
                                .multiprocessor_shared_bytes = 201024,
                                .dependent_launch = true,
                                .cuda_version = 13000}};
    assert_ok(device_limit(&device, cases[i].limits));
    assert_int_equal(device.target.tier, cases[i].tier);
    assert_int_equal(device.target.dependent_launch, cases[i].dependent_launch);
    assert_int_equal(device.target.block_shared_bytes, cases[i].shared_bytes);
    assert_int_equal(device.target.needs_ptx, device.target.architecture != cases[i].architecture);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_missing_foreign_or_old_driver_is_named),
      cmocka_unit_test(a_missing_or_foreign_nvrtc_is_named),
      cmocka_unit_test(each_allocation_may_fail_and_nothing_leaks),
      cmocka_unit_test(allocations_may_fail_while_tuning),
      cmocka_unit_test(code_that_the_driver_refuses_is_compiled_again),
      cmocka_unit_test(the_transfer_is_loaded_once_for_each_life_of_the_context),
      cmocka_unit_test(a_build_can_be_cancelled),
      cmocka_unit_test(the_cache_saves_work_and_mends_itself),
      cmocka_unit_test(one_source_that_many_ask_for_compiles_once),
      cmocka_unit_test(a_compilers_message_starts_with_its_error),
      cmocka_unit_test(only_code_that_waits_for_its_inputs_starts_early),
      cmocka_unit_test(bad_settings_are_named),
      cmocka_unit_test(limits_only_lower_and_the_tier_follows_the_architecture),
  };
  setenv("KILN_CACHE", "off", true);
  standin = use_standin("ampere");
  graph = wide_graph(1);
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  graph_free(graph);
  return failures;
}
