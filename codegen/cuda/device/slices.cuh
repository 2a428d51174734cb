// Adds up N neighbouring results from slices that lie Distance apart.
template <int N, int Slices, int Distance, class T>
INLINE Vec<T, N> sum_slices(const T* first) {
  Vec<T, N> sum = load<N>(first);
#pragma unroll
  for (int slice = 1; slice < Slices; slice++) {
    const Vec<T, N> part = load<N>(first + slice * Distance);
#pragma unroll
    for (int lane = 0; lane < N; lane++) sum[lane] += part[lane];
  }
  return sum;
}
