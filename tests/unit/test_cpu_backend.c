// The CPU backend's promises beyond its results: memory, threads, settings and saved choices.
#include <dirent.h>
#include <float.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/host.h"
#include "base/processors.h"
#include "support/backend_check.h"
#include "support/random_graph.h"
#include "support/testing.h"

// ---- Counting allocations, on any thread

static atomic_int allocations;

#ifdef __SANITIZE_ADDRESS__
KILN_API void __sanitizer_malloc_hook(const volatile void *block, size_t bytes);
void __sanitizer_malloc_hook(const volatile void *block, size_t bytes) {
  (void)block, (void)bytes;
  allocations++;
}
#else
static void *counted(void *block) {
  allocations++;
  return block;
}

void *__libc_malloc(size_t bytes), *__libc_calloc(size_t count, size_t size),
    *__libc_realloc(void *block, size_t bytes), *__libc_memalign(size_t alignment, size_t bytes);
KILN_API void *malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
KILN_API void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
KILN_API void *realloc(void *block, size_t bytes) { return counted(__libc_realloc(block, bytes)); }
KILN_API int posix_memalign(void **block, size_t alignment, size_t bytes) {
  return !(*block = counted(__libc_memalign(alignment, bytes)));
}
#endif

static int count_threads(char state) {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  assert_non_null(tasks);
  for (const struct dirent *task; (task = readdir(tasks));) {
    char path[300], line[300] = "";
    snprintf(path, sizeof path, "/proc/self/task/%s/stat", task->d_name);
    FILE *file = task->d_name[0] == '.' ? NULL : fopen(path, "r");
    if (!file) continue;
    count += fgets(line, sizeof line, file) && strrchr(line, ')')[2] == state;
    fclose(file);
  }
  closedir(tasks);
  return count;
}

// A thread that is still starting may allocate, as a sanitizer's does.
static void wait_for_sleepers(int count) {
  for (int tries = 0, seen = 0; seen < 3; tries++) {
    assert_true(tries < 5000);
    usleep(2000);
    seen = count_threads('S') == count ? seen + 1 : 0;
  }
}

// ---- A compiled graph

typedef struct Rig {
  Graph *graph;
  Program *program;
  Executor *executor;
  Samples samples;
} Rig;

static CompileRequest request_for(const Graph *graph) {
  static const int32_t batches[] = {1, 5};
  return (CompileRequest){graph, batches, COUNT_OF(batches), .threads = 3, .tune = KILN_TUNE_NONE};
}

static Rig rig_open(Graph *graph) {
  Rig rig = {graph};
  assert_non_null(graph);
  const CompileRequest request = request_for(graph);
  assert_ok(cpu_backend.compile(&request, &rig.program));
  assert_ok(cpu_backend.open(rig.program, &rig.executor));
  assert_ok(samples_create(graph, 5, 1, &rig.samples));
  return rig;
}

static kiln_status rig_check(const Rig *rig) { return samples_check(&rig->samples, &cpu_backend, rig->executor, 2e-5); }

static void rig_close(Rig *rig) {
  samples_free(&rig->samples);
  cpu_backend.close(rig->executor);
  cpu_backend.release(rig->program);
  graph_free(rig->graph);
}

// 3x3 convolutions, whose weights Winograd would make up to seven times as large.
static Graph *stack_of_convolutions(int64_t side, int64_t channels, int layers) {
  Graph *graph = graph_create();
  Node *inputs[2] = {graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, side, side, channels))};
  Random random = {0};
  for (int layer = 0; layer < layers; layer++) {
    void *weights;
    inputs[1] = graph_add_constant(graph, KILN_FLOAT32, &SHAPE(3, 3, channels, channels), &weights);
    for (int64_t i = 0; i < 9 * channels * channels; i++) ((float *)weights)[i] = random_uniform(&random, -0.1f, 0.1f);
    inputs[0] = graph_add(graph, &(Node){OP_CONV, .as.conv = {{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1}, inputs, 2});
  }
  assert_ok(graph_add_output(graph, "y", inputs[0]));
  assert_ok(graph_tidy(graph));
  return graph;
}

// ---- Memory

