// What the probes share: random tensors, launches, the check against a reference, timing, and a main loop that survives
// a variant that hangs or faults.
#pragma once
#include <cuda_runtime.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <regex>
#include <string>
#include <vector>

#include "common.cuh"

#define CHECK(call)                                                          \
  do {                                                                       \
    if (const cudaError_t status = (call)) {                                 \
      printf("%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(status)); \
      exit(1);                                                               \
    }                                                                        \
  } while (0)

// ---- Tensors

template <class F>
__global__ void for_each_index(size_t count, F f) {
  const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) f(i);
}

template <class F>
void for_each(size_t count, F f) {
  for_each_index<<<(count + 127) / 128, 128>>>(count, f);
  CHECK(cudaGetLastError());
}

// Uniform in [-1, 1), by SplitMix64.
DEVICE float uniform(u64 seed, u64 i) {
  u64 x = ((seed << 40) + i + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return (x >> 40) / 8388608.0f - 1;
}

// Starts as NaN, and so do the guard zones on either side, which makes a stray read show in the result.
template <class T>
struct Tensor {
  static constexpr size_t GUARD = 32768;
  T *data;
  size_t count;

  explicit Tensor(size_t count) : count(count) {
    CHECK(cudaMalloc(&data, (count + 2 * GUARD) * sizeof(T)));
    data += GUARD;
    poison();
  }
  Tensor(const Tensor &) = delete;
  ~Tensor() { cudaFree(data - GUARD); }

  void poison() { CHECK(cudaMemset(data - GUARD, 0xff, (count + 2 * GUARD) * sizeof(T))); }
  void randomise(int seed, float amplitude, float mean = 0) {
    for_each(count, [=, to = data] __device__(size_t i) { put(to + i, mean + amplitude * uniform(seed, i)); });
  }
};

struct Totals {
  double squares;
  float error;
};

// The largest |output - expected| / (|expected| + the root mean square of expected). It is infinite if an element was
// left unwritten or a guard zone was touched.
inline float largest_error(const Tensor<half> &output, const Tensor<double> &expected) {
  Totals result;
  Tensor<Totals> totals(1);
  CHECK(cudaMemset(totals.data, 0, sizeof(Totals)));
  const size_t count = output.count, guard = output.GUARD, lanes = 32768;
  for_each(lanes, [=, want = expected.data, to = totals.data] __device__(size_t lane) {
    double squares = 0;
    for (size_t i = lane; i < count; i += lanes) squares += want[i] * want[i];
    atomicAdd(&to->squares, squares);
  });
  for_each(guard, [=, got = output.data, want = expected.data, to = totals.data] __device__(size_t lane) {
    float worst = (got - guard)[lane].bits == 0xffff && got[count + lane].bits == 0xffff ? 0 : INFINITY;
    for (size_t i = lane; i < count; i += guard) {
      const float error = fabs(to_float(got[i]) - want[i]) / (fabs(want[i]) + sqrt(to->squares / count));
      worst = error == error ? fmaxf(worst, error) : INFINITY;
    }
    atomicMax((int *)&to->error, __float_as_int(worst));
  });
  CHECK(cudaMemcpy(&result, totals.data, sizeof result, cudaMemcpyDeviceToHost));
  return result.error;
}

// ---- Launches

inline cudaStream_t stream;
inline bool dependent_launch;
inline int multiprocessors;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::THREADS, Kernel::BLOCKS)
    entry(const GRID_CONSTANT typename Kernel::Arguments a) {
  Kernel::run(a);
}

template <class Kernel>
void launch(const typename Kernel::Arguments &a, int blocks, int shared_bytes = 0, int cluster = 1) {
  CHECK(cudaFuncSetAttribute(entry<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  if (cluster > 8) CHECK(cudaFuncSetAttribute(entry<Kernel>, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = dependent_launch;
  attributes[1].val.clusterDim = {(unsigned)cluster, 1, 1};
  const cudaLaunchConfig_t config = {dim3(blocks), dim3(Kernel::THREADS), (size_t)shared_bytes, stream,
                                     attributes,   cluster > 1 ? 2u : 1u};
  CHECK(cudaLaunchKernelEx(&config, entry<Kernel>, a));
}

// ---- Measuring

// The median time of one call, from a CUDA graph of many in a row.
inline float microseconds(const std::function<void()> &work) {
  constexpr int CALLS = 20, RUNS = 7;
  constexpr int REST_MICROSECONDS = 50000;  // heavy work lowers the clock, and would slow whatever is timed next
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  for (int i = 0; i < CALLS; i++) work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  cudaEvent_t events[RUNS + 1];
  for (cudaEvent_t &event : events) CHECK(cudaEventCreate(&event));
  usleep(REST_MICROSECONDS);
  for (cudaEvent_t event : events) {
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaEventRecord(event, stream));
  }
  CHECK(cudaStreamSynchronize(stream));
  float times[RUNS];
  for (int i = 0; i < RUNS; i++) CHECK(cudaEventElapsedTime(&times[i], events[i], events[i + 1]));
  for (cudaEvent_t event : events) CHECK(cudaEventDestroy(event));
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
  std::sort(times, times + RUNS);
  return times[RUNS / 2] * 1000 / CALLS;
}

struct Progress {
  size_t variant;
  int failures;
};
inline Progress *progress;  // shared with the parent process

// Checks one launch and the last of the timed ones, and prints a line: the time without dependent launch, then with it.
inline void measure(const std::string &problem, bool timed, Tensor<half> &output, const Tensor<double> &expected,
                    const std::function<void()> &work) {
  constexpr float TOLERANCE = 5e-3;  // ten roundings to FP16
  output.poison();
  dependent_launch = false;
  work();
  float error = largest_error(output, expected);
  printf("  %-34s", problem.c_str());
  if (timed) {
    output.poison();
    for (const bool dependent : {false, true}) {
      dependent_launch = dependent;
      printf(" %8.2f", microseconds(work));
    }
    printf(" us");
    error = std::max(error, largest_error(output, expected));
  }
  printf("  error %.1e%s\n", error, error <= TOLERANCE ? "" : "  FAILED");
  progress->failures += error > TOLERANCE;
}

// Takes the brackets off a macro's argument.
#define LIST(...) __VA_ARGS__

// A variant runs its awkward problems untimed, and then the timed ones.
inline std::vector<bool> passes = {false, true};

struct Variant {
  std::string name;
  std::function<void()> run;
};

// Runs the variants whose names match the first argument, a regular expression; with --untimed after it, only on the
// awkward problems. They run in a child process, and after one that hangs or faults a new child goes on with the next.
inline int run_variants(int argc, char **argv, const std::vector<Variant> &variants) {
  constexpr int SECONDS_PER_VARIANT = 8;
  const std::regex wanted(argc > 1 ? argv[1] : "");
  if (argc > 2 && argv[2] == std::string("--untimed")) passes = {false};
  setvbuf(stdout, nullptr, _IOLBF, 0);
  progress = (Progress *)mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (; progress->variant < variants.size(); progress->variant++) {
    if (fork() == 0) {
      CHECK(cudaStreamCreate(&stream));
      CHECK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
      for (; progress->variant < variants.size(); progress->variant++) {
        const Variant &variant = variants[progress->variant];
        if (!std::regex_search(variant.name, wanted)) continue;
        puts(variant.name.c_str());
        alarm(SECONDS_PER_VARIANT);
        variant.run();
      }
      exit(0);
    }
    int status;
    wait(&status);
    if (status == 0) break;
    printf("  FAILED: %s\n", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
    progress->failures++;
  }
  printf("%d failed\n", progress->failures);
  return progress->failures > 0;
}
