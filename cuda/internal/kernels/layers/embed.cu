// backend.Embed and backend.EmbedBackward, for activations in FORMAT. The gradients use no floating-point atomics: one
// block owns each row of the table, and adds its tokens in order.
#include "common/matrix.cuh"
#include "quantizers/scales.cuh"

// The run that falls to this thread, when threads are laid along the rows of a matrix.
__device__ inline void locate(Size cols, Size& row, Size& col) {
  const Index run = Index(blockIdx.x) * blockDim.x + threadIdx.x, across = (cols + kRun - 1) / kRun;
  row = run / across, col = run % across * kRun;
}

__device__ inline void put_gradients(const Matrix<kFP32>& out, Size row, Size col, Values& sum, bool accumulate) {
  if (accumulate) {
    Values old;
    out.read(row, col, old);
    add_run(sum, old);
  }
  out.write(row, col, sum);
}

// The table is in TABLE, with block scales in FACTORS.
extern "C" __global__ void embed(Size rows, Size cols, const int* ids, const void* table, const void* factors,
                                 int row_shift, int col_shift, const float* scale, const void* positions, Size period,
                                 const int* lengths, void* out) {
  Size row, col;
  locate(cols, row, col);
  if (row >= rows) return;
  const Size id = ids[row], position = row % period + (lengths ? max(lengths[row / period] - int(period), 0) : 0);
  Values sum, place;
  Matrix<TABLE>{table, id + 1, cols}.read(id, col, sum);
#pragma unroll
  for (int j = 0; j < kRun && FACTORS != kAbsent; ++j)
    sum[j] *= BlockScales<FACTORS>{factors, row_shift, col_shift, cols}.at(id, min(col + j, cols - 1));
  if (scale) scale_run(sum, *scale);
  Matrix<FORMAT>{positions, positions ? position + 1 : 0, cols}.read(position, col, place);
  add_run(sum, place);
  Matrix<FORMAT>{out, rows, cols}.write(row, col, sum);
}

extern "C" __global__ void embed_backward_positions(Size rows, Size cols, const void* dout, Size period,
                                                    Size table_rows, float* dpositions, int accumulate) {
  Size row, col;
  locate(cols, row, col);
  Values sum = {};
#pragma unroll 8
  for (Size token = row < period ? row : rows; token < rows; token += period) {
    Values grad;
    Matrix<FORMAT>{dout, rows, cols}.read(token, col, grad);
    add_run(sum, grad);
  }
  put_gradients({dpositions, table_rows, cols}, row, col, sum, accumulate);
}

// Where an id occurs among the tokens. Both fields only grow, and zeros mean that it does not.
struct Span {
  unsigned after_first, through_last;  // rows - first, and last + 1
};

extern "C" __global__ void embed_find_spans(Size rows, const int* ids, Span* spans) {
  const Size token = blockIdx.x * blockDim.x + threadIdx.x;
  if (token >= rows) return;
  atomicMax(&spans[ids[token]].after_first, rows - token);
  atomicMax(&spans[ids[token]].through_last, token + 1);
}

// Block (id, y) sums 32 runs of one row. Its warps take turns along the id's span, and are then added in order.
extern "C" __global__ void __launch_bounds__(1024)
    embed_backward_table(Size rows, Size cols, const int* ids, const Span* spans, const void* dout, float* dtable,
                         int accumulate) {
  constexpr int kAhead = 4;
  extern __shared__ float warp_sums[];  // warps x kRun x 32
  const int id = blockIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32, warps = blockDim.x / 32;
  const Size col = (blockIdx.y * 32 + lane) * kRun;
  const Size first = rows - spans[id].after_first, end = spans[id].through_last;
  if (end == 0 && accumulate) return;
  Values sum = {};
  for (Size base = first + warp * 32 * kAhead; base < end; base += warps * 32 * kAhead) {
    unsigned found[kAhead];
#pragma unroll
    for (int a = 0; a < kAhead; ++a) {
      found[a] = __ballot_sync(kAllLanes, ids[min(base + a * 32 + lane, rows - 1)] == id && base + a * 32 + lane < end);
    }
    while (found[0] | found[1] | found[2] | found[3]) {
      Run<FORMAT> runs[kAhead];
#pragma unroll
      for (int a = 0; a < kAhead; ++a) {
        runs[a] = Matrix<FORMAT>{dout, rows, cols}.load(found[a] ? base + a * 32 + __ffs(found[a]) - 1 : rows, col);
        found[a] &= found[a] - 1;
      }
#pragma unroll
      for (int a = 0; a < kAhead; ++a) {
        Values grad;
        runs[a].unpack(grad);
        add_run(sum, grad);
      }
    }
  }
#pragma unroll
  for (int j = 0; j < kRun; ++j) warp_sums[(warp * kRun + j) * 32 + lane] = sum[j];
  __syncthreads();
  if (warp != 0) return;
  for (int other = 1; other < warps; ++other) {
#pragma unroll
    for (int j = 0; j < kRun; ++j) sum[j] += warp_sums[(other * kRun + j) * 32 + lane];
  }
  put_gradients({dtable, gridDim.x, cols}, id, col, sum, accumulate);
}
