// Starts to bring a buffer into the cache. Each warp of the grid asks for one run of it.
template <unsigned Bytes>
INLINE void prefetch(const void* buffer) {
  constexpr unsigned Unit = 2048, Longest = 1 << 19, End = Bytes / 16 * 16;
  const unsigned run = Bytes <= Unit ? Unit : ((Bytes - 1) / Unit / (Threads / 32) / gridDim.x + 1) * Unit;
  const u64 start = ((u64)(threadIdx.x / 32) * gridDim.x + blockIdx.x) * run;
  if (threadIdx.x % 32 == 0 && start < End) prefetch_run((const char*)buffer + start, at_most(End - (unsigned)start, at_most(run, Longest)));
}
