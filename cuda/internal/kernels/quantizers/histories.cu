// backend.UpdateHistories, a history to a block: numeric.History's Update and Discard.
#include "quantizers/scales.cuh"

extern "C" __global__ void __launch_bounds__(1024) update_histories(const HistoryArgs* states, const Control* control) {
  const HistoryArgs state = states[blockIdx.x];
  float* window = &state.history->pending;
  if (control->non_finite) {
    if (threadIdx.x == 0 && !state.keep_pending) window[0] = 0.0f;
    return;
  }
  const float latest = window[0];
  if (latest == 0.0f) return;
  float amax = latest;
  for (int first = 0; first < state.length; first += blockDim.x) {
    const int i = first + threadIdx.x;
    const float next = i + 1 < state.length ? window[i + 1] : latest;
    amax = fmaxf(amax, next);
    __syncthreads();
    if (i < state.length) window[i] = i == 0 ? 0.0f : next;
  }
  amax = state.most_recent ? latest : block_reduce<0>(amax, 0.0f, Max());
  if (threadIdx.x != 0) return;
  state.history->updates = fminf(state.history->updates + 1.0f, state.length);
  if (finite(amax)) state.history->scale = scale_for(amax, state.limit, state.epsilon, state.power_of_two);
}
