// Checks and times the norms, beside a copy of the same tensor.
#include "group_norm.cuh"
#include "harness.cuh"
#include "layer_norm.cuh"

struct Shape {
  int batch, pixels, channels, group_size = 1;
  float mean = 0.5f;  // of values that lie within 1 of it

  std::string name() const {
    return std::to_string(batch) + " x " + std::to_string(pixels) + " x " + std::to_string(channels) +
           (group_size > 1 ? ", groups of " + std::to_string(group_size) : "");
  }
};

// One block for each group of each sample, in two passes. Layer norm is one group, with each pixel as a sample.
__global__ void reference(GroupNormArguments a, double *expected) {
  __shared__ double totals[2];
  const int groups = a.channels / a.group_size, first = blockIdx.x % groups * a.group_size;
  const int count = a.pixels * a.group_size;
  const auto place = [&](int i) {
    return ((size_t)(blockIdx.x / groups) * a.pixels + i / a.group_size) * a.channels + first + i % a.group_size;
  };
  if (threadIdx.x < 2) totals[threadIdx.x] = 0;
  __syncthreads();
  for (int pass = 0; pass < 2; pass++) {
    double sum = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const double x = to_float(a.input[place(i)]);
      sum += pass ? (x - totals[0]) * (x - totals[0]) : x;
    }
    atomicAdd(&totals[pass], sum / count);
    __syncthreads();
  }
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const double normed = (to_float(a.input[place(i)]) - totals[0]) / sqrt(totals[1] + a.epsilon);
    expected[place(i)] = normed * a.gamma[first + i % a.group_size] + a.beta[first + i % a.group_size];
  }
}

struct Data {
  Tensor<half> input, output;
  Tensor<float> gamma, beta;
  Tensor<double> expected;
  GroupNormArguments a;

  explicit Data(const Shape &s)
      : input((size_t)s.batch * s.pixels * s.channels),
        output(input.count),
        gamma(s.channels),
        beta(s.channels),
        expected(input.count),
        a{input.data, output.data, gamma.data, beta.data, nullptr, s.pixels, s.channels, s.group_size, 0, 0, 1e-3f} {
    fill(s);
    gamma.randomise(2, 0.5f, 1);
    beta.randomise(3, 0.5f);
  }

  // The mean differs between channels and drifts along the pixels, so that statistics from the wrong place show.
  void fill(Shape s) {
    for_each(input.count, [s, to = input.data] __device__(size_t i) {
      const size_t pixel = i / s.channels, sample = pixel / s.pixels;
      const float drift = uniform(4, sample * s.channels + i % s.channels) + (float)(pixel % s.pixels) / s.pixels;
      put(to + i, s.mean + drift + uniform(1, i));
    });
  }

  void expect(GroupNormArguments as) {
    const int threads = as.pixels == 1 ? 32 : 512;
    reference<<<input.count / as.pixels / as.group_size, threads>>>(as, expected.data);
    CHECK(cudaGetLastError());
  }
};

struct Copy {
  struct Arguments {
    const uint4 *input;
    uint4 *output;
    u32 count;
  };
  static constexpr int THREADS = 256, BLOCKS = 1, DEPTH = 4;
  static DEVICE void run(const Arguments &a) {
    const u32 first = blockIdx.x * THREADS * DEPTH + threadIdx.x;
    uint4 x[DEPTH];
    wait_for_inputs();
    UNROLL for (int i = 0; i < DEPTH; i++) x[i] = a.input[min(first + i * THREADS, a.count - 1)];
    UNROLL for (int i = 0; i < DEPTH; i++) {
      if (first + i * THREADS < a.count) a.output[first + i * THREADS] = x[i];
    }
  }
};

void measure_copy(Data &d) {
  for_each(d.input.count,
           [from = d.input.data, to = d.expected.data] __device__(size_t i) { to[i] = to_float(from[i]); });
  const Copy::Arguments a = {(uint4 *)d.input.data, (uint4 *)d.output.data, (u32)(d.input.count / 8)};
  const int blocks = (a.count - 1) / (Copy::THREADS * Copy::DEPTH) + 1;
  measure("  a copy", true, d.output, d.expected, [&] { launch<Copy>(a, blocks); });
}

