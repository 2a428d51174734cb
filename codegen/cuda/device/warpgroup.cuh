// Products by warpgroups: four warps that have the tensor cores read both operands straight
// from shared memory, and go on while they work. Needs sm_90a.
#ifndef NNC_HOST

// Lets products that start after the next barrier see what this thread put in shared memory.
INLINE void publish_panels() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns once all but the newest Pending groups of products have ended.
template <int Pending> INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory"); }

// Keeps the compiler from moving a use of x across the waits around it.
INLINE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }

#define SUMS_8(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define SUMS_32(j) SUMS_8(j), SUMS_8(j + 1), SUMS_8(j + 2), SUMS_8(j + 3)
#define SUMS_64 SUMS_32(0), SUMS_32(4)
#define SUMS_128 SUMS_64, SUMS_32(8), SUMS_32(12)
#define SUMS_192 SUMS_128, SUMS_32(16), SUMS_32(20)
#define SUMS_256 SUMS_192, SUMS_32(24), SUMS_32(28)
#define TEN(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
#define FIRST_30 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9," TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#define FIRST_90 FIRST_60 TEN(6) TEN(7) TEN(8)
#define OPERANDS_64 FIRST_30 "%30,%31}, %32, %33, 1, 1, 1, %34, %35;"
#define OPERANDS_128 FIRST_60 "%60,%61,%62,%63}, %64, %65, 1, 1, 1, %66, %67;"
#define OPERANDS_192 FIRST_90 "%90,%91,%92,%93,%94,%95}, %96, %97, 1, 1, 1, %98, %99;"
#define OPERANDS_256 FIRST_90 TEN(9) TEN(10) TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, 1, 1, 1, %130, %131;"
#define PRODUCT(n, type)                                                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " " OPERANDS_##n \
               : SUMS_##n : "l"(a), "l"(b), "n"((int)TurnA), "n"((int)TurnB))
#define PRODUCTS(n)                      \
  if constexpr (Cols * 8 == n && BF16) PRODUCT(n, "bf16"); \
  if constexpr (Cols * 8 == n && !BF16) PRODUCT(n, "f16")

// Starts C[64][8 * Cols] += A[64][16] * B[16][8 * Cols], for operands given by SwizzledPanel::describe.
// Each warp holds 16 rows of C as multiply_fragments does. Turn says that lines, not depth, are contiguous.
template <bool BF16, bool TurnA, bool TurnB, int Cols>
INLINE void start_product(float (&c)[Cols][4], u64 a, u64 b) {
  PRODUCTS(64);
  PRODUCTS(128);
  PRODUCTS(192);
  PRODUCTS(256);
}

#endif

// A slab of 16-bit values, 64 deep, in rows of 128 bytes along the contiguous axis. The 16-byte
// pieces of a row are permuted by its place among eight rows. A panel starts at a multiple of 1024 bytes.
template <int Lines, bool DepthIsContiguous>
struct SwizzledPanel {
  static constexpr int depth = 64, size = Lines * depth;
  static constexpr bool along_depth = DepthIsContiguous;

  static INLINE u16* at(u16* panel, int line, int k, int more_lines, int more_steps) {
    if constexpr (along_depth) return Panel<Lines, 64, true, 64, 8>::at(panel, line, k, more_lines, more_steps);
    line += more_lines % 64, k += more_steps % 8;
    return panel + (((line & ~63) + k) * 64 + (line & 63 ^ (k & 7) * 8)) + (more_lines / 64 * 64 + more_steps / 8 * 8) * 64;
  }

  // The hardware's name for 16 steps from k on, of the lines from a multiple of 64 on. Its fields are the
  // address, the distances to the next 64 lines and to the next eight rows, in 16 bytes, and the permutation.
  static INLINE u64 describe(const u16* panel, int line, int k) {
    const u32 address = shared_address(panel + line * 64) / 16 + (along_depth ? k : k * 64) / 8;
    return address + (512 << 16) | 64ULL << 32 | 1ULL << 62;
  }
};

// HalfTile for a grid of 4 x 1 or 8 x 1 warps.
template <bool BF16, class A, class B, class Warps, int Rows, int Cols>
struct WarpgroupTile : TensorTile<float, A, B, Warps, Rows, Cols> {
  static constexpr bool asynchronous = true;

  template <class Meanwhile>
  INLINE void add(const u16* a, const u16* b, Meanwhile meanwhile) {
    constexpr int Share = A::depth / Warps::slices;
    const int line = Warps::row() / 4 * 64, first = Warps::slice() * Share;
    begin_products();
#pragma unroll
    for (int k = 0; k < Share; k += 16)
      start_product<BF16, !A::along_depth, !B::along_depth>(this->sums[0], A::describe(a, line, first + k), B::describe(b, 0, first + k));
    commit_products();
    meanwhile(0, 1);
  }

  template <int Pending>
  INLINE void settle() {
    publish_panels();
    await_products<Pending>();
  }

  INLINE void pin_sums() {
#pragma unroll
    for (int i = 0; i < Cols * 4; i++) pin(this->sums[0][i / 4][i % 4]);
  }
};
