// Warp-wide PTX instructions of sm_80 and later. Addresses of type unsigned are in shared memory.
#pragma once

namespace ptx {

// dynamic_shared returns the start of the block's dynamic shared memory, a multiple of 1024.
__device__ __forceinline__ unsigned dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char aligned_shared_memory[];
  return static_cast<unsigned>(__cvta_generic_to_shared(aligned_shared_memory));
}

// pack_bf16 rounds two values to nearest even, and keeps NaNs.
__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// exp2 is good to 2 units in the last place, and flushes subnormal results to zero.
__device__ __forceinline__ float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float4 load_shared(unsigned address) {
  float4 v;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "r"(address)
               : "memory");
  return v;
}

// store_if writes 16 bytes of global memory. A branch here could make the assembler treat an enclosing loop as
// divergent, which costs it its uniform registers.
__device__ __forceinline__ void store_if(bool condition, void* to, const unsigned (&words)[4]) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5}; }"
               :
               : "r"(unsigned{condition}), "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// load_matrices reads four 8 x 8 matrices of 16-bit values. Lane i names row i % 8 of matrix i / 8.
__device__ __forceinline__ void load_matrices(unsigned* m, unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(unsigned* m, unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(row)
               : "memory");
}

// store_matrices undoes load_matrices, on sm_90 and later.
__device__ __forceinline__ void store_matrices(unsigned row, const unsigned (&m)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(row), "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
               : "memory");
}

// mma adds the BF16 product of a (16 x 16, 4 registers) and b (16 x 8, 2 registers) to d (4 registers).
__device__ __forceinline__ void mma(float* d, const unsigned* a, const unsigned* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// copy_async starts to copy 16 bytes from global memory.
__device__ __forceinline__ void copy_async(unsigned to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// copy_async_or_clear reads nothing unless inside is set, and then writes zeros.
__device__ __forceinline__ void copy_async_or_clear(void* to, const void* from, bool inside) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
               "l"(from), "r"(inside ? 16 : 0)
               : "memory");
}

__device__ __forceinline__ void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// await_copy_groups waits for all of this thread's groups of copies but the newest Pending.
template <int Pending>
__device__ __forceinline__ void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// await_copies waits for all of this thread's copy_async calls.
__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace ptx
