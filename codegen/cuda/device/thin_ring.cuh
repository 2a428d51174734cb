// The weights of thin products; see package thin. A line is the terms of one column of one weight, and a tile is 16 lines.
// In a step, each warp copies 128 bytes of each line. With g = lane / 4 and q = lane % 4, a thread then takes vectors
// q and 4 + q of lines g and g + 8. A sum may take its terms in any order, so they serve as fragments as they are.
enum class Codes { BF16, F16, Signed, Unsigned, Nibbles };

#ifdef NNC_HOST
INLINE u32 pick_bytes(u32 x, u32 y, u32 which) {
  u32 picked = 0;
  for (int i = 0; i < 4; i++) picked |= u32(((u64)y << 32 | x) >> 8 * (which >> 4 * i & 7) & 255) << 8 * i;
  return picked;
}
INLINE void copy_once(void* to, const void* from, bool wanted) { copy_async<16>(to, from, wanted); }
INLINE u32 mask_and_set(u32 x, u32 mask, u32 set) { return x & mask | set; }
INLINE u32 fma_pairs(u32 x, u32 y, u32 z) {
  return convert_pair<true>(fma(bf16_to_float(x), bf16_to_float(y), bf16_to_float(z)), fma(bf16_to_float(x >> 16), bf16_to_float(y >> 16), bf16_to_float(z >> 16)));
}
#else
// Byte i of the result is the one of x's four and y's four that digit i of `which` numbers.
INLINE u32 pick_bytes(u32 x, u32 y, u32 which) { return __byte_perm(x, y, which); }
// As copy_async<16>, for data that the cache should give up first.
INLINE void copy_once(void* to, const void* from, bool wanted) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(shared_address(to)), "l"(from), "r"(wanted ? 16 : 0), "l"(policy) : "memory");
}
// One instruction, which the compiler does not find for two constants.
INLINE u32 mask_and_set(u32 x, u32 mask, u32 set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(set));
  return x;
}
// On two bf16 at once.
INLINE u32 fma_pairs(u32 x, u32 y, u32 z) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
  return x;
}
#endif

// One vector of a line, widened on demand. A code becomes a float by standing in the fraction of a power of two.
template <Codes Kind>
struct Packed {
  static constexpr int Terms = Kind <= Codes::F16 ? 8 : Kind == Codes::Nibbles ? 32 : 16;
  static constexpr float Power = 32768, Bias = Kind == Codes::Signed ? Power + 128 : Power;
  Vec<u32, 4> words;
  float scale, zero;

  INLINE float biased(int term) const {
    const u32 word = Kind == Codes::Nibbles ? words[term / 8] >> term % 2 * 4 & 0x0f0f0f0f : Kind == Codes::Signed ? words[term / 4] ^ 0x80808080 : words[term / 4];
    return __uint_as_float(pick_bytes(word, __float_as_uint(Power), 0x7404 | (Kind == Codes::Nibbles ? term / 2 : term) % 4 << 4));
  }

  INLINE float exact(int term) const {
    if constexpr (Kind == Codes::BF16) return __uint_as_float(term % 2 ? words[term / 2] & 0xffff0000 : words[term / 2] << 16);
    else if constexpr (Kind == Codes::F16) return f16_to_float(words[term / 2] >> term % 2 * 16);
    else return (biased(term) - (Bias + zero)) * scale;
  }

  // Terms 2i and 2i + 1, rounded to bf16.
  INLINE u32 pair(int i) const {
    if constexpr (Kind == Codes::BF16) {
      return words[i];
    } else if constexpr (Kind == Codes::Nibbles) {
      const u32 word = words[i / 4], above128 = mask_and_set(pick_bytes(word, word >> 4, 0x0400 + i % 4 * 0x0101), 0x000f000f, 0x43004300);
      constexpr u32 Ones = 0x3f803f80, MinusZeros = 0x80008000;
      return fma_pairs(fma_pairs(above128, Ones, convert_pair<true>(-128 - zero, -128 - zero)), convert_pair<true>(scale, scale), MinusZeros);
    } else {
      const float offset = -(Bias + zero) * scale;
      return convert_pair<true>(fma(biased(2 * i), scale, offset), fma(biased(2 * i + 1), scale, offset));
    }
  }
};

