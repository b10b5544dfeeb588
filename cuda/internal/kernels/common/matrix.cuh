// Memory is read and written in runs: eight neighbours in a row, from a column that is a multiple of eight.
//
// ALIGNED promises that rows are whole runs and that each run is aligned for one vector access. Otherwise runs move an
// element at a time. A kernel that never reaches outside a matrix may say so with INSIDE.
#pragma once
#include "common/fp4.cuh"

#ifndef INSIDE
#define INSIDE false
#endif

typedef float Values[kRun];

template <int F>
struct Run {
  static constexpr int kBits = Layout<F>::bits, kWords = kBits / 4;
  unsigned words[kWords];

  __device__ static Run of(const Values& values) {
    Run run = {};
    if constexpr (kBits == 4) {
      run.words[0] = encode_fp4<F>(values);
    } else if constexpr (F == kFP32) {
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.words[j] = __float_as_uint(values[j]);
    } else {
#pragma unroll
      for (int j = 0; j < kRun; j += 2)
        run.words[j * kBits / 32] |= encode_pair<F>(values[j], values[j + 1]) << (j * kBits % 32);
    }
    return run;
  }

  __device__ void unpack(Values& values) const {
#pragma unroll
    for (int j = 0; j < kRun; j += 2) {
      if constexpr (F == kFP32) {
        values[j] = __uint_as_float(words[j]);
        values[j + 1] = __uint_as_float(words[j + 1]);
      } else {
        decode_pair<F>(words[j * kBits / 32] >> (j * kBits % 32), values[j], values[j + 1]);
      }
    }
  }
};

template <int F>
__device__ inline void round_run(Values& values) {
  Run<F>::of(values).unpack(values);
}

template <int Bits>
struct Unit {
  typedef unsigned char Type;
};
template <>
struct Unit<16> {
  typedef unsigned short Type;
};
template <>
struct Unit<32> {
  typedef unsigned Type;
};

// A dense row-major matrix. Outside it, loads give zeros and stores do nothing.
template <int F>
struct Matrix {
  static constexpr int kBits = Layout<F>::bits, kWords = Run<F>::kWords;
  typedef typename Unit<kBits>::Type Piece;
  static constexpr int kPieceBits = 8 * sizeof(Piece), kPerPiece = kPieceBits / kBits;

  const void* data;
  Size rows, cols;

  __device__ Matrix(const void* data, Size rows, Size cols) : data(data), rows(rows), cols(cols) {}

  __device__ char* at(Size row, Size col) const {
    const Size row_bytes = kBits == 4 ? (cols + 1) / 2 : cols * (kBits / 8);
    char* top = static_cast<char*>(const_cast<void*>(data)) + col / kRun * kBits;
    __builtin_assume(__isGlobal(top));
    return top + Index(row) * row_bytes;
  }

  __device__ Run<F> load(Size row, Size col) const {
    Run<F> run = {};
    if (!INSIDE && (row >= rows || col >= cols)) return run;
    const char* from = at(row, col);
    if constexpr (!ALIGNED) {
#pragma unroll
      for (int i = 0; i < kRun / kPerPiece; ++i) {
        const unsigned piece = col + i * kPerPiece < cols ? reinterpret_cast<const Piece*>(from)[i] : 0;
        run.words[i * kPieceBits / 32] |= piece << (i * kPieceBits % 32);
      }
    } else if constexpr (kWords == 1) {
      run.words[0] = *reinterpret_cast<const unsigned*>(from);
    } else if constexpr (kWords == 2) {
      const uint2 v = *reinterpret_cast<const uint2*>(from);
      run = {{v.x, v.y}};
    } else {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        const uint4 v = reinterpret_cast<const uint4*>(from)[i / 4];
        run.words[i] = v.x, run.words[i + 1] = v.y, run.words[i + 2] = v.z, run.words[i + 3] = v.w;
      }
    }
    return run;
  }

  __device__ void store(Size row, Size col, const Run<F>& run) const {
    if (!INSIDE && (row >= rows || col >= cols)) return;
    char* to = at(row, col);
    if constexpr (!ALIGNED) {
#pragma unroll
      for (int i = 0; i < kRun / kPerPiece; ++i) {
        const int left = cols - col - i * kPerPiece;
        const Piece piece = run.words[i * kPieceBits / 32] >> (i * kPieceBits % 32);
        if (left > 0) reinterpret_cast<Piece*>(to)[i] = left < kPerPiece ? piece & 15 : piece;
      }
    } else if constexpr (kWords == 1) {
      *reinterpret_cast<unsigned*>(to) = run.words[0];
    } else if constexpr (kWords == 2) {
      *reinterpret_cast<uint2*>(to) = make_uint2(run.words[0], run.words[1]);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        reinterpret_cast<uint4*>(to)[i / 4] =
            make_uint4(run.words[i], run.words[i + 1], run.words[i + 2], run.words[i + 3]);
      }
    }
  }

  __device__ void read(Size row, Size col, Values& values) const { load(row, col).unpack(values); }
  __device__ void write(Size row, Size col, const Values& values) const { store(row, col, Run<F>::of(values)); }
};

// Whether element j of the run at col lies within a row of cols elements.
__device__ inline bool within(Size col, int j, Size cols) { return col + (ALIGNED ? 0 : j) < cols; }

__device__ inline float run_amax(const Values& values, float amax) {
#pragma unroll
  for (int j = 0; j < kRun; ++j) amax = fmaxf(amax, fabsf(values[j]));
  return amax;
}

__device__ inline void scale_run(Values& values, float factor) {
#pragma unroll
  for (int j = 0; j < kRun; ++j) values[j] *= factor;
}

__device__ inline void add_run(Values& sums, const Values& values) {
#pragma unroll
  for (int j = 0; j < kRun; ++j) sums[j] += values[j];
}
