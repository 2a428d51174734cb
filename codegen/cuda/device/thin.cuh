#include "reduce.cuh"
#include "thin_ring.cuh"
// Products of a few rows with packed weights. Generated code gives input(row), the row's terms, and the functions of WeightRing.

// Count sums along each row of the input, with a team of threads for each row. They can be read after a barrier.
template <int Count, int Rows, int Depth>
struct RowSums {
  static constexpr int Warps = Threads / 32, Floats = Count * Rows * Warps;
  static constexpr int Team = Rows <= 1 ? 256 : Rows <= 2 ? 128 : Rows <= 4 ? 64 : Rows <= 8 ? 32 : Rows <= 16 ? 16 : 8, TeamWarps = (Team + 31) / 32;
  float* const parts;

  // part(row, term) sums four terms.
  template <class Part>
  INLINE void make(int number, Part part) const {
    const int row = threadIdx.x / Team, member = threadIdx.x % Team;
    float sum = 0;
#pragma unroll 8
    for (int turn = 0; turn < (Depth / 4 + Team - 1) / Team; turn++) {
      const int term = 4 * (turn * Team + member);
      const float x = part(at_most(row, Rows - 1), at_most(term, Depth - 4));
      sum += term < Depth ? x : 0;
    }
#pragma unroll
    for (int distance = 1; distance < Team && distance < 32; distance *= 2) sum += swap_with_lane(sum, distance);
    if (row < Rows && member % 32 == 0) parts[(number * Rows + row) * Warps + member / 32] = sum;
  }

  INLINE float get(int number, int row) const {
    float sum = 0;
#pragma unroll
    for (int part = 0; part < TeamWarps; part++) sum += parts[(number * Rows + row) * Warps + part];
    return sum;
  }
};

// Rows of T in shared memory, padded so that two of them meet different banks.
template <class T, int Rows, int Depth>
struct KeptRows {
  static constexpr int PerVector = 16 / sizeof(T), PerRow = Depth / PerVector, Stride = ((Depth * sizeof(T) + 127) / 128 * 128 + 64) / sizeof(T);

  template <class InputOf, class Work>
  INLINE static void copy(char* memory, InputOf input, Work meanwhile) {
#pragma unroll 4
    for (int i = threadIdx.x; i < Rows * PerRow; i += Threads)
      copy_async<16>((T*)memory + i / PerRow * Stride + i % PerRow * PerVector, input(i / PerRow) + i % PerRow * PerVector, true);
    commit_copies();
    meanwhile();
    await_copies<0>();
  }
  INLINE static const T* row(const char* memory, int number) { return (const T*)memory + number * Stride; }
};

// Totals of a thread's two lines for each row, which the four threads of a line join.
template <int Rows>
struct LineTotals {
  float of[Rows][2];

  template <class Give>
  INLINE void publish(Give give) const {
#pragma unroll
    for (int i = 0; i < 2 * Rows; i++) {
      float total = of[i / 2][i % 2];
      total += swap_with_lane(total, 1);
      total += swap_with_lane(total, 2);
      if (threadIdx.x % 4 == 0) give(i / 2, i % 2 * 8 + threadIdx.x % 32 / 4, total);
    }
  }
};

// An input in f32, whose products are exact.
template <class Ring, int Rows_, bool Kept>
struct FloatInput {
  static constexpr int Rows = Rows_, MostUnrolled = 1;
  using Copy = KeptRows<float, Rows, Ring::Depth>;
  using Totals = LineTotals<Rows>;
  char* const memory;

  template <class InputOf, class Work>
  INLINE void start(InputOf input, Work meanwhile) const {
    if constexpr (Kept) Copy::copy(memory, input, meanwhile);
    else meanwhile();
  }

  template <class InputOf>
  INLINE void multiply(Totals& totals, const Lines<Ring::Kind>& lines, InputOf input, int skipped) const {
    const int term = Ring::first_term() + skipped;
#pragma unroll
    for (int first = 0; first < Ring::Terms; first += 4) {
#pragma unroll
      for (int row = 0; row < Rows; row++) {
        const Vec<float, 4> x = load<4>((Kept ? Copy::row(memory, row) : input(row)) + term + first, Ring::inside(term + first));
#pragma unroll
        for (int i = 0; i < 8; i++) totals.of[row][i % 2] = fma((i % 2 ? lines.lower : lines.upper).exact(first + i / 2), x[i / 2], totals.of[row][i % 2]);
      }
    }
  }
};

// Adds the products of a thread's lines with terms 4 * half to 4 * half + 3 of an eighth of its vector.
// x holds that eighth for row g of each eight rows.
template <Codes Kind, int RowTiles>
INLINE void multiply_half(float (&totals)[RowTiles][4], const Lines<Kind>& lines, const Vec<u32, 4> (&x)[RowTiles], int eighth, int half) {
  const int i = 4 * eighth + 2 * half;
  const u32 w[4] = {lines.upper.pair(i), lines.lower.pair(i), lines.upper.pair(i + 1), lines.lower.pair(i + 1)};
#pragma unroll
  for (int r = 0; r < RowTiles; r++) multiply_pairs<true>(totals[r], w, x[r][2 * half], x[r][2 * half + 1]);
}

