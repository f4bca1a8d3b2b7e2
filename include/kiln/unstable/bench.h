// Timing an engine. Link with -lkiln-build. Unstable: any version may change this header.
#ifndef KILN_UNSTABLE_BENCH_H
#define KILN_UNSTABLE_BENCH_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_bench_options {
  size_t struct_size;
  int32_t batch;   // the default is 1, or the engine's fixed batch
  double seconds;  // about how long to measure; the default is 1
  double rate;     // calls per second while latency is measured, as from a camera; the default is back to back
  int profile;     // also time each step
  const kiln_callbacks *callbacks;
  const char *sizes;  // "H=480,W=640"; the default is the first that the engine is tuned for, or else moderate ones
  int32_t samples;    // how many to time from host memory to host memory; the default is the batch
} kiln_bench_options;
#define KILN_BENCH_OPTIONS_INIT \
  { sizeof(kiln_bench_options) }

// One kernel launch or loop nest. Its figures are for the whole batch.
typedef struct kiln_step_info {
  const char *tactic;
  int32_t layer_count;
  const char *const *layers;  // the model's layers that it computes
  int32_t node_count;
  const int32_t *nodes;  // positions among the nodes of kiln_inspect_engine
  kiln_precision precision;
  double milliseconds, flops, bytes;
} kiln_step_info;

typedef struct kiln_bench_result {
  const char *device;         // "cpu" or "cuda:I"
  const char *description;    // the device and its instruction set, for people
  kiln_precision precision;   // the engine's
  kiln_precision arithmetic;  // what this device really computes in
  int32_t batch, threads;

  double compute_ms;  // per batch, back to back, with the data already on the device
  struct {
    double median, p90, p99;
  } latency_ms;               // of single calls, from host memory to host memory
  double samples_per_second;  // from compute_ms

  // The worst output's relative error against FP32 on the same input. It is measured now, on generated inputs, except
  // that an INT8 engine calibrated on data reports what its build measured on such data. It is -1 for a large FP32
  // network that was built on the CPU with no tuning, which has only its own results to compare with.
  double error;
  int generated_calibration;  // an INT8 engine whose ranges came from generated data: good for timing only
  uint64_t weight_bytes;

  int32_t step_count;  // 0 without `profile`
  const kiln_step_info *steps;

  const char *sizes;  // that were timed, or NULL when none is free

  // From host memory to host memory: in one call if the batch is free, and else in as many calls as the samples fill.
  int32_t samples;
  double host_samples_per_second;
} kiln_bench_result;

KILN_API kiln_status kiln_bench(kiln_engine *engine, const kiln_bench_options *options, kiln_bench_result **result);
KILN_API void kiln_bench_result_free(kiln_bench_result *result);  // accepts NULL

#ifdef __cplusplus
}
#endif
#endif
