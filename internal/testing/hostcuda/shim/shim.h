// What generated CUDA C needs to build for the host. It includes nothing, so that it compiles fast.
#define NNC_HOST
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define CLUSTER(blocks)

namespace host {
struct Dim { unsigned x; };
struct Fragments { double a[4], b[2]; };

// Defined in machine.cc.
Dim thread_index();
Dim block_index();
Dim grid_size();
char* shared();
int sync_block(int predicate);
void sync_warp();
void need(int arch, const char* what);
void shuffle(void* value, unsigned bytes, unsigned mask, int lane);
void multiply(double (&sums)[4], const Fragments& mine);
unsigned increment(unsigned* counter, unsigned limit);
void await_earlier();
void start_copy(void* to, const void* from, unsigned bytes, bool wanted);
void commit();
void await(unsigned pending);
void sync_cluster();
void sync_grid();
void open_deliveries(void* mbarrier);
void expect_delivery(void* mbarrier, int bytes);
void await_delivery(void* mbarrier, int number);
void send(int rank, void* to, const void* value, unsigned bytes, void* mbarrier);
float from_half(unsigned short bits);
unsigned short to_half(float x);

// Defined in tma.cc.
const void* tensor_map(int number);
void open_barrier(void* barrier, int count);
void arrive(int rank, void* barrier, int bytes);
void await_phase(void* barrier, int parity);
void sync_named(int name, int count, bool waits);
void copy_box(void* to, const void* map, void* barrier, unsigned ranks, int axes, const int* at);

// Defined in warpgroup.cc. If the left operand is in registers, `held` has it.
struct Product { float* sums; int columns, format; bool adds, turned[2]; unsigned long long operands[2]; const unsigned* held; };
void start_product(const Product& p);
void commit_products();
unsigned shared_window();
void await_products(unsigned pending);

// Converts to whichever pointer a kernel's parameter is.
struct Pointer {
  void* address;
  template <class T> operator T*() const { return (T*)address; }
};
}  // namespace host

#define threadIdx host::thread_index()
#define blockIdx host::block_index()
#define gridDim host::grid_size()

inline void __syncthreads() { host::sync_block(0); }
inline int __syncthreads_or(int predicate) { return host::sync_block(predicate); }
inline void __syncwarp() { host::sync_warp(); }
inline void __threadfence() {}
inline unsigned atomicInc(unsigned* counter, unsigned limit) { return host::increment(counter, limit); }

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  host::shuffle(&value, sizeof value, mask, (threadIdx.x & 31 & -width) + (lane & (width - 1)));
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip) { return __shfl_sync(mask, value, threadIdx.x ^ flip); }
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  unsigned votes = unsigned(vote) << threadIdx.x % 32;
  for (int flip = 1; flip < 32; flip *= 2) votes |= __shfl_xor_sync(mask, votes, flip);
  return votes;
}
__attribute__((no_sanitize("thread"), noinline)) inline int atomicAdd(int* sum, int x) { return (*sum += x) - x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
#define __float_as_uint(...) __builtin_bit_cast(unsigned, (float)(__VA_ARGS__))
#define __uint_as_float(...) __builtin_bit_cast(float, (unsigned)(__VA_ARGS__))
#define __longlong_as_double(...) __builtin_bit_cast(double, (long long)(__VA_ARGS__))
#define __double_as_longlong(...) __builtin_bit_cast(long long, (double)(__VA_ARGS__))

#define UNARY(name)                        \
  extern "C" double name(double) noexcept; \
  inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name)                               \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(erf) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(fabs)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(fmod) BINARY(pow) BINARY(fmin) BINARY(fmax) BINARY(copysign)