// An input in bf16, for the tensor cores.
template <class Ring, int Rows_>
struct PairInput {
  static constexpr int Rows = Rows_, RowTiles = (Rows + 7) / 8, MostUnrolled = RowTiles == 1 ? 4 : 1;
  using Copy = KeptRows<u16, Rows, Ring::Depth>;
  char* const memory;
  Vec<u32, 4> fragments[2][RowTiles] = {};

  // Each half of a vector of the input has sums of its own where registers allow, so that products overlap.
  static constexpr int Chains = RowTiles == 1 ? 2 : 1;
  struct Totals {
    float of[Chains][RowTiles][4];

    template <class Give>
    INLINE void publish(Give give) const {
#pragma unroll
      for (int i = 0; i < RowTiles * 4; i++) {
        const int row = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
        if (Rows % 8 == 0 || row < Rows) give(row, i % 4 / 2 * 8 + threadIdx.x % 32 / 4, of[0][i / 4][i % 4] + (Chains > 1 ? of[Chains - 1][i / 4][i % 4] : 0));
      }
    }
  };

  template <class InputOf, class Work> INLINE void start(InputOf input, Work meanwhile) const { Copy::copy(memory, input, meanwhile); }

  template <class InputOf>
  INLINE void multiply(Totals& totals, const Lines<Ring::Kind>& lines, InputOf, int skipped) {
    const int g = threadIdx.x % 32 / 4, term = Ring::first_term() + skipped;
#pragma unroll
    for (int eighth = 0; eighth < Ring::Terms / 8; eighth++) {
      // Lanes with no row keep their zeros, and leave shared memory to the others.
      Vec<u32, 4>(&x)[RowTiles] = fragments[eighth % 2];
#pragma unroll
      for (int r = 0; r < RowTiles; r++)
        if (Rows % 8 == 0 || 8 * r + g < Rows) x[r] = load<4>((const u32*)(Copy::row(memory, 8 * r + g) + term + 8 * eighth), Ring::inside(term));
#pragma unroll
      for (int half = 0; half < 2; half++) multiply_half(totals.of[half % Chains], lines, x, eighth, half);
    }
  }
};

// A block's passes of one tile each. Its warps share the terms, and join their sums in shared memory.
// Input multiplies a thread's lines, which start `skipped` terms after its first.
template <class Ring, class Input, int RowSumCount>
struct ThinProduct {
  static constexpr int Rows = Input::Rows, Warps = Ring::Warps, SumStride = 20, SetFloats = Warps * Rows * SumStride, SumSets = Rows <= 8 ? 2 : 1;
  using Sums = RowSums<RowSumCount, Rows, Ring::Depth>;

  Ring ring;
  float* const sums = (float*)(shared_memory() + Ring::Bytes);
  const Sums row_sums{sums + SumSets * SetFloats};
  Input rows{(char*)(row_sums.parts + Sums::Floats)};
  float* pass_sums = sums;

  // Waits for earlier launches, and does some work while the input travels.
  template <class InputOf, class Work>
  INLINE void start(InputOf input, Work meanwhile) const {
    await_earlier_launches();
    rows.start(input, meanwhile);
  }

  // Runs a pass, after which sum gives its results.
  template <class InputOf, class CodesOf, class ScaleOf, class ZeroOf, class Loads>
  INLINE void run(int pass, InputOf input, CodesOf codes, ScaleOf scale, ZeroOf zero, Loads read_early) {
    read_early();
    typename Input::Totals totals = {};
    if (pass == 0) {
      await_copies<Ring::AllFit ? 0 : Ring::Stages - 1>();
      __syncthreads();
    }
#pragma unroll(Ring::Steps <= Input::MostUnrolled || Ring::AllFit ? Ring::Steps : 1)
    for (int step = 0; step < Ring::Steps; step++) {
      if (!Ring::AllFit && step > 0) {
        ring.await_slot();
        __syncwarp();
      }
      if (Ring::inside(ring.term_of(step, 0))) {
#pragma unroll
        for (int half = 0; half < 2; half++) rows.multiply(totals, ring.take(pass, step, 0, half, scale, zero), input, step * Ring::StepTerms + half * 4 * Ring::Terms);
      }
      if constexpr (!Ring::AllFit) {
        __syncwarp();
        ring.ask(ring.slot, codes, scale);
      }
      ring.advance();
    }
    if constexpr (SumSets == 2) pass_sums = sums + pass % 2 * SetFloats;
    else if (pass > 0) __syncthreads();
    totals.publish([&](int row, int line, float total) { pass_sums[(ring.warp * Rows + row) * SumStride + line] = total; });
    if constexpr (!Ring::AllFit) ring.await_slot();  // so that the barrier also covers the next pass's scales
    __syncthreads();
  }

  // The result of the pass for a weight, a row and a column counted from the pass's first.
  INLINE float sum(int weight, int row, int col) const {
    const float* const parts = pass_sums + row * SumStride + Ring::line_of(weight, col);
    float total = parts[0];
#pragma unroll
    for (int part = 1; part < Warps; part++) total += parts[part * Rows * SumStride];
    return total;
  }
};
