// Moves a run's ports between the device and mapped host memory, which for small ones is quicker than the copy engines.
#pragma once

// With a `signal` the grid is one block, and the host may read all of `to` once it sees the signal set.
// With `widens` the source is fp16, and the target fp32.
DEVICE void transfer(const char *from, char *to, const char *end, char *signal, bool widens) {
  const int count = (int)((end - to) / 16);
  wait_for_inputs();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    if (widens) {
      store<4>((float *)to + 4 * i, load<4>((const half *)from + 4 * i));
    } else {
      ((uint4 *)to)[i] = ((const uint4 *)from)[i];
    }
  }
  if (!signal) return;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) *(volatile int *)signal = 1;
}
