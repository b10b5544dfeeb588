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

  // arrive_in arrives at the same barrier of a block of the cluster.
  __device__ __forceinline__ void arrive_in(unsigned block) const {
    asm volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at]; }"
                 :
                 : "r"(address), "r"(block)
                 : "memory");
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

// publish_shared shows the copy engine what this thread has written to shared memory, new barriers included.
__device__ __forceinline__ void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// sync_cluster is a barrier for every thread of the cluster.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// meet_cluster is sync_cluster that orders no memory, and so need not wait for stores to land.
__device__ __forceinline__ void meet_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// sync_named is a barrier, from 1 to 15, for that many threads of the block. arrive_named counts without waiting.
__device__ __forceinline__ void sync_named(unsigned barrier, unsigned threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void arrive_named(unsigned barrier, unsigned threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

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

// copy_box_to_pair is copy_box into the same place, and onto the same barrier, of both blocks of a cluster.
__device__ __forceinline__ void copy_box_to_pair(unsigned to, const TensorMap* map, int x, int y, int z,
                                                 Barrier landed) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;"
      :
      : "r"(to), "l"(map), "r"(x), "r"(y), "r"(z), "r"(landed.address), "h"(static_cast<unsigned short>(0b11))
      : "memory");
}

// store_box starts to copy a box out of shared memory. What lies outside the tensor is dropped.
__device__ __forceinline__ void store_box(const TensorMap* map, int x, int y, int z, unsigned from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               :
               : "l"(map), "r"(x), "r"(y), "r"(z), "r"(from)
               : "memory");
}

// await_stores waits until this thread's store_box calls have read their shared memory.
__device__ __forceinline__ void await_stores() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// copy_bytes starts to copy a multiple of 16 bytes from global memory.
__device__ __forceinline__ void copy_bytes(unsigned to, const void* from, unsigned bytes, Barrier landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(to), "l"(from), "r"(bytes), "r"(landed.address)
               : "memory");
}

}  // namespace ptx