// The two lines that a thread has of a tile.
template <Codes Kind> struct Lines { Packed<Kind> upper, lower; };

// A block's weights on their way: for each pass, for each step, for each tile, a slot. A warp reads only what it has
// copied itself, but for the scales. Each of Split blocks takes a part of the steps. Generated code gives the functions:
//   codes(weight, col): the line's first vector
//   scale(weight, col, term): with ScaleBytes, where the line's scales lie; otherwise the value
//   zero(weight, col, term): the value
template <Codes Kind_, int ScaleBytes, bool ScaleIsF16, int Group, int Cols, int Depth_, int Weights, int Blocks, int Tiles_, int Split_, int Stages_>
struct WeightRing {
  static constexpr Codes Kind = Kind_;
  static constexpr int Depth = Depth_, Tiles = Tiles_, Split = Split_, Stages = Stages_, Warps = Threads / 32;
  static constexpr int TileCols = 16 / Weights, Width = Tiles * TileCols, Passes = (Cols + Width - 1) / Width, MostPasses = (Passes + Blocks - 1) / Blocks;
  static constexpr int Terms = Packed<Kind>::Terms, StepTerms = 8 * Warps * Terms, Steps = (Depth + Split * StepTerms - 1) / (Split * StepTerms);
  static constexpr bool Scaled = Kind > Codes::F16, AllFit = MostPasses * Steps * Tiles <= Stages;
  // The scales of a pass come with its first slot, in whole words. A line may start in the middle of one.
  static constexpr int ScaleWords = (Depth / Group * ScaleBytes + 3) / 4, ScaleStride = ScaleBytes ? (ScaleWords + 3) / 8 * 8 + 4 : 0;
  static constexpr int Reach = (Stages + Steps * Tiles - 1) / (Steps * Tiles) + 1, ScaleSets = Reach < MostPasses ? Reach : MostPasses;
  static constexpr int Bytes = Stages * 64 * Threads + ScaleSets * 16 * Tiles * ScaleStride * 4;

  const int block, warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
  const int rank = blockIdx.x % Split, passes = Passes % Blocks == 0 ? MostPasses : (Passes - block + Blocks - 1) / Blocks;
  int slot = 0, asked_pass = 0, asked_step = 0, asked_tile = 0;
  const Vec<u32, 4>* asked_lines[4];

  INLINE int first_col(int pass) const { return (pass * Blocks + block) * Width; }
  // Lines come in eights, which take turns among the weights.
  INLINE int col_of(int pass, int tile, int eight, int line) const {
    const int col = first_col(pass) + tile * TileCols + eight / Weights * 8 + line;
    return Cols % Width == 0 ? col : at_most(col, Cols - 1);
  }
  // Numbers the line of a weight and a column, both among those of a pass.
  INLINE static int line_of(int weight, int col) { return (col / 8 * Weights + weight) * 8 + col % 8; }
  INLINE int term_of(int step, int vector) const { return (rank * Steps + step) * StepTerms + (8 * warp + vector) * Terms; }
  INLINE static u32 first_term() { return (threadIdx.x / 32 * 8 + threadIdx.x % 4) * Terms; }
  INLINE static bool inside(int term) { return Depth % (Split * StepTerms) == 0 || term < Depth; }

  // A warp's 64 vectors of eight lines.
  INLINE static Vec<u32, 4>* part(int stage, int eight, int of) { return (Vec<u32, 4>*)shared_memory() + (2 * stage + eight) * 2 * Threads + 64 * of; }
  // Odd lines swap their halves, so that two lines' reads meet different banks.
  INLINE Vec<u32, 4>* in_ring(int stage, int eight, u32 line, u32 vector) const { return part(0, 0, warp) + (8 * line + (vector ^ line % 2 * 4)) + 2 * Threads * eight + 4 * Threads * stage; }
  INLINE static u32* scales_of(int pass, int tile, int eight, int line) {
    return (u32*)part(Stages, 0, 0) + ((((u32)pass % ScaleSets * Tiles + tile) * 2 + eight) * 8 + line) * ScaleStride;
  }

