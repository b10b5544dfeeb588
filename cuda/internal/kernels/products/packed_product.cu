// backend.MatMul straight from B's codes, which are decoded in registers and multiplied as BF16.
//
// A block takes tiles of 16 rows of B in turn, and its warps share the depth. B is the first operand of the tensor
// cores' product. Each column of the second is a term of one of A's rows, so up to ROWS of those cost no more memory
// than one. A sum's order does not matter to the tensor cores, so a lane takes 16 neighbouring bytes of a row.
//
// Each lane copies its own codes, RING steps ahead, into shared memory: so no barrier stands between a copy and its
// use, and the first ones are under way before the kernel that makes A has ended.
//
// With STAGED, packed_stage has made the terms, and each ROWS rows of A have blocks of their own. Otherwise every
// block makes them for itself.
#include "products/packed_input.cuh"
#include "ptx/mma.cuh"
#include "ptx/overlap.cuh"

constexpr int kTileRows = 16, kColumns = ROWS * kTerms, kColumnTiles = (kColumns + 7) / 8;
constexpr int kOwnSteps = (kSteps + WARPS - 1) / WARPS;

extern "C" __global__ void __launch_bounds__(kThreads) packed_stage(SOURCE_PARAMETERS, NORM_PARAMETERS, uint4* staged) {
  ptx::let_next_start();
  ptx::await_earlier();
  stage_row(staged + Index(blockIdx.x) * kTerms * kPitch, Source{SOURCE_ARGUMENTS}, blockIdx.x, gamma, beta, epsilon,
            rms, zero_centered, stats);
}

extern "C" __global__ void __launch_bounds__(kThreads, BLOCKS)
    packed_product(SOURCE_PARAMETERS, NORM_PARAMETERS, const uint4* staged, Size outer, const char* codes,
                   const void* block_scales, int row_shift, int col_shift, const float* a_scale, const float* b_scale,
                   const void* bias, const void* addend, void* out) {
  // The ring is (RING, 2, kThreads). Then come any terms, and the warps' sums: (TURN, WARPS, kColumns, kTileRows).
  extern __shared__ uint4 shared[];
  uint4* const ring = shared + threadIdx.x;
  uint4* const own_terms = shared + RING * 2 * kThreads;
  float* const partials = reinterpret_cast<float*>(own_terms + (STAGED ? 0 : kColumns * kPitch));
  ptx::let_next_start();

  const int warp = threadIdx.x / 32, quad = threadIdx.x % 32 / 4;
  const Size stride = gridDim.x * kTileRows, first_col = warp * kOwnSteps * kStep + threadIdx.x % 4 * kChunk;
  const char* const own_codes = codes + first_col / kChunk * 16;
  const auto holds = [=](int step) { return WARPS * kOwnSteps * kStep == DEPTH || first_col + step * kStep < DEPTH; };
  // Starts on the step that lies so many after a tile's first. Outside B, the codes are zeros.
  const auto fetch = [&](int slot, Size top, int ahead) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Size row = top + ahead / kOwnSteps * stride + 8 * half + quad;
      ptx::copy_async_or_clear(ring + (2 * slot + half) * kThreads,
                               own_codes + Index(row) * kRowBytes + ahead % kOwnSteps * 64,
                               row < outer && holds(ahead % kOwnSteps));
    }
    ptx::end_copy_group();
  };
  Size top = blockIdx.x * kTileRows;
#pragma unroll
  for (int i = 0; i < RING; ++i) fetch(i, top, i);

  // After each TURN tiles, a thread finishes one element of them. It asks early for what that takes.
  const BlockScales<FACTORS> factors{block_scales, row_shift, col_shift, DEPTH};
  const Size own_tile = threadIdx.x / (ROWS * kTileRows), own_row = threadIdx.x / kTileRows % ROWS;
  const Size out_row = blockIdx.y * ROWS + own_row;
  Size out_col = top + own_tile * stride + threadIdx.x % kTileRows;
  const auto finishes = [&] { return own_tile < TURN && out_row < rows && out_col < outer; };
  const auto row_scale = [&] { return FACTORS == kFP32 && finishes() ? factors.at(out_col, 0) : 1.0f; };
  const auto term = [&](const void* matrix, Size row) {
    return matrix && finishes() ? element<OUT>(matrix, Index(row) * outer + out_col) : 0.0f;
  };
  float scale = row_scale();
  if (NORM && !STAGED && threadIdx.x * 32 < DEPTH) prefetch_line(gamma + threadIdx.x * 32);
  ptx::await_earlier();

