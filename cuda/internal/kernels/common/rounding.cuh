// The roundings that the hardware lacks, as in internal/numeric/rounding.go.
#pragma once
#include "common/matrix.cuh"

// Sixteen bits for each element of a run, from Philox4x32-10.
struct RandomBits {
  unsigned words[4];

  __device__ RandomBits(Seed seed, unsigned stream, unsigned draw, Size row, Size col)
      : words{unsigned(col / kRun), unsigned(row), stream, draw} {
    unsigned key0 = seed, key1 = seed >> 32;
#pragma unroll
    for (int round = 0; round < 10; ++round) {
      const Seed first = Seed(0xD2511F53u) * words[0], second = Seed(0xCD9E8D57u) * words[2];
      words[0] = unsigned(second >> 32) ^ words[1] ^ key0;
      words[1] = second;
      words[2] = unsigned(first >> 32) ^ words[3] ^ key1;
      words[3] = first;
      key0 += 0x9E3779B9u;
      key1 += 0xBB67AE85u;
    }
  }

  __device__ unsigned operator[](int j) const { return words[j / 2] >> (j % 2 * 16) & 0xFFFF; }
};

// Adds a share of its interval to each magnitude, from the upper 8 of its random bits, and truncates.
__device__ inline unsigned encode_e2m1_stochastic(const Values& y, const RandomBits& random) {
  return pack_fp4(y, 0, [&](int j) {
    constexpr float kByteAt = kWholeNumbers / 512;  // where a float's last byte counts 512ths
    const float half_share =
        __uint_as_float(__byte_perm(random.words[j / 2], __float_as_uint(kByteAt), j % 2 ? 0x7653 : 0x7651)) - kByteAt;
    const float magnitude = fminf(fabsf(y[j]), 6.0f),
                raised = fmaf(twice_interval<kE2M1>(magnitude), half_share, magnitude);
    return __float_as_uint(__fmul_rz(raised, lowering<kE2M1>())) >> 22;
  });
}

// NaN lies beyond every midpoint, and zero has no sign.
__device__ inline unsigned encode_e2m1_ties_up(float y) {
  const float magnitude = fabsf(y);
  const auto beyond = [&](float midpoint) { return unsigned(!(magnitude <= midpoint) || y == midpoint); };
  const unsigned code =
      beyond(0.25f) + beyond(0.75f) + beyond(1.25f) + beyond(1.75f) + beyond(2.5f) + beyond(3.5f) + beyond(5.0f);
  return code != 0 && y < 0.0f ? code | 8 : code;
}

__device__ inline float round_to_fp16_precision(float x, unsigned random) {
  return __uint_as_float((__float_as_uint(x) + (random >> 3)) & ~0x1FFFu);
}
