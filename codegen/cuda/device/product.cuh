// The tiled product. A block multiplies panels of A and B in shared memory, one slab of the summed
// axis after another. Its warps form a WarpRows x WarpCols grid over the tile, and each of the
// Slices such grids takes its share of every slab; the epilogue adds the slices up.

// One slab of an operand: Lines rows of A or columns of B, by Depth. The axis that is
// contiguous in global memory stays so, and Stride is padded against bank conflicts.
template <int Lines, int Depth, bool DepthIsContiguous, int Stride>
struct Panel {
  static constexpr int depth = Depth;
  static constexpr bool along_depth = DepthIsContiguous;
  static constexpr int size = (along_depth ? Lines : Depth) * Stride;
  static INLINE int at(int line, int k) { return along_depth ? line * Stride + k : k * Stride + line; }
};

// Calls fetch(slab, buffer) and later use(buffer) for each slab, with Buffers - 1 fetches under way.
template <int Slabs, int Buffers, bool Async, class Fetch, class Use>
INLINE void pipeline(Fetch fetch, Use use) {
#pragma unroll
  for (int slab = 0; slab < Buffers - 1; slab++) {
    if (slab < Slabs) fetch(slab, slab);
    if constexpr (Async) commit_copies();
  }
  int used = 0, filled = Buffers - 1;
#pragma unroll 1
  for (int slab = 0; slab < Slabs; slab++) {
    if constexpr (Async) await_copies<Buffers - 2>();
    __syncthreads();
    if (Slabs >= Buffers && slab + Buffers - 1 < Slabs) fetch(slab + Buffers - 1, filled);
    if constexpr (Async) commit_copies();
    use(used);
    filled = used;
    used = used == Buffers - 1 ? 0 : used + 1;
  }
  __syncthreads();
}

// The Count lines of a panel that one of Lanes threads owns. They are interleaved so
// that the lanes read neighbouring addresses, in the widest pieces that fit.
template <class T, class P, int Count, int Lanes>
struct Share {
  static constexpr int Wide = sizeof(T) == 8 ? 2 : 4;

  // Calls visit(first of the thread's lines, its line in the panel, a Vec as wide as the piece).
  template <int Width = P::along_depth ? 1 : Wide, int Done = 0, class Visit>
  static INLINE void each_piece(int lane, Visit visit) {
    constexpr int End = Done + (Count - Done) / Width * Width;
#pragma unroll
    for (int i = Done; i < End; i += Width) visit(i, i * Lanes + lane * Width, Vec<T, Width>{});
    if constexpr (End < Count) each_piece<Width / 2, End>(lane, visit);
  }

  // Reads Wide steps of depth, from k on.
  static INLINE void read(T (&to)[Count][Wide], const T* panel, int lane, int k) {
    each_piece(lane, [&](int i, int line, auto piece) {
      constexpr int Width = sizeof(piece) / sizeof(T);
      if constexpr (P::along_depth) {
        const Vec<T, Wide> run = load<Wide>(panel + P::at(line, k));
#pragma unroll
        for (int d = 0; d < Wide; d++) to[i][d] = run[d];
      } else {
#pragma unroll
        for (int d = 0; d < Wide; d++) {
          piece = load<Width>(panel + P::at(line, k + d));
#pragma unroll
          for (int j = 0; j < Width; j++) to[i + j][d] = piece[j];
        }
      }
    });
  }
};

template <int WarpRows, int WarpCols>
struct WarpGrid {
  static constexpr int slices = Threads / 32 / (WarpRows * WarpCols);
  static INLINE int row() { return threadIdx.x / 32 / WarpCols % WarpRows; }
  static INLINE int col() { return threadIdx.x / 32 % WarpCols; }
  static INLINE int slice() { return threadIdx.x / 32 / (WarpRows * WarpCols); }
};

// Sums in the operands' full precision, Rows x Cols of them in each thread.
template <class T, class A, class B, class Warps, int Rows, int Cols, int LaneRows>
struct ScalarTile {
  static constexpr int LaneCols = 32 / LaneRows;
  using Left = Share<T, A, Rows, LaneRows>;
  using Right = Share<T, B, Cols, LaneCols>;
  T sums[Rows][Cols] = {};

  INLINE void add(const T* a, const T* b) {
    constexpr int Share = A::depth / Warps::slices, Wide = Left::Wide;
    a += A::at(Warps::row() * Rows * LaneRows, Warps::slice() * Share);
    b += B::at(Warps::col() * Cols * LaneCols, Warps::slice() * Share);
#pragma unroll
    for (int k = 0; k < Share; k += Wide) {
      T left[Rows][Wide], right[Cols][Wide];
      Left::read(left, a, threadIdx.x % 32 / LaneCols, k);
      Right::read(right, b, threadIdx.x % LaneCols, k);
#pragma unroll
      for (int d = 0; d < Wide; d++) {
#pragma unroll
        for (int i = 0; i < Rows; i++) {
#pragma unroll
          for (int j = 0; j < Cols; j++) sums[i][j] = multiply_add(left[i][d], right[j][d], sums[i][j]);
        }
      }
    }
  }

