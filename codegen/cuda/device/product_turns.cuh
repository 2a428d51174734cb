// A tile whose warps sum the slices of a product one after another, with the bits of one whose warps sum them side by side.

// Returns the step of the sum that comes at some place. Each of the Turns has Runs runs of Run steps.
template <int Turns, int Runs, int Run, class Index>
INLINE Index in_turns(Index place) {
  const unsigned run = (unsigned)place / Run;
  return (run % Runs * Turns + run / Runs) * Run + (unsigned)place % Run;
}

template <class T, class Visit>
INLINE void each_sum(T& sum, int place, Visit visit) { visit(sum, place); }

template <class T, int N, class Visit>
INLINE void each_sum(T (&sums)[N], int place, Visit visit) {
#pragma unroll
  for (int i = 0; i < N; i++) each_sum(sums[i], place * N + i, visit);
}

template <class T> constexpr int count_of = 1;
template <class T, int N> constexpr int count_of<T[N]> = N * count_of<T>;

// After every KTiles it rounds the sums to T, as a spill would, and adds them to its totals.
template <class Tile, class T, int KTiles>
struct TileInTurns : Tile {
  T totals[count_of<decltype(Tile::sums)>];
  int left = KTiles;

  INLINE TileInTurns() {
    each_sum(totals, 0, [](T& total, int) { total = -T(0); });  // which changes nothing that is added to it
  }

  template <class Stored, class Meanwhile>
  INLINE void add(const Stored* a, const Stored* b, Meanwhile meanwhile) {
    Tile::add(a, b, meanwhile);
    if (--left > 0) return;
    left = KTiles;
    each_sum(this->sums, 0, [&](auto& sum, int place) { totals[place] += T(sum), sum = 0; });
  }

  template <int TileRows, int Stride>
  INLINE void spill(T* to) {
    each_sum(this->sums, 0, [&](auto& sum, int place) { sum = totals[place]; });
    Tile::template spill<TileRows, Stride>(to);
  }
};
