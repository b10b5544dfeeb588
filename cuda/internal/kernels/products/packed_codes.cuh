// The second factor of packed_product.cu: 16 bytes of a row at a time, decoded to pairs of BF16.
#pragma once
#include "quantizers/scales.cuh"

typedef Layout<B_FORMAT> Codes;
// A lane takes a chunk of a row, and four lanes a step.
constexpr int kChunk = 128 / Codes::bits, kStep = 4 * kChunk, kSteps = (DEPTH + kStep - 1) / kStep;
constexpr int kRowBytes = DEPTH * Codes::bits / 8;
// One-byte block scales multiply the codes, which is exact. FP32 ones span whole rows, and multiply the sums.
constexpr bool kScalesCodes = FACTORS == kE4M3 || FACTORS == kE8M0;

// The two elements of a run that make its pair i. In FP4 they come from the two halves of 32 bits.
__device__ constexpr int element_of_pair(int i, int which) { return Codes::bits == 4 ? i + 4 * which : 2 * i + which; }

__device__ inline unsigned multiply_pairs(unsigned a, unsigned b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000u));
  return a;
}

struct Chunk {
  unsigned words[4], scales[Codes::bits == 4 ? 2 : 1];

  __device__ Chunk(uint4 bytes, const BlockScales<FACTORS>& factors, Size row, Size col)
      : words{bytes.x, bytes.y, bytes.z, bytes.w} {
#pragma unroll
    for (int i = 0; i < kChunk / 16 && kScalesCodes; ++i)
      scales[i] = __byte_perm(__float_as_uint(factors.at(row, col + 16 * i)), 0, 0x3232);
  }

  // A code's magnitude goes to BF16's lowest exponents, subnormal ones included, and a power of two lifts it from
  // there.
  __device__ unsigned pair(int i) const {
    if constexpr (B_FORMAT == kBF16) return words[i];
    constexpr int kLowest = 7 - Codes::mantissa;
    constexpr unsigned kSigns = 0x80008000u, kMagnitudes = (((1u << (Codes::bits - 1)) - 1) << kLowest) * 0x10001u;
    unsigned lowered;
    if constexpr (Codes::bits == 8) {
      asm("prmt.b32 %0, %1, 0, %2;"
          : "=r"(lowered)
          : "r"(words[i / 2]), "r"(i % 2 ? 0xB3A2 : 0x9180));  // extends signs
      lowered = lowered << kLowest & (kSigns | kMagnitudes);
    } else {
      const unsigned tops = words[i / 4 % 4] << (12 - i % 4 * 4);
      lowered = tops >> (12 - kLowest) & kMagnitudes | tops & kSigns;
    }
    const unsigned values = multiply_pairs(lowered, ((254u - Codes::bias) << 7) * 0x10001u);
    return kScalesCodes ? multiply_pairs(values, scales[i / 8]) : values;
  }
};
