// A thread's 8 x 8 elements. BF16 stays packed in pairs, which halves both the registers and the work of an amax.
#pragma once
#include "common/matrix.cuh"

template <int F>
struct Patch {
  static constexpr int kWords = Run<F>::kWords;
  Run<F> rows[kRun];

  // For FP32, BF16 and FP8.
  __device__ Patch transposed() const {
    Patch to;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) to.rows[i].words[w] = gather(i, w);
    }
    return to;
  }

  // The amaxes below skip NaN.
  __device__ float row_amax(int i) const { return fold(raise_by_run(0, rows[i])); }

  __device__ float amax() const {
    unsigned largest = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) largest = raise_by_run(largest, rows[i]);
    return fold(largest);
  }

  __device__ void column_amaxes(Values& amaxes) const {
    Run<F> largest = {};
#pragma unroll
    for (int i = 0; i < kRun * kWords; ++i) {
      largest.words[i % kWords] = raise(largest.words[i % kWords], rows[i / kWords].words[i % kWords]);
    }
    largest.unpack(amaxes);
#pragma unroll
    for (int j = 0; j < kRun; ++j) amaxes[j] = fabsf(amaxes[j]);
  }

  // NaN if any element is not finite, as probe() gives.
  __device__ float probed() const {
    unsigned sum = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum = probe_run(sum, rows[i]);
    return fold_probe(sum);
  }

  // These four let a kernel keep an amax and a probe across patches, each in a word that starts at zero.
  __device__ static unsigned raise_by_run(unsigned largest, const Run<F>& run) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) largest = raise(largest, run.words[w]);
    return largest;
  }

  __device__ static float fold(unsigned word) {
    return F == kBF16 ? fmaxf(fabsf(decode<kBF16>(word)), fabsf(decode<kBF16>(word >> 16))) : __uint_as_float(word);
  }

  __device__ static unsigned probe_run(unsigned sum, const Run<F>& run) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      if constexpr (F == kBF16) {
        asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(sum) : "r"(run.words[w]), "r"(0));
      } else {
        sum = __float_as_uint(probe(__uint_as_float(sum), __uint_as_float(run.words[w])));
      }
    }
    return sum;
  }

  __device__ static float fold_probe(unsigned sum) {
    return F == kBF16 ? decode<kBF16>(sum) + decode<kBF16>(sum >> 16) : __uint_as_float(sum);
  }

 private:
  // Word w of column j.
  __device__ unsigned gather(int j, int w) const {
    if constexpr (F == kFP32) {
      return rows[w].words[j];
    } else if constexpr (F == kBF16) {
      return __byte_perm(rows[2 * w].words[j / 2], rows[2 * w + 1].words[j / 2], j % 2 ? 0x7632 : 0x5410);
    } else {
      // Neighbouring columns share these two, so a byte costs half an instruction.
      const unsigned pick = j % 4 < 2 ? 0x5140 : 0x7362;
      const unsigned upper = __byte_perm(rows[4 * w].words[j / 4], rows[4 * w + 1].words[j / 4], pick);
      const unsigned lower = __byte_perm(rows[4 * w + 2].words[j / 4], rows[4 * w + 3].words[j / 4], pick);
      return __byte_perm(upper, lower, j % 2 ? 0x7632 : 0x5410);
    }
  }

  // Raises the magnitude of each element of largest to that of word's. Its sign means nothing.
  __device__ static unsigned raise(unsigned largest, unsigned word) {
    if constexpr (F == kBF16) {
#if __CUDA_ARCH__ >= 860
      asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(largest) : "r"(word));
#else
      asm("max.bf16x2 %0, %0, %1;" : "+r"(largest) : "r"(word & 0x7FFF7FFFu));
#endif
      return largest;
    } else {
      return __float_as_uint(fmaxf(__uint_as_float(largest), fabsf(__uint_as_float(word))));
    }
  }
};
