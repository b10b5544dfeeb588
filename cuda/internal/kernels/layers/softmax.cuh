// The denominator of a softmax, in parts: each is its largest logit, and the sum of e^(logit - largest).
#pragma once
#include "common/patch.cuh"

constexpr float kBelowLogits = -1e37f;

// e^(x - largest). BF16 can afford the rounding of largest * log2(e), which saves an instruction.
template <int F>
__device__ inline float exp_below(float x, float largest) {
  constexpr float kLog2E = 1.442695041f;
  float power = F == kBF16 ? fmaf(x, kLog2E, -largest * kLog2E) : (x - largest) * kLog2E;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

// A NaN escapes the maximum, but not the sum.
struct Softmax {
  float largest = kBelowLogits, sum = 0.0f;

  __device__ void join(float other_largest, float other_sum) {
    const float both = fmaxf(largest, other_largest);
    sum = sum * exp_below<kFP32>(largest, both) + other_sum * exp_below<kFP32>(other_largest, both);
    largest = both;
  }

  __device__ void absorb(const Patch<kBF16>& logits) {
    unsigned pair = logits.rows[0].words[0];
#pragma unroll
    for (int i = 1; i < kRun * 4; ++i)
      asm("max.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(logits.rows[i / 4].words[i % 4]));
    const float top = fmaxf(kBelowLogits, fmaxf(decode<kBF16>(pair), decode<kBF16>(pair >> 16)));
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values v;
      logits.rows[i].unpack(v);
#pragma unroll
      for (int j = 0; j < kRun; ++j) sums[j % 2] += exp_below<kBF16>(v[j], top);
    }
    join(top, sums[0] + sums[1]);
  }
};

// Where the rows' losses go and, if a later kernel makes the gradient, the logarithms of their denominators.
struct RowLosses {
  float *losses, *log_sums;

  __device__ void write(Size row, float largest, float sum, float target_logit) const {
    losses[row] = logf(sum) + (largest - target_logit);
    if (log_sums) log_sums[row] = logf(sum) + largest;
  }

  // The huge denominator leaves a row that does not count with probabilities of zero.
  __device__ void ignore(Size row) const {
    losses[row] = 0.0f;
    if (log_sums) log_sums[row] = kFloatMax;
  }
};
