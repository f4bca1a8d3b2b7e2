// Checks and times the attention kernels.
#include <cuda.h>

#include <map>

#include "attention_mma.cuh"
#include "attention_wgmma.cuh"
#include "harness.cuh"

struct Problem {
  std::string name;
  int batch, queries, keys, heads, kv_heads, head_size;
  bool biased, causal;
};

const Problem VIT_1 = {"vit_b16 x1", 1, 197, 197, 12, 12, 64}, VIT_64 = {"vit_b16 x64", 64, 197, 197, 12, 12, 64};
const Problem BERT_1 = {"bert_base x1", 1, 128, 128, 12, 12, 64, true};
const Problem BERT_64 = {"bert_base x64", 64, 128, 128, 12, 12, 64, true};
const Problem WHISPER_1 = {"whisper x1", 1, 1500, 1500, 6, 6, 64};
const Problem WHISPER_16 = {"whisper x16", 16, 1500, 1500, 6, 6, 64};
const Problem CAUSAL = {"causal 1024 x8", 8, 1024, 1024, 12, 12, 64, false, true};
const Problem SIZE_32 = {"size 32, 1024 x8", 8, 1024, 1024, 12, 12, 32};
const Problem SIZE_128 = {"size 128, 1024 x8", 8, 1024, 1024, 8, 8, 128};

// Every variant must also pass these: one token, ragged tiles, cross and grouped attention, and a padded head.
std::vector<Problem> awkward_problems(int size, bool biased) {
  return {{"1 x 1", 5, 1, 1, 2, 2, size, biased},
          {"77 x 333, grouped", 5, 77, 333, 6, 2, size, biased},
          {"causal 515, short head", 10, 515, 515, 9, 9, size - 8, biased, true}};
}

// Samples take turns at five masks: trailing padding; every key at -inf; every key at -1e9, as Keras writes it;
// leading padding, which with a causal mask leaves some rows no key; and scattered holes at the lowest float.
DEVICE float bias_of(int sample, int key, int keys) {
  switch (sample % 5) {
    case 0: return key < keys - 9 || key == 0 ? 0 : -1e9f;
    case 1: return -INFINITY;
    case 2: return -1e9f;
    case 3: return key < keys / 2 ? -INFINITY : uniform(sample, key);
    default: return uniform(sample, key) < 0 ? -3.402823466e38f : 0;
  }
}

// One block for each row of each head. Only the bias is added in FP32, as models do, so that -1e9 swallows the score.
__global__ void reference(const GRID_CONSTANT AttentionArguments a, double *expected) {
  double *weights = (double *)shared_memory();
  const int query = blockIdx.x, head = blockIdx.y, sample = blockIdx.z;
  const int keys = a.causal ? const_min(a.keys, query + 1) : a.keys;
  const size_t row = (size_t)sample * a.queries + query;
  const size_t kv = (size_t)sample * a.keys * a.kv_pitch + head / a.heads_per_kv * a.head_size;
  for (int key = threadIdx.x; key < keys; key += blockDim.x) {
    double score = 0;
    for (int c = 0; c < a.head_size; c += 8) {
      const Floats<8> q = load<8>(a.q + row * a.q_pitch + head * a.head_size + c);
      const Floats<8> k = load<8>(a.k + kv + key * a.kv_pitch + c);
      for (int i = 0; i < 8; i++) score += (double)q.at[i] * k.at[i];
    }
    weights[key] = a.bias ? (float)(score * a.scale) + a.bias[sample * a.bias_pitch + key] : score * a.scale;
  }
  __syncthreads();
  double peak = -INFINITY, total = 0, sum = 0;
  for (int key = 0; key < keys; key++) peak = fmax(peak, weights[key]);
  __syncthreads();
  for (int key = threadIdx.x; key < keys; key += blockDim.x) weights[key] = exp(weights[key] - peak);
  __syncthreads();
  for (int key = 0; key < keys; key++) {
    total += weights[key];
    sum += weights[key] * to_float(a.v[kv + key * a.kv_pitch + threadIdx.x]);
  }
  expected[row * a.output_pitch + head * a.head_size + threadIdx.x] = peak == -INFINITY ? 0 : sum / total;
}