#undef UNARY
#undef BINARY
extern "C" double fma(double, double, double) noexcept;
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float rsqrt(float x) { return 1 / sqrt((double)x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// The functions of codegen/cuda/device/cluster.cuh.
using host::await_delivery, host::expect_delivery, host::open_deliveries, host::sync_cluster;
template <class T> void send(int rank, T* to, T x, void* mbarrier) { host::send(rank, to, &x, sizeof x, mbarrier); }

// The functions of codegen/cuda/device/hardware.cuh.
inline char* shared_memory() { return host::shared(); }
inline unsigned shared_address(const void* pointer) { return (const char*)pointer - host::shared() + host::shared_window(); }
inline void await_earlier_launches() { host::await_earlier(); }
inline void admit_next_launch() {}
template <int Bytes> void copy_async(void* to, const void* from, bool wanted) { host::start_copy(to, from, Bytes, wanted); }
inline void prefetch_run(const void*, unsigned) { host::need(90, "a bulk prefetch"); }
inline void commit_copies() { host::commit(); }
template <int Pending> void await_copies() { host::await(Pending); }
inline float quick_exp2(float x) { return __builtin_exp2f(x); }
inline float f16_to_float(unsigned short bits) { return host::from_half(bits); }
inline unsigned short float_to_f16(float x) { return host::to_half(x); }

inline float round_tf32(float x) {
  host::need(80, "round_tf32");
  const unsigned bits = __float_as_uint(x);
  return x != x ? __uint_as_float(0x7fffe000) : __uint_as_float((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}
template <bool BF16> unsigned convert_pair(float low, float high) {
  host::need(80, "convert_pair");
  const auto half = [](float x) -> unsigned {
    const unsigned bits = __float_as_uint(x);
    return !BF16 ? host::to_half(x) : x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return half(low) | half(high) << 16;
}
inline float tf32_bits(float x) { return __uint_as_float(__float_as_uint(x) & ~0x1fffu); }
inline void multiply_fragments(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  host::need(80, "a tf32 product");
  double sums[4] = {c[0], c[1], c[2], c[3]};
  host::multiply(sums, {{tf32_bits(a[0]), tf32_bits(a[1]), tf32_bits(a[2]), tf32_bits(a[3])}, {tf32_bits(b[0]), tf32_bits(b[1])}});
  for (int i = 0; i < 4; i++) c[i] = sums[i];
}
template <bool Transposed> void load_fragments(unsigned (&to)[4], const unsigned short* row) {
  struct alignas(16) Row { unsigned short values[8]; };
  const int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  for (int matrix = 0; matrix < 4; matrix++) {
    const auto at = [&](int r, int c) { return unsigned(__shfl_sync(~0u, (const Row*)row, matrix * 8 + r)->values[c]); };
    const unsigned low = Transposed ? at(pair, group) : at(group, pair);
    to[matrix] = low | (Transposed ? at(pair + 1, group) : at(group, pair + 1)) << 16;
  }
}
template <bool BF16> void multiply_pairs(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  host::need(BF16 ? 80 : 75, "a 16-bit product");
  double sums[4] = {c[0], c[1], c[2], c[3]};
  for (int shift = 0; shift < 32; shift += 16) {
    const auto half = [&](unsigned word) { return BF16 ? __uint_as_float(word >> shift << 16) : host::from_half(word >> shift); };
    host::multiply(sums, {{half(a[0]), half(a[1]), half(a[2]), half(a[3])}, {half(b0), half(b1)}});
  }
  for (int i = 0; i < 4; i++) c[i] = sums[i];
}
inline void multiply_fragments(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
  host::need(90, "an f64 product");
  host::multiply(c, {{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
}

// The function of codegen/cuda/device/thin_whole.cuh.
template <bool SignedA> void multiply_bytes(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  host::need(80, "a product of bytes");
  double sums[4] = {};
  for (int shift = 0; shift < 32; shift += 8) {
    const auto byte = [&](unsigned word, bool is_signed = SignedA) -> double { return is_signed ? (signed char)(word >> shift) : (unsigned char)(word >> shift); };
    host::multiply(sums, {{byte(a[0]), byte(a[1]), byte(a[2]), byte(a[3])}, {byte(b0, true), byte(b1, true)}});
  }
  for (int i = 0; i < 4; i++) c[i] += (unsigned)(int)sums[i];
}

// The functions of codegen/cuda/device/tma.cuh.
struct TensorMap { const void* map; };
using host::await_phase, host::open_barrier;
inline void publish_barriers() {}
inline void prefetch_map(const TensorMap&) {}
inline void prefetch_line(const void*) {}
inline void arrive(void* barrier) { host::arrive(-1, barrier, 0); }
inline void arrive_at(int rank, void* barrier) { host::arrive(rank, barrier, 0); }
inline void arrive_expecting(void* barrier, int bytes) { host::arrive(-1, barrier, bytes); }
template <int Name, int Count> void sync_threads() { host::sync_named(Name, Count, true); }
template <int Name, int Count> void signal_threads() { host::sync_named(Name, Count, false); }
template <int Registers> void give_up_registers() {}
template <int Registers> void claim_registers() {}
template <int Blocks = 1, class... At> void copy_box(void* to, const TensorMap& map, void* barrier, At... at) {
  const int place[] = {int(at)...};
  host::copy_box(to, map.map, barrier, Blocks > 1 ? (1 << Blocks) - 1 : 0, sizeof...(at), place);
}
inline void store_fragments(void* row, unsigned a, unsigned b, unsigned c, unsigned d) {
  const unsigned words[] = {a, b, c, d};
  for (int matrix = 0; matrix < 4; matrix++)
    ((unsigned*)__shfl_sync(~0u, row, matrix * 8 + threadIdx.x % 32 / 4))[threadIdx.x % 4] = words[matrix];
}

// The functions of codegen/cuda/device/warpgroup.cuh.
inline void publish_panels() {}
inline void pin(float&) {}
inline void begin_products() { host::need(90, "a product by warpgroups"); }
using host::commit_products;
template <int Pending> void await_products() { host::await_products(Pending); }
template <int Format, bool TurnA, bool TurnB, int Cols>
void start_product(float (&c)[Cols][4], unsigned long long a, unsigned long long b, bool adds = true) {
  host::start_product({c[0], Cols * 8, Format, adds, {TurnA, TurnB}, {a, b}});
}

// The functions of codegen/cuda/device/attention_pipeline.cuh.
template <int Format, int Cols> void start_held_product(float (&c)[Cols][4], const unsigned (&a)[4], unsigned long long b) {
  host::start_product({c[0], Cols * 8, Format, true, {false, true}, {0, b}, a});
}
inline void pin(unsigned&) {}
inline unsigned add_halves(unsigned x, unsigned y) { return (x + y & 0xffff) | (x >> 16) + (y >> 16) << 16; }
inline float reciprocal(float x) { return 1 / x; }
inline unsigned permute_bytes(unsigned low, unsigned high, unsigned selectors) {
  unsigned word = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const signed char byte = (selectors & 4 ? high : low) >> selectors % 4 * 8;
    word |= ((selectors & 8 ? byte >> 7 : byte) & 0xff) << i * 8;
  }
  return word;
}