#pragma unroll 1
  for (Size row = 0; row < (ROWS == 1 ? 1 : rows) && !STAGED; ++row) {
    stage_row(own_terms + row * kTerms * kPitch, Source{SOURCE_ARGUMENTS}, row, gamma, beta, epsilon, rms,
              zero_centered, blockIdx.x == 0 ? stats : nullptr);
    __syncthreads();
  }
  // A column that stands for no row of A may hold anything: it touches no other.
  const uint4* const terms = STAGED ? staged + Index(blockIdx.y) * kColumns * kPitch : own_terms;

  for (int slot = 0; top < outer; out_col += TURN * stride, scale = row_scale()) {
    const float shift = term(bias, 0), added = term(addend, out_row);
    const float first_scale = a_scale ? *a_scale : 1.0f, second_scale = b_scale ? *b_scale : 1.0f;
#pragma unroll 1
    for (int tile = 0; tile < TURN && top < outer; ++tile, top += stride) {
      float sums[kColumnTiles][4] = {};
#pragma unroll(kOwnSteps <= 8 ? kOwnSteps : 1)
      for (int step = 0; step < kOwnSteps; ++step, slot = (slot + 1) % RING) {
        ptx::await_copy_groups<RING - 1>();
        const Size col = first_col + step * kStep;
        const auto chunk = [&](int half) {
          return Chunk(ring[(2 * slot + half) * kThreads], factors, min(top + 8 * half + quad, outer - 1),
                       min(col, DEPTH - kChunk));
        };
        const Chunk halves[2] = {chunk(0), chunk(1)};
#pragma unroll
        for (int run = 0; run < kChunk / kRun && (kSteps % WARPS == 0 || warp * kOwnSteps + step < kSteps); ++run) {
          unsigned a[8];
#pragma unroll
          for (int j = 0; j < 8; ++j) a[j] = halves[j % 2].pair(4 * run + j / 2);
#pragma unroll
          for (int n = 0; n < kColumnTiles; ++n) {
            const uint4 v =
                (terms + min(8 * n + quad, kColumns - 1) * kPitch + first_col / kRun)[step * kStep / kRun + run];
            const unsigned b[4] = {v.x, v.y, v.z, v.w};
            ptx::mma(sums[n], a, b);
            ptx::mma(sums[n], a + 4, b + 2);
          }
        }
        fetch(slot, top, step + RING);
      }
      float* const own = partials + ((tile * WARPS + warp) * kColumns + threadIdx.x % 4 * 2) * kTileRows + quad;
#pragma unroll
      for (int i = 0; i < 4 * kColumnTiles; ++i) {
        const int n = i / 4 * 8 + i % 2;
        if (n + threadIdx.x % 4 * 2 < kColumns) own[n * kTileRows + i % 4 / 2 * 8] = sums[i / 4][i % 4];
      }
    }
    __syncthreads();
    if (finishes()) {
      const float* own =
          partials + (own_tile * WARPS * kColumns + own_row * kTerms) * kTileRows + threadIdx.x % kTileRows;
      float totals[kTerms] = {}, total = 0.0f;
#pragma unroll
      for (int i = 0; i < WARPS * kTerms; ++i)
        totals[i % kTerms] += own[(i / kTerms * kColumns + i % kTerms) * kTileRows];
#pragma unroll
      for (int i = kTerms - 1; i >= 0; --i) total += totals[i];
      total = total * scale * (first_scale * second_scale);
      if constexpr (kGuards) total *= __uint_as_float(terms[(own_row + 1) * kPitch - 1].x);
      put_element<OUT>(out, Index(out_row) * outer + out_col, total + shift + added);
    }
    if (top < outer) __syncthreads();
  }
  ptx::await_copies();
}
