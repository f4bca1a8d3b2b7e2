// Long use must leave memory flat: a million runs and a thousand programs on a real GPU, and a few on the stand-in.
#include <stdio.h>
#include <unistd.h>

#include "backends/cuda/driver/driver.h"
#include "support/cuda_rig.h"
#include "support/gpu.h"
#include "support/testing.h"

static StandinControls *standin;

typedef struct Usage {
  double host, device;  // bytes
  int64_t objects;      // of the stand-in
} Usage;

static Usage usage_now(const Device *device) {
  char line[128], *rest;
  size_t free_bytes, total_bytes;
  FILE *file = fopen("/proc/self/statm", "r");
  assert_non_null(file);
  assert_non_null(fgets(line, sizeof line, file));
  fclose(file);
  assert_true(strtol(line, &rest, 10) > 0);  // the resident pages come second
  assert_ok(device_enter(device));
  assert_int_equal(cuda_driver.memory_info(&free_bytes, &total_bytes), DRIVER_SUCCESS);
  device_leave(device);
  return (Usage){(double)(strtol(rest, NULL, 10) * sysconf(_SC_PAGESIZE)), (double)(total_bytes - free_bytes),
                 standin ? standin->live_objects : 0};
}

// A short run is too short for the host's figure to mean anything, and there LeakSanitizer speaks for the host.
static void assert_flat(const Device *device, Usage before) {
  const Usage after = usage_now(device);
  assert_at_most(after.device, before.device);
  assert_int_equal(after.objects, before.objects);
  if (standin) return;
  print_message("the host's memory grew by %.0f bytes\n", after.host - before.host);
  assert_at_most(after.host, before.host + (2 << 20));
}

TEST(runs_leave_memory_flat) {
  const int runs = standin ? 50 : 1000000;
  Graph *graph = dense_graph();
  Rig rig;
  Samples samples;
  Usage before = {0};
  assert_ok(rig_open(RIG_REQUEST(graph, 1), &rig));
  assert_ok(samples_create(graph, 1, 1, &samples));
  for (int i = -runs / 10; i < runs; i++) {
    if (i == 0) before = usage_now(&rig.program->device);
    assert_ok(samples_check(&samples, &cuda_backend, rig.executor, RIG_TOLERANCE));
  }
  assert_flat(&rig.program->device, before);
  samples_free(&samples);
  rig_close(&rig);
  graph_free(graph);
}

TEST(opening_and_closing_leave_memory_flat) {
  const int opens = standin ? 10 : 1000;
  Graph *graph = dense_graph();
  CompileRequest request = RIG_REQUEST(graph, 1);
  Rig first;  // which keeps the context alive
  Usage before = {0};
  assert_ok(rig_open(request, &first));
  request.saved = writer_span(&first.program->saved);
  for (int i = -opens / 10; i < opens; i++) {
    if (i == 0) before = usage_now(&first.program->device);
    assert_ok(rig_try(request));
  }
  assert_flat(&first.program->device, before);
  rig_close(&first);
  graph_free(graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(runs_leave_memory_flat),
      cmocka_unit_test(opening_and_closing_leave_memory_flat),
  };
  standin = use_test_gpu();
  return cmocka_run_group_tests(tests, NULL, NULL);
}
