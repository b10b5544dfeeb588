// Programmatic dependent launch, on sm_90: a kernel whose launch asks for it starts while those before it still run.
// Until await_earlier returns, it may only read what none of them writes. Without that launch, these do nothing.
#pragma once

namespace ptx {

__device__ __forceinline__ void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void await_earlier() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace ptx