TEST(no_tactic_allocates_in_a_run) {
  for (int i = 0; i < 6 * FAMILY_COUNT; i++) {
    Rig rig = rig_open((i % 2 ? random_int8_graph : random_graph)(i % FAMILY_COUNT, (uint64_t)i));
    wait_for_sleepers(2);
    const int before = allocations;
    assert_ok(cpu_backend.run(rig.executor, &rig.samples.request));
    assert_int_equal(allocations, before);
    assert_true(before > 0);
    rig_close(&rig);
  }
}

TEST(a_context_allocates_nothing_in_a_run) {
  enum { SAMPLES = 7, SIDE = 28, CLASSES = 10 };
  static float images[SAMPLES][SIDE][SIDE], scores[SAMPLES][CLASSES];
  const kiln_build_options options = {sizeof options, .device = "cpu", .threads = 2, .tune = KILN_TUNE_NONE};
  kiln_engine *engine;
  kiln_context *context;
  assert_ok(kiln_build(SOURCE_FOLDER "/demo/fashion.h5", &options, &engine));
  assert_ok(kiln_context_create(engine, &context));
  wait_for_sleepers(1);
  const int before = allocations;
  for (int64_t samples = 1; samples <= SAMPLES; samples += 3) {
    const kiln_buffer input = {images, sizeof images, .shape = {4, {samples, SIDE, SIDE, 1}}};
    assert_ok(kiln_context_run(context, &input, 1, &(kiln_buffer){scores, sizeof scores}, 1));
  }
  assert_int_equal(allocations, before);
  assert_true(scores[SAMPLES - 1][0] > 0);
  kiln_context_close(context);
  kiln_engine_close(engine);
}

TEST(packed_weights_stay_below_twice_the_plain_ones) {
  Graph *graph = stack_of_convolutions(48, 128, 24);
  const CompileRequest request = request_for(graph);
  Program *program;
  assert_ok(cpu_backend.compile(&request, &program));
  const CpuProgram *compiled = (const CpuProgram *)program;
  double packed = 0, plain = (double)cpu_weight_bytes(graph);
  for (size_t i = 0; i < compiled->pages.count; i++) packed += (double)compiled->pages.items[i].used;
  assert_at_most(packed, 2 * plain);
  assert_true(packed > 1.5 * plain);
  cpu_backend.release(program);
  graph_free(graph);
}

TEST(the_workspace_caps_an_executor) {
  Graph *graph = stack_of_convolutions(100, 8, 2);
  CompileRequest request = request_for(graph);
  Program *program;
  request.workspace = 1000;
  assert_fails(cpu_backend.compile(&request, &program), KILN_ERROR_LIMIT, "raise --workspace");
  request.workspace = strtoull(strstr(kiln_error_message(), "needs ") + strlen("needs "), NULL, 10);
  assert_ok(cpu_backend.compile(&request, &program));
  CpuExecutor *executor;
  assert_ok(cpu_executor_open((const CpuProgram *)program, &executor));
  assert_at_most((double)(executor->common.bytes + executor->spread.bytes),
                 (double)request.workspace + 1024 + getpagesize());
  cpu_executor_close(executor);
  cpu_backend.release(program);
  graph_free(graph);
}

// ---- Threads

TEST(workers_go_to_sleep_and_wake_again) {
  Rig rig = rig_open(stack_of_convolutions(16, 16, 2));
  for (int round = 0; round < 2; round++) {
    assert_ok(rig_check(&rig));
    wait_for_sleepers(2);
  }
  rig_close(&rig);
}

TEST(a_forked_child_can_run_and_close_an_executor) {
  Rig rig = rig_open(stack_of_convolutions(16, 16, 2));
  assert_ok(rig_check(&rig));
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    const bool passed = rig_check(&rig) == KILN_OK && rig_check(&rig) == KILN_OK;  // NOLINT(misc-redundant-expression)
    cpu_backend.close(rig.executor);
    _exit(!passed);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_ok(rig_check(&rig));
  rig_close(&rig);
}

TEST(the_callers_subnormals_survive_a_run) {
  Rig rig = rig_open(stack_of_convolutions(4, 4, 1));
  assert_ok(rig_check(&rig));
  const volatile float least = FLT_MIN;
  assert_true(least / 4 > 0);
  rig_close(&rig);
}

