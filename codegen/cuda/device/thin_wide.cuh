#include "cluster.cuh"
#include "thin.cuh"
// A thin product whose input is too large to keep. Each warp reads its terms of all rows into registers, a step
// ahead, and uses them for several tiles. The blocks of a cluster share the terms, and each ends with some of the rows.
template <class Ring, int Rows, int RowSumCount>
struct WideProduct {
  static constexpr int Tiles = Ring::Tiles, Split = Ring::Split, Warps = Ring::Warps, OwnRows = Rows / Split, SumStride = 16 * Tiles + 4;
  static constexpr int RowTiles = (Rows + 7) / 8, RowPairs = (RowTiles + 1) / 2, Eighths = Ring::Terms / 8;
  static constexpr bool FetchesAhead = RowTiles * Eighths <= 8;
  static_assert(Split == 1 || Ring::MostPasses == 1);
  struct Step { Vec<u32, 4> terms[2][Eighths][RowTiles]; };

  Ring ring;
  u64* const inbox = (u64*)(shared_memory() + Ring::Bytes);
  float* const sums = (float*)(inbox + 2);  // for each block of the cluster, own row and line
  const RowSums<RowSumCount, OwnRows, Ring::Depth> row_sums{sums + Rows * SumStride};
  Step ahead = {};

  template <class InputOf>
  INLINE Step fetch(InputOf input, int step) const {
    Step fetched;
#pragma unroll
    for (int i = 0; i < 2 * Eighths * RowTiles; i++) {
      const int r = i / (2 * Eighths), half = i / Eighths % 2, term = ring.term_of(step, 4 * half + ring.q);
      fetched.terms[half][i % Eighths][r] = load<4>((const u32*)(input(at_most(8 * r + ring.g, Rows - 1)) + term + i % Eighths * 8), Ring::inside(term));
    }
    return fetched;
  }

  // Waits for earlier launches, and does some work while the input travels.
  template <class InputOf, class Work>
  INLINE void start(InputOf input, Work meanwhile) {
    if constexpr (Split > 1) {
      if (threadIdx.x == 0) open_deliveries(inbox);
      sync_cluster();
      if (threadIdx.x == 0) expect_delivery(inbox, 4 * Rows * 16 * Tiles);
    }
    await_earlier_launches();
    if constexpr (FetchesAhead) ahead = fetch(input, 0);
    meanwhile();
  }

  // Runs a pass, after which sum gives its results. The slots of its last step then hold the warps' sums, and are filled again late.
  // The epilogue's loads start once the input's registers are free.
  template <class InputOf, class CodesOf, class ScaleOf, class ZeroOf, class Loads>
  INLINE void run(int pass, InputOf input, CodesOf codes, ScaleOf scale, ZeroOf zero, Loads read_early) {
    float totals[Tiles][RowTiles][4] = {};
    if (Ring::Scaled && pass == 0) {
      ring.await_slot();
      __syncthreads();
    }
#pragma unroll 1
    for (int step = 0; step < Ring::Steps; step++) {
      const bool last = step + 1 == Ring::Steps;
      const Step x = FetchesAhead ? ahead : fetch(input, step);
      if (FetchesAhead && (!last || pass + 1 < ring.passes)) ahead = fetch(input, last ? 0 : step + 1);
#pragma unroll
      for (int tile = 0; tile < Tiles; tile++) {
        ring.await_slot();
        __syncwarp();
#pragma unroll
        for (int half = 0; half < 2; half++) {
          const Lines<Ring::Kind> lines = ring.take(pass, step, tile, half, scale, zero);
#pragma unroll
          for (int i = 0; i < 2 * Eighths; i++) multiply_half(totals[tile], lines, x.terms[half][i / 2], i / 2, i % 2);
        }
        __syncwarp();
        if (last) commit_copies();
        else ring.ask(ring.slot, codes, scale);
        ring.advance();
      }
    }
    read_early();
    publish(totals);
    if constexpr (Ring::Scaled) ring.await_slot();  // so that the barrier also covers the next pass's scales
    __syncthreads();
    join();
    if constexpr (Split > 1) await_delivery(inbox, 0);
    else __syncthreads();
    if (pass + 1 < ring.passes) {
#pragma unroll 1
      for (int tile = 0; tile < Tiles; tile++) ring.ask(last_slot(tile), codes, scale);
    }
  }

  INLINE int last_slot(int tile) const { return ring.slot + tile - Tiles + (ring.slot + tile < Tiles ? Ring::Stages : 0); }
  INLINE Vec<float, 4>* part(int tile, int eight, int warp, int pair, int lane) const { return (Vec<float, 4>*)Ring::part(last_slot(tile), eight, warp) + 32 * pair + lane; }

  INLINE void publish(const float (&totals)[Tiles][RowTiles][4]) const {
#pragma unroll
    for (int i = 0; i < Tiles * 2 * RowPairs; i++) {
      const int tile = i / (2 * RowPairs), eight = i % 2, pair = i / 2 % RowPairs;
      const float *const early = totals[tile][2 * pair] + 2 * eight, *const late = totals[tile][at_most(2 * pair + 1, RowTiles - 1)] + 2 * eight;
      *part(tile, eight, ring.warp, pair, threadIdx.x % 32) = {{early[0], early[1], late[0], late[1]}};
    }
  }

  // Adds up the warps' parts, and gives each sum to the block that has its row.
  INLINE void join() const {
#pragma unroll
    for (int first = 0; first < Tiles * 2 * RowPairs; first += Warps) {
      const int i = first + ring.warp, tile = i / (2 * RowPairs), eight = i % 2, pair = i / 2 % RowPairs;
      if (tile >= Tiles) break;
      Vec<float, 4> total = {};
#pragma unroll
      for (int warp = 0; warp < Warps; warp++) {
        const Vec<float, 4> terms = *part(tile, eight, warp, pair, threadIdx.x % 32);
#pragma unroll
        for (int j = 0; j < 4; j++) total[j] += terms[j];
      }
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const int row = 16 * pair + j / 2 * 8 + 2 * ring.q + j % 2;
        if (Rows % 16 != 0 && row >= Rows) continue;
        float* const to = sums + (ring.rank * OwnRows + row % OwnRows) * SumStride + 16 * tile + 8 * eight + ring.g;
        if constexpr (Split > 1) send(row / OwnRows, to, total[j], inbox);
        else *to = total[j];
      }
    }
  }

  // The result of the pass for a weight, one of the block's own rows and a column counted from the pass's first.
  INLINE float sum(int weight, int row, int col) const {
    const float* const parts = sums + row * SumStride + Ring::line_of(weight, col);
    float total = parts[0];
#pragma unroll
    for (int rank = 1; rank < Split; rank++) total += parts[rank * OwnRows * SumStride];
    return total;
  }
};