  template <int TileRows, int Stride>
  INLINE void spill(T* to) const {
    to += (Warps::slice() * TileRows + Warps::row() * Rows * LaneRows) * Stride + Warps::col() * Cols * LaneCols;
    Left::each_piece(threadIdx.x % 32 / LaneCols, [&](int i, int row, auto rows) {
#pragma unroll
      for (int r = 0; r < (int)(sizeof(rows) / sizeof(T)); r++) {
        Right::each_piece(threadIdx.x % LaneCols, [&](int j, int col, auto piece) {
#pragma unroll
          for (int c = 0; c < (int)(sizeof(piece) / sizeof(T)); c++) piece[c] = sums[i + r][j + c];
          store(to + (row + r) * Stride + col, piece);
        });
      }
    });
  }
};

INLINE float tensor_operand(float x) { return round_tf32(x); }
INLINE double tensor_operand(double x) { return x; }

// Sums on tensor cores, Rows x Cols fragments of 16 x 8 in each warp.
template <class T, class A, class B, class Warps, int Rows, int Cols>
struct TensorTile {
  T sums[Rows][Cols][4] = {};

  INLINE void add(const T* a, const T* b) {
    constexpr int Share = A::depth / Warps::slices;
    const int group = threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
    a += A::at(Warps::row() * Rows * 16 + group, Warps::slice() * Share + quad);
    b += B::at(Warps::col() * Cols * 8 + group, Warps::slice() * Share + quad);
#pragma unroll
    for (int k = 0; k < Share; k += 8) {
      T left[Rows][4], right[Cols][2];
#pragma unroll
      for (int i = 0; i < Rows * 4; i++) left[i / 4][i % 4] = tensor_operand(a[A::at(i / 4 * 16 + i % 2 * 8, k + i / 2 % 2 * 4)]);
#pragma unroll
      for (int j = 0; j < Cols * 2; j++) right[j / 2][j % 2] = tensor_operand(b[B::at(j / 2 * 8, k + j % 2 * 4)]);
#pragma unroll
      for (int i = 0; i < Rows * Cols; i++) multiply_fragments(sums[i / Cols][i % Cols], left[i / Cols], right[i % Cols]);
    }
  }

  template <int TileRows, int Stride>
  INLINE void spill(T* to) const {
    to += (Warps::slice() * TileRows + Warps::row() * Rows * 16 + threadIdx.x % 32 / 4) * Stride + Warps::col() * Cols * 8 + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < Rows * 2; i++) {
#pragma unroll
      for (int j = 0; j < Cols; j++)
        store(to + i * 8 * Stride + j * 8, Vec<T, 2>{{sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]}});
    }
  }
};

// TensorTile for 16-bit operands. Cols is even.
template <bool BF16, class A, class B, class Warps, int Rows, int Cols>
struct HalfTile : TensorTile<float, A, B, Warps, Rows, Cols> {
  // Reads 16 lines by 16 steps as four quarters, in the order of the registers that an A or a B operand takes.
  template <class P, bool IsA>
  static INLINE void read(unsigned (&to)[4], const u16* corner) {
    const int row = threadIdx.x % 8, minor = threadIdx.x & 8, major = threadIdx.x / 2 & 8;
    const int line = IsA ? minor : major, k = IsA ? major : minor;
    load_fragments<!P::along_depth>(to, corner + (P::along_depth ? P::at(line + row, k) : P::at(line, k + row)));
  }

  INLINE void add(const u16* a, const u16* b) {
    constexpr int Share = A::depth / Warps::slices;
    a += A::at(Warps::row() * Rows * 16, Warps::slice() * Share);
    b += B::at(Warps::col() * Cols * 8, Warps::slice() * Share);
#pragma unroll
    for (int k = 0; k < Share; k += 16) {
      unsigned left[Rows][4], right[Cols / 2][4];
#pragma unroll
      for (int i = 0; i < Rows; i++) read<A, true>(left[i], a + A::at(i * 16, k));
#pragma unroll
      for (int j = 0; j < Cols / 2; j++) read<B, false>(right[j], b + B::at(j * 16, k));
#pragma unroll
      for (int i = 0; i < Rows; i++) {
#pragma unroll
        for (int j = 0; j < Cols; j++) multiply_pairs<BF16>(this->sums[i][j], left[i], right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
      }
    }
  }
};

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
