// dQ = dS K / sqrt(D), where dS = P ∘ (dOut Vᵀ - dOut · Out) and the softmax P is computed again. This pass also
// leaves each query's RowStats for attention_dkv.cu.
#include "attention/attention.cuh"

namespace attention {

using Pass = Schedule<false, 3>;

ATTENTION_INLINE void query_gradient(const Problem& problem, WorkItem item, Pipeline<Pass>& pipeline) {
  float log_sums[2], deltas[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int token = item.first + own_row() + 8 * half;
    log_sums[half] = token < problem.queries ? problem.log_sums_of(item)[token] : infinity();
  }
  const Operand queries{pipeline.resident(0)}, d_out{pipeline.resident(1)};
  row_dots(deltas, d_out, pipeline.resident(2));
  pipeline.release_resident();

  Sum d_queries;
  Pass::for_each_step(problem, item, [&](Step step) {
    const Stage stage = pipeline.next();
    float scores[kScores], d_scores[kScores];
    start_scores(scores, queries, stage.tile(0));
    if (!step.first) {
      finish<1>(d_queries);
      pipeline.release();
    }
    start_scores(d_scores, d_out, stage.tile(1));
    finish<1>(scores);
    Pass::mask(problem, item, step, scores);
    if (step.first) log_sums[0] *= kLog2E, log_sums[1] *= kLog2E;  // late, to give their loads time
#pragma unroll
    for (int i = 0; i < kScores; i++) scores[i] = ptx::exp2(fmaf(scores[i], exponent_scale(), -log_sums[half_of(i)]));
    overlap(scores);
    finish<0>(d_scores);
    // A hidden value's product may have overflowed, which a weight of zero would turn into NaN.
    if (kLengths && step.first) Pass::fill_past_length(problem, item, d_scores, 0);
#pragma unroll
    for (int i = 0; i < kScores; i++) d_scores[i] = scores[i] * (d_scores[i] - deltas[half_of(i)]);
    Weights weights;
    weights.set(d_scores);
    start_sum(d_queries, weights, stage.tile(0), !step.first);
  });

  if (own_column() == 0) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      RowStats& stats = *problem.stats(item);
      stats.at(kLogSum, own_row() + 8 * half) = log_sums[half];
      stats.at(kDelta, own_row() + 8 * half) = deltas[half];
    }
  }
  finish<0>(d_queries);
  pipeline.release();
  keep_until_here(queries, d_out);
  write(problem, item, pipeline, {kQueries, d_queries, {score_scale(), score_scale()}});
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) attention_dq(ATTENTION_PARAMETERS) {
  const Problem problem{ATTENTION_ARGUMENTS};
  for_each_item<Pass>(problem,
                      [&](WorkItem item, Pipeline<Pass>& pipeline) { query_gradient(problem, item, pipeline); });
}

}  // namespace attention