static void put_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

TEST(the_tightest_cgroup_quota_counts) {
  static const char *const folders[] = {"outer", "outer/inner", "cpu,cpuacct"};
  static const char *const files[][2] = {{"outer/cpu.max", "350000 100000\n"},
                                         {"outer/inner/cpu.max", "max 100000\n"},
                                         {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                                         {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                                         {"two", "0::/outer/inner\n"},
                                         {"one", "5:memory:/outer\n3:cpu,cpuacct:/docker/hidden\n"},
                                         {"free", "0::/\nnonsense\n"}};
  char root[] = BUILD_FOLDER "/cgroup-XXXXXX";
  assert_int_equal(chdir(mkdtemp(root)), 0);
  for (size_t i = 0; i < COUNT_OF(folders); i++) mkdir(folders[i], 0700);
  for (size_t i = 0; i < COUNT_OF(files); i++) put_file(files[i][0], files[i][1]);
  assert_int_equal(cgroup_quota("two", root), 3);
  assert_int_equal(cgroup_quota("one", root), 1);
  assert_int_equal(cgroup_quota("free", root), INT32_MAX);
  assert_int_equal(cgroup_quota("missing", root), INT32_MAX);
  for (size_t i = 0; i < COUNT_OF(files); i++) remove(files[i][0]);
  for (size_t i = COUNT_OF(folders); i-- > 0;) remove(folders[i]);
  assert_int_equal(chdir(BUILD_FOLDER) | remove(root), 0);
}

// ---- Settings and choices

TEST(the_instruction_set_can_be_capped) {
  const Kernels *kernels;
  for (int set = 0; host_kernel_set(set); set++) {
    setenv("KILN_CPU_ISA", host_kernel_set(set)->name, 1);
    assert_ok(host_choose_kernels(&kernels));
    assert_ptr_equal(kernels, host_kernel_set(set));
  }
  setenv("KILN_CPU_ISA", "mmx", 1);
  assert_fails(cpu_backend.probe(0), KILN_ERROR_ARGUMENT, "KILN_CPU_ISA is 'mmx'");
  unsetenv("KILN_CPU_ISA");
}

static bool restores(CompileRequest request, Span saved, Writer *again) {
  Program *program;
  request.saved = saved;
  assert_ok(cpu_backend.compile(&request, &program));
  const bool restored = program->restored;
  if (again) assert_ok(cpu_backend.save(program, again));
  cpu_backend.release(program);
  return restored;
}

TEST(timed_choices_are_restored_only_where_they_fit) {
  Graph *graph = stack_of_convolutions(20, 16, 3);
  CompileRequest request = request_for(graph);
  Writer saved = {0}, again = {0};
  request.tune = KILN_TUNE_QUICK;
  assert_false(restores(request, (Span){0}, &saved));
  request.tune = KILN_TUNE_NONE;
  assert_true(restores(request, writer_span(&saved), &again));
  assert_memory_equal(saved.data, again.data, saved.size);
  assert_false(restores(request, (Span){saved.data, saved.size - 1}, NULL));
  setenv("KILN_CPU_ISA", "portable", 1);
  assert_int_equal(restores(request, writer_span(&saved), NULL), !host_kernel_set(1));
  unsetenv("KILN_CPU_ISA");
  saved.data[saved.size - 1] = 200;
  assert_false(restores(request, writer_span(&saved), NULL));
  writer_free(&saved);
  writer_free(&again);
  graph_free(graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_tactic_allocates_in_a_run),
      cmocka_unit_test(a_context_allocates_nothing_in_a_run),
      cmocka_unit_test(packed_weights_stay_below_twice_the_plain_ones),
      cmocka_unit_test(the_workspace_caps_an_executor),
      cmocka_unit_test(workers_go_to_sleep_and_wake_again),
      cmocka_unit_test(a_forked_child_can_run_and_close_an_executor),
      cmocka_unit_test(the_callers_subnormals_survive_a_run),
      cmocka_unit_test(the_tightest_cgroup_quota_counts),
      cmocka_unit_test(the_instruction_set_can_be_capped),
      cmocka_unit_test(timed_choices_are_restored_only_where_they_fit),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
