// What cuBLASLt cannot do for a MatMul: take unaligned matrices, and apply every epilogue.
// In the kernels over a matrix, blockIdx.x is the row, and blockIdx.y and the threads stride along it.

typedef long long Index;

__device__ inline Index first_in_row() { return Index(blockIdx.y) * blockDim.x + threadIdx.x; }
__device__ inline Index stride_in_row() { return Index(gridDim.y) * blockDim.x; }

// dst[r][c] = src[r][c] within rows x cols, and 0 beyond. dst's rows are multiples of 16 bytes.
template <typename T>
__device__ void pad(const void* __restrict__ src, Index rows, Index cols, void* __restrict__ dst, Index dst_cols) {
  constexpr int kRun = 16 / sizeof(T);
  struct alignas(16) Run {
    T elements[kRun];
  };
  const Index row = blockIdx.x;
  const T* src_row = static_cast<const T*>(src) + row * cols;
  T* dst_row = static_cast<T*>(dst) + row * dst_cols;
  for (Index col = first_in_row() * kRun; col < dst_cols; col += stride_in_row() * kRun) {
    Run run;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      run.elements[i] = row < rows && col + i < cols ? src_row[col + i] : T(0);
    }
    *reinterpret_cast<Run*>(dst_row + col) = run;
  }
}

extern "C" __global__ void matmul_pad(const void* src, Index rows, Index cols, void* dst, Index dst_cols, int bits) {
  if (bits == 8) {
    pad<char>(src, rows, cols, dst, dst_cols);
  } else if (bits == 16) {
    pad<short>(src, rows, cols, dst, dst_cols);
  } else {
    pad<int>(src, rows, cols, dst, dst_cols);
  }
}

extern "C" __global__ void matmul_join_scales(const float* a, const float* b, float* product) { *product = *a * *b; }

__device__ inline float load_element(const void* values, Index at, bool bf16) {
  return bf16 ? __uint_as_float(unsigned(static_cast<const unsigned short*>(values)[at]) << 16)
              : static_cast<const float*>(values)[at];
}

// out = product + bias + addend, without the product's padding. bias and addend are optional, and addend may be out.
extern "C" __global__ void matmul_finish(const void* __restrict__ product, Index product_cols, int product_bf16,
                                         const void* __restrict__ bias, const void* addend, void* out, Index cols,
                                         int out_bf16) {
  const Index row = blockIdx.x;
#pragma unroll 4
  for (Index col = first_in_row(); col < cols; col += stride_in_row()) {
    const Index at = row * cols + col;
    float sum = load_element(product, row * product_cols + col, product_bf16);
    if (bias) sum += load_element(bias, col, out_bf16);
    if (addend) sum += load_element(addend, at, out_bf16);
    if (out_bf16) {
      unsigned short code;
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(sum));
      static_cast<unsigned short*>(out)[at] = code;
    } else {
      static_cast<float*>(out)[at] = sum;
    }
  }
}
