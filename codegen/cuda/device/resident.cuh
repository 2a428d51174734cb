// The weights of a product inside a loop, held on the chip for the whole loop.
//
// Slices neighbouring threads share Cols columns, and each has every Slices-th run of Wide
// weights down them. The first InRegisters of its Runs stay in registers, and the rest in
// shared memory. Threads order their columns differently, so that adding up across the
// slices can halve the columns at each of the first Halvings exchanges.
template <class T, int Slices, int Cols, int Runs, int InRegisters, int Halvings>
struct ResidentWeights {
  static constexpr int Wide = sizeof(T) == 8 ? 2 : 4, Kept = Cols >> Halvings;
  static constexpr int ColsEach = Cols, RunsEach = Runs, RunPitch = Slices * Wide;
  static constexpr int Depth = Runs * RunPitch, Width = Threads / Slices * Cols, FarBytes = (Runs - InRegisters) * Cols * Threads * 16;
  using Run = Vec<T, Wide>;
  Run near[InRegisters][Cols];
  Run* const far;

  INLINE ResidentWeights(char* shared) : far((Run*)shared + threadIdx.x) {}

  static INLINE int slice() { return threadIdx.x % Slices; }
  static INLINE int column(int slot) {
    return (int)threadIdx.x / Slices * Cols + (slot / Kept ^ slice() / (Slices >> Halvings)) * Kept + slot % Kept;
  }
  // Whether the thread stores the sums that add_across leaves it; its neighbours may have the same.
  static INLINE bool leads() { return slice() % (Slices >> Halvings) == 0; }

  INLINE void set(int run, int slot, const Run& weights) {
    if (run < InRegisters) near[run][slot] = weights;
    else far[((run - InRegisters) * Cols + slot) * Threads] = weights;
  }

  INLINE Run get(int run, int slot) const { return run < InRegisters ? near[run][slot] : far[((run - InRegisters) * Cols + slot) * Threads]; }

  template <int Rows>
  INLINE void multiply(T (&sums)[Rows][Cols], int run, const Run (&x)[Rows]) const {
#pragma unroll
    for (int slot = 0; slot < Cols; slot++) {
      const Run w = get(run, slot);
#pragma unroll
      for (int i = 0; i < Wide * Rows; i++) sums[i % Rows][slot] = multiply_add(x[i % Rows][i / Rows], w[i / Rows], sums[i % Rows][slot]);
    }
  }

  // Leaves whole sums in the first Kept slots.
  template <int Rows>
  static INLINE void add_across(T (&sums)[Rows][Cols]) {
#pragma unroll
    for (int level = 1; 1 << level <= Slices; level++) {
      const int kept = level <= Halvings ? Cols >> level : Kept, sent = level <= Halvings ? kept : 0;
#pragma unroll
      for (int i = 0; i < Rows * Cols; i++)
        if (i / Rows < kept) sums[i % Rows][i / Rows] += __shfl_xor_sync(0xffffffff, sums[i % Rows][i / Rows + sent], Slices >> level);
    }
  }
};