template <int CHANNELS, int LANES, int ROWS, int THREADS>
void probe_layer_norm(int batch, int pixels) {
  typedef LayerNorm<CHANNELS, LANES, ROWS, THREADS> Kernel;
  for (const bool timed : passes) {
    const Shape shape = timed ? Shape{batch, pixels, CHANNELS} : Shape{3, 37, CHANNELS, 1, 300};
    Data d(shape);
    GroupNormArguments as_groups = d.a;
    as_groups.pixels = 1, as_groups.group_size = CHANNELS;
    d.expect(as_groups);
    const LayerNormArguments a = {d.a.input,  d.a.output, d.a.gamma, d.a.beta, (u32)(shape.batch * shape.pixels),
                                  d.a.epsilon};
    measure(shape.name(), timed, d.output, d.expected,
            [&] { launch<Kernel>(a, (a.rows - 1) / Kernel::BLOCK_ROWS + 1); });
    if (timed) measure_copy(d);
  }
}

// The parts are as many as fill the device once.
template <class Block>
void probe_group_norm(const std::vector<Shape> &shapes) {
  const std::vector<Shape> awkward = {{3, 1237, 2 * Block::SLICE, 1, 300}, {2, 7, 3 * Block::SLICE, Block::SLICE / 4}};
  for (const bool timed : passes) {
    for (const Shape &shape : timed ? shapes : awkward) {
      Data d(shape);
      d.expect(d.a);
      const int slices = shape.batch * shape.channels / Block::SLICE;
      d.a.part_pixels = (shape.pixels - 1) / std::max(multiprocessors * Block::BLOCKS / slices, 1) + 1;
      d.a.parts = (shape.pixels - 1) / d.a.part_pixels + 1;
      Tensor<float2> partials(shape.batch * d.a.parts * shape.channels);
      d.a.partials = partials.data;
      const auto normalise = [&] { launch<GroupNormalise<Block>>(d.a, slices * d.a.parts); };
      measure(shape.name(), timed, d.output, d.expected, [&] {
        launch<GroupStatistics<Block>>(d.a, slices * d.a.parts);
        normalise();
      });
      if (!timed) continue;
      measure("  the second kernel alone", true, d.output, d.expected, normalise);
      measure_copy(d);
    }
  }
}

const Shape LARGE_1 = {1, 512 * 512, 32}, MIDDLE_1 = {1, 256 * 256, 64}, SMALL_1 = {1, 128 * 128, 128};  // style_512's
const Shape LARGE_8 = {8, 512 * 512, 32}, MIDDLE_8 = {8, 256 * 256, 64}, SMALL_8 = {8, 128 * 128, 128};
const Shape GROUPED = {2, 64 * 64, 320, 10};

#define LAYER(settings, ...)                                                 \
  {                                                                          \
    "layer " #settings, [] { probe_layer_norm<LIST settings>(__VA_ARGS__); } \
  }
#define GROUP(settings, ...)                                                                   \
  {                                                                                            \
    "group " #settings, [] { probe_group_norm<GroupNormBlock<LIST settings>>({__VA_ARGS__}); } \
  }

int main(int argc, char **argv) {
  const std::vector<Variant> variants = {
      // The channels, lanes to a row, rows in flight and threads; then the batch and the pixels.
      LAYER((96, 4, 1, 128), 1, 3136),
      LAYER((96, 4, 1, 128), 64, 3136),
      LAYER((192, 8, 1, 128), 1, 784),
      LAYER((192, 8, 2, 128), 64, 784),
      LAYER((384, 16, 1, 128), 1, 196),
      LAYER((384, 16, 2, 128), 64, 196),
      LAYER((768, 32, 1, 128), 1, 49),
      LAYER((768, 32, 1, 128), 64, 49),
      LAYER((768, 32, 2, 64), 64, 197),
      LAYER((200, 8, 2, 128), 64, 784),  // a row that does not fill its lanes
      // The channels in a slice, threads, loads in flight, and blocks on a multiprocessor.
      GROUP((32, 256, 8, 1), LARGE_1, MIDDLE_1, SMALL_1),
      GROUP((32, 256, 8, 2), LARGE_8),
      GROUP((64, 512, 4, 2), MIDDLE_8, SMALL_8),
      GROUP((40, 320, 8, 1), GROUPED),
  };
  return run_variants(argc, argv, variants);
}