  // Starts the copies of the next slot that has not been asked for, as a group of their own.
  template <class CodesOf, class ScaleOf>
  INLINE void ask(int stage, CodesOf codes, ScaleOf scale) {
    if (asked_pass < passes) {
      const int lane = threadIdx.x % 32, vector = lane % 8;
      const bool wanted = inside(term_of(asked_step, vector));
      const u32 term = wanted ? term_of(asked_step, vector) : 0;
      if (Tiles > 1 || asked_step == 0) {
#pragma unroll
        for (int i = 0; i < 4; i++) asked_lines[i] = (const Vec<u32, 4>*)codes(i / 2 % Weights, col_of(asked_pass, asked_tile, i / 2, i % 2 * 4 + lane / 8));
      }
#pragma unroll
      for (int i = 0; i < 4; i++) copy_once(in_ring(stage, i / 2, lane / 8, vector) + i % 2 * 32, asked_lines[i] + term / Terms, wanted);
      if constexpr (ScaleBytes > 0) {
        if (asked_step == 0 && asked_tile == 0) ask_scales(scale);
      }
      if (Tiles == 1 || ++asked_tile == Tiles) {
        if (asked_tile = 0; ++asked_step == Steps) asked_step = 0, asked_pass++;
      }
    }
    commit_copies();
  }

  template <class ScaleOf>
  INLINE void ask_scales(ScaleOf scale) const {
#pragma unroll 1
    for (int tile = 0; tile < Tiles; tile++) {
#pragma unroll
      for (int i = 0; i < 2 * ((ScaleWords + 31) / 32); i++) {
        const int eight = i % 2, word = i / 2 * 32 + threadIdx.x % 32;
        const u32* const from = (const u32*)((u64)scale(eight % Weights, col_of(asked_pass, tile, eight, warp)) & (Depth / Group % 2 == 0 ? ~0ULL : ~3ULL));
        if (ScaleWords % 32 == 0 || word < ScaleWords) copy_async<4>(scales_of(asked_pass, tile, eight, warp) + word, from + word, true);
      }
    }
  }

  template <class CodesOf, class ScaleOf>
  INLINE void fill(CodesOf codes, ScaleOf scale) {
    admit_next_launch();
#pragma unroll
    for (int stage = 0; stage < Stages; stage++) ask(stage, codes, scale);
  }

  // Returns once the thread's copies to the current slot have arrived, if a group was committed for each slot before it.
  INLINE static void await_slot() { await_copies<Stages - 1>(); }
  INLINE void advance() { slot = slot + 1 == Stages ? 0 : slot + 1; }

  template <class ScaleOf, class ZeroOf>
  INLINE Packed<Kind> take_line(int pass, int tile, int eight, int vector, int term, ScaleOf scale, ZeroOf zero) const {
    const int col = col_of(pass, tile, eight, g), real = inside(term) ? term : 0;
    Packed<Kind> taken{*in_ring(slot, eight, g, vector)};
    if constexpr (ScaleBytes == 4) {
      taken.scale = __uint_as_float(scales_of(pass, tile, eight, g)[(u32)real / Group]);
    } else if constexpr (ScaleBytes == 2) {
      const int skipped = Depth / Group % 2 == 0 ? 0 : (u32)(u64)scale(eight % Weights, col) / 2 % 2;
      const u16 bits = ((const u16*)scales_of(pass, tile, eight, g))[skipped + (u32)real / Group];
      taken.scale = ScaleIsF16 ? f16_to_float(bits) : bf16_to_float(bits);
    } else if constexpr (Scaled) {
      taken.scale = scale(eight % Weights, col, real);
    }
    if constexpr (Scaled) taken.zero = zero(eight % Weights, col, real);
    return taken;
  }

  // The thread's vectors in a half of the current slot.
  template <class... Functions>
  INLINE Lines<Kind> take(int pass, int step, int tile, int half, Functions... functions) const {
    const int vector = 4 * half + q, term = term_of(step, vector);
    return {take_line(pass, tile, 0, vector, term, functions...), take_line(pass, tile, 1, vector, term, functions...)};
  }
};
