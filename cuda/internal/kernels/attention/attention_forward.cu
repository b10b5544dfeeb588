// Out = softmax(Q Kᵀ / sqrt(D)) V under a mask, without the scores ever leaving registers.
#include "attention/attention.cuh"

namespace attention {

using Pass = Schedule<false, 1>;

// Softmax is the running state of a thread's two rows. A score's weight is 2^(exponent - top). Floating point is as
// precise for weights far above 1, so top need not be the largest exponent: it is that of the first step, and rises
// only when weights near overflow. Most steps thus take no maximum and rescale nothing. A NaN score escapes the
// maximum, but not the sum.
struct Softmax {
  static constexpr float kLimit = 0x1p30f, kLowest = -0x1p127f;
  float top[2];
  float sum[2] = {};  // of the weights in this thread's columns

  ATTENTION_INLINE static float largest_exponent(const float (&scores)[kScores], int half) {
    float largest = fmaxf(scores[2 * half], scores[2 * half + 1]);
#pragma unroll
    for (int i = 4 + 2 * half; i < kScores; i += 4) largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
    largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 1));
    return fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 2)) * exponent_scale();
  }

  // weigh also gives what sum would become.
  ATTENTION_INLINE void weigh(const float (&scores)[kScores], Weights& weights, float (&total)[2]) const {
    float values[kScores];
    total[0] = sum[0], total[1] = sum[1];
#pragma unroll
    for (int i = 0; i < kScores; i++) {
      values[i] = ptx::exp2(fmaf(scores[i], exponent_scale(), -top[half_of(i)]));
      total[half_of(i)] += values[i];
    }
    weights.set(values);
  }

  // raise makes room for scores, and shrinks all that came before them to match.
  ATTENTION_INLINE void raise(const float (&scores)[kScores], Sum& weighted) {
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float next = fmaxf(top[half], largest_exponent(scores, half));
      factors[half] = ptx::exp2(top[half] - next);
      sum[half] *= factors[half];
      top[half] = next;
    }
#pragma unroll
    for (int i = 0; i < sizeof(Sum) / sizeof(float); i++) weighted[i] *= factors[half_of(i)];
  }

  ATTENTION_INLINE void absorb(const float (&scores)[kScores], bool first, Weights& weights, Sum& weighted) {
    if (first) top[0] = largest_exponent(scores, 0), top[1] = largest_exponent(scores, 1);
    // A shifted diagonal may hide the whole first step from a row. From a finite top, the second raises it.
    if (first && Pass::kShifted) top[0] = fmaxf(top[0], kLowest), top[1] = fmaxf(top[1], kLowest);
    float total[2];
    weigh(scores, weights, total);
    if (!first && __any_sync(kWholeWarp, fmaxf(total[0], total[1]) > kLimit)) {
      raise(scores, weighted);
      weigh(scores, weights, total);
    }
    sum[0] = total[0], sum[1] = total[1];
  }
};

ATTENTION_INLINE void forward(const Problem& problem, WorkItem item, Pipeline<Pass>& pipeline) {
  const Operand queries{pipeline.resident(0)};
  pipeline.release_resident();

  Softmax softmax;
  Sum weighted;
  Pass::for_each_step(problem, item, [&](Step step) {
    const Stage stage = pipeline.next();
    float scores[kScores];
    start_scores(scores, queries, stage.tile(0));
    if (step.first) {
      finish<0>(scores);
    } else {
      finish<0>(scores, weighted);
      pipeline.release();
    }
    Pass::mask(problem, item, step, scores);
    Weights weights;
    softmax.absorb(scores, step.first, weights, weighted);
    start_sum(weighted, weights, stage.tile(1), !step.first);
    if (kScarceRegisters) finish<0>(weighted);
  });

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int token = item.first + own_row() + 8 * half;
    const float sum = row_sum(softmax.sum[half]);
    factors[half] = __fdividef(1, sum);
    if (own_column() == 0 && token < problem.queries) {
      problem.log_sums_of(item)[token] = (softmax.top[half] + __log2f(sum)) * kLn2;
    }
  }
  finish<0>(weighted);
  pipeline.release();
  keep_until_here(queries);
  write(problem, item, pipeline, {kOut, weighted, {factors[0], factors[1]}});
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) attention_forward(ATTENTION_PARAMETERS) {
  const Problem problem{ATTENTION_ARGUMENTS};
  for_each_item<Pass>(problem, [&](WorkItem item, Pipeline<Pass>& pipeline) { forward(problem, item, pipeline); });
}

}  // namespace attention
