// backend.View: a run of one input of a formula, or of a scattered output.
#pragma once
#include "common/rounding.cuh"

// What a view holds, where that is no Format.
enum Content { kIntegers = 100, kPositions, kUniform };

// Where a run's elements lie: in a matrix of the same shape, side by side and aligned, all at one place, anywhere, or
// in the tile of a product that is under way (see products/product_cast.cu).
enum Spacing { kWhole, kAdjacent, kRepeated, kScattered, kStaged };

// A view's handle is the address of its place 0, or the key of its random bits.
struct Extent {
  Size rows, cols;
  unsigned draw;

  __device__ bool holds(Size row, Size col) const { return row < rows && col < cols; }
};

// Loading and unpacking are apart, so that a kernel can start many loads before it waits for one. place(row, col)
// locates an element. Outside the matrix, a run from memory is zeros.
template <int F, int How>
struct Input {
  static constexpr bool kPacked = How == kWhole || (How == kAdjacent && F != kUniform && F != kPositions);
  static constexpr int kHeld = kPacked ? F : int(kFP32);
  Run<kHeld> run;

  template <typename Place>
  __device__ void load(Seed handle, const Extent& in, Size row, Size col, Place place) {
    const char* data = reinterpret_cast<const char*>(handle);
    if constexpr (How == kWhole) {
      run = Matrix<F>{data, in.rows, in.cols}.load(row, col);
    } else if constexpr (kPacked) {
      run = Matrix<F>{data + place(row, col) * (Layout<F>::bits / 8), in.holds(row, col), kRun}.load(0, 0);
    } else if constexpr (How == kAdjacent && F == kPositions) {
      const float first = float(unsigned(handle + place(row, col)));
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.words[j] = __float_as_uint(first + j);
    } else if constexpr (How == kAdjacent) {
      const RandomBits bits = random_bits(handle, in, place(row, col));
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.words[j] = __float_as_uint(bits[j] * 0x1p-16f);
    } else {
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        run.words[j] = How == kRepeated && j > 0 ? run.words[0]
                       : in.holds(row, col + j)  ? __float_as_uint(one(handle, in, place(row, col + j)))
                                                 : 0;
      }
    }
  }

 private:
  __device__ static RandomBits random_bits(Seed key, const Extent& in, Index at) {
    return RandomBits(key, 0, in.draw, at / kUniformRow, at % kUniformRow);
  }

  __device__ static float one(Seed handle, const Extent& in, Index at) {
    if constexpr (F == kPositions) {
      return float(Index(handle) + at);
    } else if constexpr (F == kUniform) {
      return random_bits(handle, in, at)[at % kRun] * 0x1p-16f;
    } else if constexpr (F == kIntegers) {
      return float(reinterpret_cast<const int*>(handle)[at]);
    } else {
      return element<F>(reinterpret_cast<const void*>(handle), at);
    }
  }
};

template <int F, int How, typename Place>
__device__ inline void prefetch_input(Seed handle, const Extent& in, Size row, Size col, Place place) {
  if (How > kAdjacent || F >= kIntegers || !in.holds(row, col)) return;
  const Index at = How == kWhole ? Index(row) * in.cols + col : place(row, col);
  prefetch_line(reinterpret_cast<const char*>(handle) + at * (Layout<F>::bits / 8));
}

// Writes a run to a view in FP32 or BF16.
template <int F, int How, typename Place>
__device__ inline void store_view(char* data, const Extent& in, Size row, Size col, Place place, const Values& values) {
  typedef typename Unit<Layout<F>::bits>::Type Code;
  if constexpr (How == kWhole) {
    Matrix<F>{data, in.rows, in.cols}.write(row, col, values);
  } else if constexpr (How == kAdjacent) {
    Matrix<F>{data + place(row, col) * sizeof(Code), in.holds(row, col), kRun}.write(0, 0, values);
  } else {
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      if (in.holds(row, col + j)) put_element<F>(data, place(row, col + j), values[j]);
    }
  }
}
