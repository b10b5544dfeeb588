// Kernels that show what the runtime gives a launch.

extern "C" __global__ void echo(unsigned long long* out, const void* absent, long long a, int b, unsigned c,
                                unsigned long long d, float e, int f) {
  const unsigned long long values[] = {(unsigned long long)absent, (unsigned long long)a, (unsigned long long)b, c, d,
                                       __float_as_uint(e),         (unsigned long long)f};
  for (int i = 0; i < 7; ++i) out[i] = values[i];
}

extern "C" __global__ void count_threads(unsigned* count) { atomicAdd(count, 1); }

// Adds the word that table points to, after a trip through the far end of shared memory.
extern "C" __global__ void add_indirect(const unsigned* const* table, unsigned* sum, long long shared_words) {
  extern __shared__ unsigned words[];
  volatile unsigned* last = words + shared_words - 1;
  *last = **table;
  *sum += *last;
}

extern "C" __global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}
