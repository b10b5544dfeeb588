// dQ = dS K / sqrt(D), where dS = P ∘ (dOut Vᵀ - dOut · Out) and the softmax P is computed again. This pass also
// leaves each query's Summary for attention_dkv.cu.
#include "attention/attention.cuh"

namespace attention {

using Pass = Walk<false, 3>;

ATTENTION_INLINE void query_gradient(const Problem& problem, Task task, Feed<Pass>& feed) {
  float log_sums[2], expected[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int token = task.first + own_row() + 8 * half;
    log_sums[half] = token < problem.tokens ? problem.log_sums_of(task)[token] : infinity();
  }
  const Operand queries{feed.held(0)}, d_out{feed.held(1)};
  row_dots(expected, d_out, feed.held(2));
  feed.release_held();

  Sum d_queries;
  Pass::for_each_step(problem, task, [&](bool first) {
    const Stage stage = feed.next();
    float scores[kScores], d_scores[kScores];
    start_scores(scores, queries, stage.tile(0));
    if (!first) {
      finish<1>(d_queries);
      feed.release();
    }
    start_scores(d_scores, d_out, stage.tile(1));
    finish<1>(scores);
    if (first) {
      Pass::mask(scores);
      log_sums[0] *= kLog2E, log_sums[1] *= kLog2E;  // late, to give their loads time
    }
#pragma unroll
    for (int i = 0; i < kScores; i++) scores[i] = ptx::exp2(fmaf(scores[i], exponent_scale(), -log_sums[half_of(i)]));
    overlap(scores);
    finish<0>(d_scores);
#pragma unroll
    for (int i = 0; i < kScores; i++) d_scores[i] = scores[i] * (d_scores[i] - expected[half_of(i)]);
    Weights weights;
    weights.set(d_scores);
    start_sum(d_queries, weights, stage.tile(0), !first);
  });

  if (own_column() == 0) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      Summary& summary = *problem.summary(task, task.first);
      summary.at(kLogSum, own_row() + 8 * half) = log_sums[half];
      summary.at(kExpected, own_row() + 8 * half) = expected[half];
    }
  }
  finish<0>(d_queries);
  feed.release();
  keep_until_here(queries, d_out);
  store(problem.gradient(kQueries, task), task, d_queries, {score_scale(), score_scale()});
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) attention_dq(ATTENTION_PARAMETERS) {
  const Problem problem{ATTENTION_ARGUMENTS};
  for_each_task<Pass>(problem, [&](Task task, Feed<Pass>& feed) { query_gradient(problem, task, feed); });
}

}  // namespace attention
