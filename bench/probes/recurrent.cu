// Checks and times the recurrent kernel.
#include "recurrent.cuh"

#include "harness.cuh"

struct Problem {
  int batch, steps, directions;
  bool masked;
};

const std::vector<Problem> AWKWARD = {{3, 1, 1}, {9, 2, 2}, {13, 37, 2, true}}, BILSTM = {{1, 200, 2}, {64, 200, 2}};

// One block for each sample and direction, and one thread for each unit. `weights` is [directions, units, units, 4]:
// from a unit, to a unit's gate.
template <bool IS_LSTM>
__global__ void reference(RecurrentArguments a, const half *weights, double *expected) {
  double *state = (double *)shared_memory(), hidden = 0, cell = 0;
  const int units = blockDim.x, unit = threadIdx.x, sample = blockIdx.x, direction = blockIdx.y;
  const auto logistic = [](double x) { return 1 / (1 + exp(-x)); };
  for (int step = 0; step < a.steps; step++) {
    __syncthreads();
    state[unit] = hidden;
    __syncthreads();
    const size_t token = (size_t)sample * a.steps + (direction ? a.steps - 1 - step : step);
    const size_t place = (token * a.directions + direction) * units + unit;
    expected[place] = 0;
    if (a.mask && !a.mask[token]) continue;
    double g[4];
    for (int i = 0; i < 4; i++) g[i] = to_float(a.projection[4 * place + i]);
    for (int from = 0; from < units; from++) {
      const Floats<4> w = load<4>(weights + ((direction * units + from) * units + unit) * 4);
      for (int i = 0; i < 4; i++) g[i] += state[from] * w.at[i];
    }
    if (IS_LSTM) {
      cell = logistic(g[1]) * cell + logistic(g[0]) * tanh(g[2]);
      hidden = logistic(g[3]) * tanh(cell);
    } else {
      hidden = logistic(g[0]) * hidden + (1 - logistic(g[0])) * tanh(g[2] + logistic(g[1]) * g[3]);
    }
    expected[place] = hidden;
  }
}

// An A fragment of 16 rows has two gates of a warp's 8 units: one gate in its upper half, and the next in its lower.
void pack_weights(Tensor<half> &packed, const Tensor<half> &weights, int units) {
  for_each(packed.count, [units, to = packed.data, from = weights.data] __device__(size_t i) {
    const int element = i % 8, lane = i / 8 % 32, pair = i / 256 % 2, k = i / 512 % (units / 16);
    const int warp = i / (32 * units) % (units / 8), direction = i / (4 * units * units);
    const int source = 16 * k + element / 4 * 8 + lane % 4 * 2 + element % 2, gate = 2 * pair + element / 2 % 2;
    to[i] = from[((direction * units + source) * units + 8 * warp + lane / 4) * 4 + gate];
  });
}

template <class Kernel>
void probe(const Problem &problem, bool timed) {
  const auto [batch, steps, directions, masked] = problem;
  constexpr bool IS_LSTM = std::is_same_v<typename Kernel::Cell, Lstm>;
  constexpr int UNITS = Kernel::UNITS;
  typedef typename Kernel::Exchange Exchange;
  const int teams = (batch + SAMPLES - 1) / SAMPLES * directions;
  Tensor<u64> exchange(teams * 2 * UNITS * 4);
  CHECK(cudaMemset(exchange.data, 0, exchange.count * sizeof(u64)));
  Tensor<half> output((size_t)batch * steps * directions * UNITS), projection(4 * output.count);
  Tensor<half> weights(directions * 4 * UNITS * UNITS), packed(weights.count);
  Tensor<unsigned char> mask(batch * steps);
  Tensor<double> expected(output.count);
  projection.randomise(1, 1.5f);
  weights.randomise(2, 1.5f / sqrtf(UNITS));
  if (!IS_LSTM) for_each(weights.count / 4, [to = weights.data] __device__(size_t i) { put(to + 4 * i + 2, 0); });
  for_each(mask.count, [to = mask.data] __device__(size_t i) { to[i] = uniform(3, i) > -0.5f; });
  pack_weights(packed, weights, UNITS);
  const RecurrentArguments a = {projection.data,
                                (const Pack<u32, 4> *)packed.data,
                                masked ? mask.data : nullptr,
                                output.data,
                                exchange.data,
                                batch,
                                steps,
                                directions};
  reference<IS_LSTM><<<dim3(batch, directions), UNITS, UNITS * sizeof(double)>>>(a, weights.data, expected.data);
  CHECK(cudaGetLastError());
  measure(std::to_string(steps) + " steps x" + std::to_string(batch) + (masked ? ", masked" : ""), timed, output,
          expected, [&] { launch<Kernel>(a, teams * Kernel::TEAM, Exchange::SHARED_BYTES, Exchange::CLUSTER); });
}

template <class Kernel>
void probe() {
  for (const bool timed : passes) {
    for (const Problem &problem : timed ? BILSTM : AWKWARD) probe<Kernel>(problem, timed);
  }
}

#define VARIANT(...)                                      \
  {                                                       \
#__VA_ARGS__, [] { probe<Recurrent<__VA_ARGS__>>(); } \
  }

int main(int argc, char **argv) {
  const std::vector<Variant> variants = {
      // The cell, the units, the blocks in a team, and how they exchange the state.
      VARIANT(Lstm, 256, 8, ClusterExchange),  //
      VARIANT(Lstm, 256, 4, ClusterExchange),  //
      VARIANT(Lstm, 256, 8, GlobalExchange),   //
      VARIANT(Lstm, 128, 4, ClusterExchange),  //
      VARIANT(Gru, 256, 8, ClusterExchange),   //
      VARIANT(Gru, 256, 4, ClusterExchange),   //
      VARIANT(Gru, 256, 8, GlobalExchange),
  };
  return run_variants(argc, argv, variants);
}
