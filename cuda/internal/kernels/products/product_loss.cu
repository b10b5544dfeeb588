// product.cuh, whose result is the logits of a backend.CrossEntropy that makes no gradient. The epilogue leaves each
// tile's part of each row's softmax, so that the loss need not read the logits again.
#include "layers/softmax.cuh"
#include "products/product.cuh"

using namespace product;

// A thread takes one row of a tile. partials has a row for each column of tiles.
struct Epilogue {
  Size rows, cols;
  float2* partials;

  __device__ void prepare(Tile) const {}
  __device__ void finish() const {}

  __device__ void run(Tile tile) const {
    constexpr unsigned kLowest = 0xF180F180;  // twice -2^100
    const Size own = threadIdx.x % kTile, row = tile.top + own;
    Softmax softmax;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      Patch<kBF16> logits;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        logits.rows[i] = load_staged(Shared::staged(panel, own, i * kRun));
        if (RAGGED && tile.column(panel) + i * kRun >= cols) logits.rows[i] = {{kLowest, kLowest, kLowest, kLowest}};
      }
      softmax.absorb(logits);
    }
    if (row < rows) partials[Index(tile.left / kTile) * rows + row] = {softmax.largest, softmax.sum};
  }
};

extern "C" __global__ void PRODUCT_KERNEL product_loss(PRODUCT_PARAMETERS, float2* partials) {
  run({PRODUCT_ARGUMENTS}, [&] { return Epilogue{m, n, partials}; });
}

// A block takes 8 rows, with 32 threads for each.
extern "C" __global__ void __launch_bounds__(256)
    product_losses(Size rows, Size cols, const float2* partials, const void* logits, const int* targets,
                   const float* counted, float* losses, float* log_sums) {
  __shared__ float2 parts[8][33];
  Size row = blockIdx.x * 8 + threadIdx.x % 8;
  Softmax softmax;
#pragma unroll 4
  for (Size tile = threadIdx.x / 8; tile * kTile < cols && row < rows; tile += 32) {
    const float2 part = partials[Index(tile) * rows + row];
    softmax.join(part.x, part.y);
  }
  parts[threadIdx.x % 8][threadIdx.x / 8] = {softmax.largest, softmax.sum};
  __syncthreads();
  const float2 part = parts[threadIdx.x / 32][threadIdx.x % 32];
  const float largest = warp_reduce(part.x, Max()),
              sum = warp_reduce(part.y * exp_below<kFP32>(part.x, largest), Sum());
  row = blockIdx.x * 8 + threadIdx.x / 32;
  if (threadIdx.x % 32 != 0 || row >= rows) return;
  const RowLosses out{losses, log_sums};
  if (counted && counted[row] == 0.0f) return out.ignore(row);
  out.write(row, largest, sum, element<kBF16>(logits, Index(row) * cols + targets[row]));
}