// Self-attention reads one fused projection; cross attention has Q apart.
struct Data {
  const int width, kv_width, pitch, bias_pitch;
  Tensor<half> projection, cross_queries, output;
  Tensor<float> bias;
  Tensor<double> expected;
  AttentionArguments a = {};

  explicit Data(const Problem &p)
      : width(p.heads * p.head_size),
        kv_width(p.kv_heads * p.head_size),
        pitch(width + 2 * kv_width),
        bias_pitch((p.keys + 3) / 4 * 4),
        projection((size_t)p.batch * p.keys * pitch),
        cross_queries((size_t)p.batch * p.queries * width),
        output(cross_queries.count),
        bias(p.batch * bias_pitch),
        expected(output.count) {
    projection.randomise(1, 2.5f);  // which gives the scaled scores a standard deviation of 2
    cross_queries.randomise(2, 2.5f);
    fill_bias(p.keys);
    const bool cross = p.queries != p.keys;
    a.q = cross ? cross_queries.data : projection.data, a.k = projection.data + width, a.v = a.k + kv_width;
    a.output = output.data, a.bias = p.biased ? bias.data : nullptr;
    a.q_pitch = cross ? width : pitch, a.kv_pitch = pitch, a.output_pitch = width, a.bias_pitch = bias_pitch;
    a.batch = p.batch, a.queries = p.queries, a.keys = p.keys, a.heads = p.heads, a.heads_per_kv = p.heads / p.kv_heads;
    a.head_size = p.head_size, a.scale = 1 / sqrtf(p.head_size), a.causal = p.causal;
    reference<<<dim3(p.queries, p.heads, p.batch), p.head_size, p.keys * sizeof(double)>>>(a, expected.data);
    CHECK(cudaGetLastError());
  }

  void fill_bias(int keys) {
    for_each(bias.count, [keys, pitch = bias_pitch, to = bias.data] __device__(size_t i) {
      if (i % pitch < keys) to[i] = bias_of(i / pitch, i % pitch, keys);
    });
  }
};

// The references are slow, so each is kept.
Data &data_of(const Problem &p) {
  static std::map<std::tuple<std::string, int, bool>, Data> kept;
  return kept.try_emplace({p.name, p.head_size, p.biased}, p).first->second;
}

