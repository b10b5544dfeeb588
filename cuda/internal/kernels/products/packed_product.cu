// backend.MatMul straight from B's codes, which are decoded in registers and multiplied as BF16.
//
// A block takes tiles of 16 rows of B in turn, and its warps share the depth. B is the first operand of the tensor
// cores' product. The second has 8 columns, each a term of one of A's rows, so 8 * TILES of those cost no more memory
// than one. A sum's order does not matter to the tensor cores, so a lane takes 16 neighbouring bytes of a row.
//
// With STAGED, packed_stage has made the terms, and each 16 rows of A have blocks of their own. Otherwise every
// block makes them for itself in shared memory, while its first codes are on their way.
#include "products/packed_input.cuh"
#include "ptx/mma.cuh"
#include "ptx/overlap.cuh"
#include "quantizers/scales.cuh"

typedef Layout<B_FORMAT> Codes;
constexpr int kTileRows = 16, kChunk = 128 / Codes::bits, kRowBytes = DEPTH * Codes::bits / 8;
// A warp has kRing steps of four chunks under way. A turn is those of all the warps.
constexpr int kSteps = (DEPTH + 4 * kChunk - 1) / (4 * kChunk);
constexpr int kRing = kSteps > (RING - 1) * WARPS ? RING : (kSteps + WARPS - 1) / WARPS;
constexpr int kTurns = (kSteps + kRing * WARPS - 1) / (kRing * WARPS);
// One-byte block scales multiply the codes, which is exact. FP32 ones span whole rows, and multiply the sums.
constexpr bool kScalesCodes = FACTORS == kE4M3 || FACTORS == kE8M0;
constexpr int kChunkScales = kScalesCodes ? kChunk / 16 : 1;

__device__ inline unsigned multiply_pairs(unsigned a, unsigned b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000u));
  return a;
}

// Takes the code at the top of each half. Its magnitude goes to BF16's lowest exponents, subnormal ones included.
__device__ inline unsigned decode_tops(unsigned word) {
  constexpr int kLowest = 7 - Codes::mantissa, kDown = 16 - Codes::bits - kLowest;
  constexpr unsigned kMagnitudes = (((1u << (Codes::bits - 1)) - 1) << kLowest) * 0x10001u;
  return multiply_pairs(word >> kDown & kMagnitudes | word & 0x80008000u, ((254u - Codes::bias) << 7) * 0x10001u);
}

// 16 bytes of a row of B, with the codes of their scales. Outside B, they are zeros.
struct Chunk {
  unsigned words[4], scales[kChunkScales];

  __device__ void load(const char* codes, const BlockScales<FACTORS>& factors, Size row, Size col, bool inside) {
    *this = {};
    if (!inside) return;
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(codes + Index(row) * kRowBytes + col / kChunk * 16));
#pragma unroll
    for (int i = 0; i < kChunkScales && kScalesCodes; ++i)
      scales[i] = static_cast<const unsigned char*>(factors.factors)[factors.index(row, col + 16 * i)];
  }

  // Two values in BF16, in the order of first_of_pair.
  __device__ unsigned pair(int i) const {
    if constexpr (B_FORMAT == kBF16) {
      return words[i];
    } else {
      const unsigned values = decode_tops(words[i / kCodesInHalf] << (16 - (i % kCodesInHalf + 1) * Codes::bits));
      if constexpr (!kScalesCodes) return values;
      const unsigned scale = __float_as_uint(decode<kScalesCodes ? FACTORS : kE8M0>(scales[i / 8 % kChunkScales]));
      return multiply_pairs(values, __byte_perm(scale, scale, 0x3232));
    }
  }
};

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
  extern __shared__ uint4 shared[];
  ptx::let_next_start();
  const int warp = threadIdx.x / 32, quad = threadIdx.x % 32 / 4;
  const BlockScales<FACTORS> factors{block_scales, row_shift, col_shift, DEPTH};
  const auto column = [=](int turn, int i) {
    return Size(((turn * WARPS + warp) * kRing + i) * 4 + threadIdx.x % 4) * kChunk;
  };
  Chunk ring[kRing][2];
  const auto load = [&](Size top, int turn, int i) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Size row = top + 8 * half + quad, col = column(turn, i);
      ring[i][half].load(codes, factors, row, col, row < outer && col < DEPTH);
    }
  };
  Size top = blockIdx.x * kTileRows;
  const Size stride = gridDim.x * kTileRows;
