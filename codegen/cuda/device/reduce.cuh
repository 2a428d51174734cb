// Reductions across threads, always in the same order.
struct Add { template <class T> INLINE T operator()(T x, T y) const { return x + y; } };
struct Mul { template <class T> INLINE T operator()(T x, T y) const { return x * y; } };
struct Max {
  template <class T> INLINE T operator()(T x, T y) const { return maximum(x, y); }
#if __CUDA_ARCH__ >= 800
  INLINE float operator()(float x, float y) const { return larger_or_nan(x, y); }
#endif
};
struct Min { template <class T> INLINE T operator()(T x, T y) const { return minimum(x, y); } };

// A thread's largest value, and the first and last turn in which it met it.
template <class T>
struct Peak {
  T value;
  int first, last;

  INLINE void note(T x, int turn) {
    if (x > value) first = turn;
    if (x >= value) last = turn;
    value = Max()(value, x);
  }

  // The turns in which an element may tie with the maximum over all threads. Everything ties with NaN.
  INLINE Peak ties(T maximum, int turns) const { return maximum != maximum ? Peak{value, 0, turns - 1} : value < maximum ? Peak{value, 0, -1} : *this; }
};

template <class T> INLINE T swap_with_lane(T x, int distance) {
  if constexpr (sizeof(T) < 4) return (T)__shfl_xor_sync(0xffffffff, (int)x, distance);
  else return __shfl_xor_sync(0xffffffff, x, distance);
}

// Combines v over each team of Team threads that lie Stride apart, and leaves the result in the
// team's first thread. Every thread of the block must call it. Teams wider than a warp use scratch.
template <int Team, int Stride, class T, int N, class Combine>
INLINE void reduce_team(Vec<T, N>& v, Combine combine, char* scratch) {
  constexpr int Span = Team * Stride;
#pragma unroll
  for (int distance = Stride; distance < Span && distance < 32; distance *= 2) {
#pragma unroll
    for (int lane = 0; lane < N; lane++) v[lane] = combine(v[lane], swap_with_lane(v[lane], distance));
  }
  if constexpr (Team > 1 && Span > 32) {
    constexpr int Hop = Stride > 32 ? Stride : 32;
    Vec<T, N>* const partial = (Vec<T, N>*)scratch + threadIdx.x;
    *partial = v;
    __syncthreads();
    if (threadIdx.x % Span < Stride) {
#pragma unroll
      for (int other = Hop; other < Span; other += Hop) {
        const Vec<T, N> w = partial[other];
#pragma unroll
        for (int lane = 0; lane < N; lane++) v[lane] = combine(v[lane], w[lane]);
      }
    }
    __syncthreads();
  }
}