TensorMap map_of(const AttentionArguments &a, const half *data, int heads, int tokens, int pitch, int panel, int rows) {
  const cuuint64_t sizes[] = {(u64)a.head_size, (u64)heads, (u64)tokens, (u64)a.batch};
  const cuuint64_t strides[] = {2ull * a.head_size, 2ull * pitch, 2ull * pitch * tokens};
  const cuuint32_t box[] = {(u32)panel, 1, (u32)rows, 1}, steps[] = {1, 1, 1, 1};
  TensorMap map;
  CHECK((cudaError_t)cuTensorMapEncodeTiled((CUtensorMap *)&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 4, (void *)data,
                                            sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                            panel == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
                                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

int tiles_of(const AttentionArguments &a, int rows) { return (a.queries + rows - 1) / rows * a.heads * a.batch; }

template <int SIZE, bool BIASED, int WARPS, int STRIPS, int KEYS, int SPLITS, int STAGES, int BLOCKS>
void start(AttentionMma<SIZE, BIASED, WARPS, STRIPS, KEYS, SPLITS, STAGES, BLOCKS> kernel, AttentionArguments a) {
  typedef decltype(kernel) K;
  const int stages = std::min(STAGES, (a.keys + K::STAGE_KEYS - 1) / K::STAGE_KEYS);
  launch<K>(a, tiles_of(a, K::ROWS), std::max(K::Q_BYTES + stages * K::STAGE_BYTES, +K::PARTIALS_BYTES));
}

template <int SIZE, bool BIASED, int GROUPS, int KEYS, int SPLITS, int STAGES, int BLOCKS, Overlap OVERLAP>
void start(AttentionWgmma<SIZE, BIASED, GROUPS, KEYS, SPLITS, STAGES, BLOCKS, OVERLAP> kernel, AttentionArguments a) {
  typedef decltype(kernel) K;
  static_assert((K::SHARED_BYTES + 1024) * BLOCKS <= 228 * 1024, "the blocks do not fit a multiprocessor");
  a.q_map = map_of(a, a.q, a.heads, a.queries, a.q_pitch, K::PANEL, K::ROWS);
  a.k_map = map_of(a, a.k, a.heads / a.heads_per_kv, a.keys, a.kv_pitch, K::PANEL, KEYS);
  a.v_map = map_of(a, a.v, a.heads / a.heads_per_kv, a.keys, a.kv_pitch, K::PANEL, KEYS);
  const int tiles = tiles_of(a, K::ROWS);
  launch<K>(a, SPLITS > 1 ? tiles * SPLITS : std::min(tiles, multiprocessors * BLOCKS), K::SHARED_BYTES, SPLITS);
}

template <class Kernel>
void probe(const std::vector<Problem> &timed) {
  for (const bool is_timed : passes) {
    for (const Problem &problem : is_timed ? timed : awkward_problems(Kernel::SIZE, Kernel::BIASED)) {
      Data &data = data_of(problem);
      measure(problem.name, is_timed, data.output, data.expected, [&] { start(Kernel(), data.a); });
    }
  }
}

#define MMA(settings, ...)                                                      \
  {                                                                             \
    "mma " #settings, [] { probe<AttentionMma<LIST settings>>({__VA_ARGS__}); } \
  }
#define WGMMA(settings, ...)                                                        \
  {                                                                                 \
    "wgmma " #settings, [] { probe<AttentionWgmma<LIST settings>>({__VA_ARGS__}); } \
  }

int main(int argc, char **argv) {
  const std::vector<Variant> variants = {
      // The head size, biased, warpgroups, keys in a tile, splits, stages, blocks on a multiprocessor, and the overlap.
      WGMMA((64, false, 1, 112, 2, 1, 2, SERIAL), VIT_1),
      WGMMA((64, false, 2, 208, 1, 3, 1, SERIAL), VIT_64),
      WGMMA((64, true, 1, 128, 1, 2, 2, SERIAL), BERT_1, BERT_64),
      WGMMA((64, true, 2, 128, 2, 3, 1, PING_PONG)),
      WGMMA((64, false, 2, 64, 3, 4, 2, SERIAL), WHISPER_1),
      WGMMA((64, false, 3, 128, 1, 3, 1, SERIAL), WHISPER_16),
      WGMMA((64, false, 3, 128, 1, 3, 1, PIPELINED), WHISPER_16),
      WGMMA((64, false, 3, 128, 1, 3, 1, PING_PONG), WHISPER_16),
      WGMMA((64, false, 2, 128, 1, 4, 1, PING_PONG), WHISPER_1, CAUSAL),
      WGMMA((32, false, 4, 128, 1, 4, 1, SERIAL), SIZE_32),
      WGMMA((128, false, 2, 128, 1, 2, 1, PING_PONG), SIZE_128),
      // The head size, biased, warps, strips, keys in a tile, splits, stages, and blocks on a multiprocessor.
      MMA((64, false, 2, 1, 112, 2, 2, 1), VIT_1),
      MMA((64, true, 1, 1, 32, 4, 2, 1), BERT_1),
      MMA((64, true, 8, 1, 64, 1, 3, 2), BERT_64),
      MMA((64, false, 5, 1, 64, 3, 2, 1), WHISPER_1),
      MMA((64, false, 4, 2, 64, 1, 3, 2), VIT_64, WHISPER_16, CAUSAL),
      MMA((32, false, 4, 2, 64, 1, 3, 3), SIZE_32),
      MMA((128, false, 4, 2, 64, 1, 2, 2), SIZE_128),
  };
  return run_variants(argc, argv, variants);
}