#pragma unroll
  for (int i = 0; i < kRing; ++i) load(top, 0, i);
  // Memory would be idle during the wait, so L2 takes the block's next AHEAD bytes.
  for (Size at = (kTurns > 1 ? 0 : kTileRows * kRowBytes) + 128 * threadIdx.x; at < AHEAD; at += 128 * kThreads) {
    const Index byte = Index(top + at / (kTileRows * kRowBytes) * stride) * kRowBytes + at % (kTileRows * kRowBytes);
    if (byte < Index(outer) * kRowBytes) asm volatile("prefetch.global.L2 [%0];" ::"l"(codes + byte));
  }

  // A thread finishes one element of each tile, and asks early for what that takes.
  const Size first = blockIdx.y * kTileRows, count = min(rows - first, Size(kTileRows)), columns = count * kTerms;
  const Size own_row = threadIdx.x / kTileRows, own_col = threadIdx.x % kTileRows;
  const auto finishes = [&] { return own_row < count && top + own_col < outer; };
  const auto row_scale = [&] { return FACTORS == kFP32 && finishes() ? factors.at(top + own_col, 0) : 1.0f; };
  const auto term = [&](const void* matrix, Size row) {
    return matrix && finishes() ? element<OUT>(matrix, Index(row) * outer + top + own_col) : 0.0f;
  };
  float scale = row_scale();
  ptx::await_earlier();
  float shift = term(bias, 0), added = term(addend, first + own_row);
  const float alpha = (a_scale ? *a_scale : 1.0f) * (b_scale ? *b_scale : 1.0f);

  for (Size row = 0; row < count && !STAGED; ++row) {
    stage_row(shared + row * kTerms * kPitch, Source{SOURCE_ARGUMENTS}, row, gamma, beta, epsilon, rms, zero_centered,
              blockIdx.x == 0 ? stats : nullptr);
    __syncthreads();
  }
  const uint4* terms = STAGED ? staged + Index(first) * kTerms * kPitch : shared;
  // Two sets of (WARPS, columns, 16), so that a tile needs one barrier.
  float* const partials = reinterpret_cast<float*>(shared + (STAGED ? 0 : columns * kPitch));

  for (int parity = 0; top < outer; parity ^= 1) {
    float sums[TILES][4] = {};
#pragma unroll 1
    for (int turn = 0; turn < kTurns; ++turn) {
#pragma unroll
      for (int i = 0; i < kRing; ++i) {
        const Size col = column(turn, i);
#pragma unroll
        for (int run = 0; run < kChunk / kRun; ++run) {
          unsigned a[8];
#pragma unroll
          for (int j = 0; j < 8; ++j) a[j] = ring[i][j % 2].pair(4 * run + j / 2);
#pragma unroll
          for (int tile = 0; tile < TILES; ++tile) {
            const Size n = 8 * tile + quad;
            const uint4 v = n < columns && col < DEPTH ? terms[n * kPitch + col / kRun + run] : uint4{};
            const unsigned b[4] = {v.x, v.y, v.z, v.w};
            ptx::mma(sums[tile], a, b);
            ptx::mma(sums[tile], a + 4, b + 2);
          }
        }
        const bool last = turn == kTurns - 1;
        load(last ? top + stride : top, last ? 0 : turn + 1, i);
      }
    }

    float* const set = partials + parity * WARPS * columns * kTileRows;
#pragma unroll
    for (int i = 0; i < 4 * TILES; ++i) {
      const Size n = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (n < columns) set[(warp * columns + n) * kTileRows + i % 4 / 2 * 8 + quad] = sums[i / 4][i % 4];
    }
    __syncthreads();
    if (finishes()) {
      float totals[kTerms] = {}, total = 0.0f;
#pragma unroll
      for (int i = 0; i < WARPS * kTerms; ++i)
        totals[i % kTerms] += set[(i / kTerms * columns + own_row * kTerms + i % kTerms) * kTileRows + own_col];
#pragma unroll
      for (int i = kTerms - 1; i >= 0; --i) total += totals[i];
      total = total * scale * alpha * (kGuards ? __uint_as_float(terms[(own_row + 1) * kPitch - 1].x) : 1.0f);
      put_element<OUT>(out, Index(first + own_row) * outer + top + own_col, total + shift + added);
    }
    top += stride;
    scale = row_scale(), shift = term(bias, 0), added = term(addend, first + own_row);
  }
}
