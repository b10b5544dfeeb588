// The asynchronous BF16 and FP8 products of sm_90a, which a warpgroup (4 warps) issues together.
#pragma once

namespace ptx {

// Descriptor locates an operand in shared memory: rows of 128 bytes, swizzled, from a multiple of 1024 on.
struct Descriptor {
  unsigned low;

  // panel_bytes separates the groups of 64 columns of a transposed operand.
  __device__ __forceinline__ static Descriptor at(unsigned address, unsigned panel_bytes) {
    return {(address >> 4) + (panel_bytes >> 4 << 16)};
  }
  __device__ __forceinline__ Descriptor operator+(unsigned bytes) const { return {low + (bytes >> 4)}; }

  // kGroupBytes separates the groups of 8 rows.
  template <unsigned kGroupBytes = 1024>
  __device__ __forceinline__ unsigned long long bits() const {
    constexpr unsigned kSwizzle128 = 1 << 30;
    unsigned long long both;
    asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "n"(kSwizzle128 | kGroupBytes >> 4));
    return both;
  }
};

#define WGMMA_D32                                                          \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_D64                                                                    \
  WGMMA_D32                                                                          \
  ", "                                                                               \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_BIND4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WGMMA_BIND16(i) WGMMA_BIND4(i), WGMMA_BIND4(i + 4), WGMMA_BIND4(i + 8), WGMMA_BIND4(i + 12)
#define WGMMA_BIND32 WGMMA_BIND16(0), WGMMA_BIND16(16)
#define WGMMA_BIND64 WGMMA_BIND32, WGMMA_BIND16(32), WGMMA_BIND16(48)

// WGMMA numbers its inputs after the accumulators: add, kRowMajor, b, and then a.
#define WGMMA(n, count, operands, ...)                                                                          \
  asm volatile("{ .reg .pred add; setp.ne.u32 add, %" #count                                                    \
               ", 0;"                                                                                           \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" WGMMA_D##count "}, " operands "; }" \
               : WGMMA_BIND##count                                                                              \
               : "r"(unsigned{add}), "n"(int{kRowMajor}), "l"(b.bits()), __VA_ARGS__)

// wgmma starts d = a b, or d += a b, for a 64 x 16 fragment a and 2 * kCount columns. Each row of b's memory is a
// column of b or, with kRowMajor, a row.
template <bool kRowMajor, int kCount>
__device__ __forceinline__ void wgmma(float (&d)[kCount], const unsigned* a, Descriptor b, bool add) {
  static_assert(kCount == 32 || kCount == 64);
  if constexpr (kCount == 32) {
    WGMMA(64, 32, "{%35, %36, %37, %38}, %34, add, 1, 1, %33", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
  } else {
    WGMMA(128, 64, "{%67, %68, %69, %70}, %66, add, 1, 1, %65", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
  }
}

// This form reads a from shared memory too, and b by columns.
__device__ __forceinline__ void wgmma(float (&d)[32], Descriptor a, Descriptor b, bool add) {
  constexpr bool kRowMajor = false;
  WGMMA(64, 32, "%35, %34, add, 1, 1, 0, %33", "l"(a.bits()));
}

#define WGMMA_FP8(formats)                                                                              \
  asm volatile(                                                                                         \
      "{ .reg .pred add; setp.ne.u32 add, %64, 0;"                                                      \
      "wgmma.mma_async.sync.aligned.m64n128k32.f32." formats " {" WGMMA_D64 "}, %65, %66, add, 1, 1; }" \
      : WGMMA_BIND64                                                                                    \
      : "r"(unsigned{add}), "l"(a), "l"(b))

// wgmma_fp8 starts d = a bᵀ, or d += a bᵀ, given the Descriptor bits of 64 x 32 and 128 x 32 codes. At most one is
// E5M2.
template <bool kE5M2InA, bool kE5M2InB>
__device__ __forceinline__ void wgmma_fp8(float (&d)[64], unsigned long long a, unsigned long long b, bool add) {
  static_assert(!kE5M2InA || !kE5M2InB);
  if constexpr (kE5M2InA) {
    WGMMA_FP8("e5m2.e4m3");
  } else if constexpr (kE5M2InB) {
    WGMMA_FP8("e4m3.e5m2");
  } else {
    WGMMA_FP8("e4m3.e4m3");
  }
}

// pin keeps the compiler from moving the computation or the use of values across this point.
template <int kCount>
__device__ __forceinline__ void pin(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin(unsigned (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) asm volatile("" : "+r"(values[i])::"memory");
}

// demand is a use of values that the assembler cannot see through, as it does through pin: a store that a grid of one
// dimension never makes.
template <class T, int kCount>
__device__ __forceinline__ void demand(const T (&values)[kCount]) {
  unsigned digest = 0;
#pragma unroll
  for (T value : values) digest ^= reinterpret_cast<unsigned&>(value);
  asm volatile("{ .reg .pred never; setp.gt.u32 never, %0, 1; @never st.volatile.shared.u32 [%0], %1; }"
               :
               : "r"(gridDim.z), "r"(digest)
               : "memory");
}

// wgmma_begin orders earlier writes of registers before the products that follow.
__device__ __forceinline__ void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// wgmma_commit closes a batch of products.
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// wgmma_await waits for all but the latest kPending batches.
template <int kPending>
__device__ __forceinline__ void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// shrink_registers leaves each thread of a warpgroup with kCount registers; grow_registers takes what that frees.
template <int kCount>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace ptx
