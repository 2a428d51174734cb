#include "thin.cuh"
// An input in bf16 as whole numbers, so that the integer tensor cores multiply codes as they lie.
//
// The terms that meet one vector of codes become multiples of a unit, a power of two that puts the largest of them
// within 16 bits. Terms above 2^-7 of that one stay exact, and the others move by at most 2^-14 of it. Each is then
// 256 * high + low in signed bytes. The four threads of a line have different scales, so their sums must stay apart:
// thread q's terms are in columns 2q and 2q + 1 of the second operand alone, which is where its own results lie.
#ifndef NNC_HOST
// As multiply_fragments, with a depth of 32: each operand word holds four bytes. Those of b are signed. Needs sm_80.
template <bool SignedA>
INLINE void multiply_bytes(int (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define BYTE_PRODUCT(type)                                                                                              \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (SignedA) BYTE_PRODUCT("s8");
  else BYTE_PRODUCT("u8");
}
#endif

template <class Ring, int Rows_>
struct WholeInput {
  static constexpr int Rows = Rows_, MostUnrolled = 4, Terms = Ring::Terms, Eighths = Terms / 8, Parts = Terms / 16;
  static constexpr int Vectors = (Ring::Depth + 4 * Terms - 1) / (4 * Terms) * 4, PerRow = Ring::Depth / 8;
  static constexpr bool Nibbles = Ring::Kind == Codes::Nibbles;
  using Totals = LineTotals<Rows>;
  char* const memory;
  Vec<u32, 4> fragments[Rows][Parts] = {};

  // Where 16 terms of a vector have their low or their high bytes. A warp's reads fill one row of banks.
  INLINE u32* bytes(int row, u32 vector, int part, int high) const { return (u32*)memory + ((row * Vectors + vector) / 4 * Parts + part) * 32 + vector % 4 * 8 + 4 * high; }
  // The vector's unit, and the sum of its whole numbers.
  INLINE u32* summary(int row, u32 vector) const { return bytes(Rows, 0, 0, 0) + 2 * (row * Vectors + vector); }

  template <class InputOf, class Work>
  INLINE void start(InputOf input, Work meanwhile) const {
    constexpr int Rounds = (Rows * PerRow + Threads - 1) / Threads, Batch = Rounds < 8 ? Rounds : 8;
#pragma unroll 1
    for (int round = 0; round < Rounds; round += Batch) {
      const int first = round * Threads + threadIdx.x;
      Vec<u32, 4> eighths[Batch];
#pragma unroll
      for (int i = 0; i < Batch; i++) {
        const u32 item = at_most(first + i * Threads, Rows * PerRow - 1);
        eighths[i] = load<4>((const u32*)(input(item / PerRow) + item % PerRow * 8));
      }
      if (round == 0) meanwhile();
#pragma unroll
      for (int i = 0; i < Batch; i++) convert(eighths[i], first + i * Threads);
    }
  }

  // Converts eight terms. Neighbouring threads have the rest of their vector.
  INLINE void convert(const Vec<u32, 4>& pairs, u32 item) const {
    u32 largest = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) largest = maximum(largest, pairs[i / 2] >> i % 2 * 16 & 0x7fff);
#pragma unroll
    for (int distance = 1; distance < Eighths; distance *= 2) largest = maximum(largest, swap_with_lane(largest, distance));
    // The last value below a power of two counts as that power, since its high byte would be 128.
    const u32 exponent = maximum(largest + 1 >> 7, 15u);
    // Adding Anchor leaves the whole number, plus 128, in the low 16 bits.
    constexpr float Anchor = 12582912 + 128;
    u32 anchored[8], sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      anchored[i] = __float_as_uint(fma(bf16_to_float(pairs[i / 2] >> i % 2 * 16), __uint_as_float(268 - exponent << 23), Anchor));
      sum += anchored[i] - __float_as_uint(Anchor);
    }
#pragma unroll
    for (int distance = 1; distance < Eighths; distance *= 2) sum += swap_with_lane(sum, distance);
    if (item >= Rows * PerRow) return;

    Vec<u32, 2> low, high;
#pragma unroll
    for (int word = 0; word < 2; word++) {
      const auto term = [&](int i) { return anchored[Nibbles ? 2 * i + word : 4 * word + i]; };
      const u32 front = pick_bytes(term(0), term(1), 0x5140), back = pick_bytes(term(2), term(3), 0x5140);
      low[word] = pick_bytes(front, back, 0x5410) ^ 0x80808080, high[word] = pick_bytes(front, back, 0x7632);
    }
    const u32 row = item / PerRow, vector = item % PerRow / Eighths, eighth = item % Eighths;
    store(bytes(row, vector, eighth / 2, 0) + eighth % 2 * 2, low);
    store(bytes(row, vector, eighth / 2, 1) + eighth % 2 * 2, high);
    if (eighth == 0) store(summary(row, vector), Vec<u32, 2>{{largest < 0x7f80 ? exponent - 14 << 23 : 0x7fc00000, sum}});
  }

  template <class InputOf>
  INLINE void multiply(Totals& totals, const Lines<Ring::Kind>& lines, InputOf, u32 skipped) {
    const u32 g = threadIdx.x % 32 / 4, first = Ring::first_term() / Terms;
    const bool inside = Ring::inside(Ring::first_term() + skipped);
    u32 codes[Eighths][4];
#pragma unroll
    for (int i = 0; i < 4 * Eighths; i++) {
      const Vec<u32, 4>& words = i % 2 ? lines.lower.words : lines.upper.words;
      codes[i / 4][i % 4] = Nibbles ? words[i / 4] >> i / 2 % 2 * 4 & 0x0f0f0f0f : words[i / 2 % 4];
    }
#pragma unroll
    for (int row = 0; row < Rows; row++) {
      Vec<u32, 4>(&x)[Parts] = fragments[row];
#pragma unroll
      for (int part = 0; part < Parts; part++)
        if (g / 2 == threadIdx.x % 4) x[part] = load<4>(bytes(row, first, part, g % 2) + skipped / 2, inside);
      const Vec<u32, 2> about = load<2>(summary(row, first) + skipped / Terms * 2, inside);
      int sums[4] = {int(about[1] * -(int)lines.upper.zero), 0, int(about[1] * -(int)lines.lower.zero), 0};
#pragma unroll
      for (int i = 0; i < Eighths; i++) multiply_bytes<Ring::Kind == Codes::Signed>(sums, codes[i], x[i / 2][i % 2 * 2], x[i / 2][i % 2 * 2 + 1]);
#pragma unroll
      for (int line = 0; line < 2; line++) {
        const float product = int(sums[2 * line] + 256u * sums[2 * line + 1]) * __uint_as_float(about[0]);
        totals.of[row][line] = fma(product, (line ? lines.lower : lines.upper).scale, totals.of[row][line]);
      }
    }
  }
};
