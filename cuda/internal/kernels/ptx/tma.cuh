// Hopper's copy engine, and the shared-memory barriers on which its copies complete.
#pragma once

namespace ptx {

// TensorMap is the driver's opaque description of a tensor and of the boxes that are copied out of it.
struct alignas(64) TensorMap {
  unsigned char bytes[128];
};

// Barrier is 8 bytes of shared memory. A phase ends when all have arrived and all expected bytes have landed.
struct Barrier {
  unsigned address;

  __device__ __forceinline__ void init(unsigned arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // await returns once the latest phase of this parity has ended. On a new barrier, parity 1 has.
  __device__ __forceinline__ void await(unsigned parity) const {
    asm volatile(
        "{\n"
        ".reg .pred ended;\n"
        "again:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again;\n"
        "}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// publish_barriers shows the barriers that this thread has initialised to the copy engine.
__device__ __forceinline__ void publish_barriers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// elect is true in one thread of a warp. Unlike a test of the lane, it lets the compiler issue copies without a loop.
__device__ __forceinline__ bool elect() {
  unsigned elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

// acquire must precede a thread's use of a map that the host wrote to global memory.
__device__ __forceinline__ void acquire(const TensorMap* map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
}

// copy_box starts to copy the box at (x, y, z), innermost first. What lies outside the tensor becomes zero.
__device__ __forceinline__ void copy_box(unsigned to, const TensorMap* map, int x, int y, int z, Barrier landed) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
      :
      : "r"(to), "l"(map), "r"(x), "r"(y), "r"(z), "r"(landed.address)
      : "memory");
}

// copy_bytes starts to copy a multiple of 16 bytes from global memory.
__device__ __forceinline__ void copy_bytes(unsigned to, const void* from, unsigned bytes, Barrier landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(to), "l"(from), "r"(bytes), "r"(landed.address)
               : "memory");
}

}  // namespace ptx
