// k0_rnn_mixed_rnn_both_rnn_new
// 32 blocks, 2192 bytes of shared memory
// stage 0 computes []
// stage 1 computes ["rnn.mixed" "rnn.both" "rnn.new"]
// state1 is f32[4096] "rnn.mixed.weight"
// in2 is f32[204800] "x"
// out3 is f32[204800] "rnn"
extern "C" __global__ void __launch_bounds__(Threads, 1) NNC_KERNEL(const float* state1, const float* in2, float* out3) {
  await_earlier_launches();
  const int block = blockIdx.x;
  ASSUME(block >= 0);
  // stage 0: map [32,64]
  // stage 1: contract [32,64] over [64]
  const int rank = block % 1;
  float* const ring0 = (float*)(shared_memory() + 0);
  #pragma unroll 1
  for (int t = 0; t < 3; t++) {
    if (t < 100) {
      {
        constexpr int round = 0;
        const int owner = round * Threads + threadIdx.x;
        if (round < 0 || owner < 64) {
          const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
          const bool real = true;
          copy_async<4>(&ring0[(t & 3) * 64 + owner], in2 + (6400*row + 64*t + unit), true);
        }
      }
    }
    commit_copies();
  }
  CellProduct<float, ResidentWeights<float, 8, 2, 2, 2, 1>, 1, 1, 64, 1, 1, true, 1, false> product1(shared_memory() + 1024, rank);
  #pragma unroll
  for (int run = 0; run < 2; run++) {
    #pragma unroll
    for (int slot = 0; slot < 2; slot++) {
      const int k = run * 8 + product1.slice(), n = product1.column(slot);
      Vec<float, 4> w;
      const auto v2 = load<4>(state1 + (4*k + 64*n));
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        w[lane] = product1.rounded(v2[lane]);
      }
      product1.set(run, slot, w);
    }
  }
  float chip0[1][2] = {};
  float held3[1] = {};
  {
    constexpr int round = 0;
    const int owner = round * Threads + threadIdx.x;
    if (round < 0 || owner < 64) {
      const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
      const bool real = true;
      chip0[round][0] = 0.0f;
    }
  }
  __syncthreads();
  await_copies<2>();
  #pragma unroll 4
  for (int t = 0; t < 100; t++) {
    {
      constexpr int round = 0;
      const int owner = round * Threads + threadIdx.x;
      if (round < 0 || owner < 64) {
        const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
        const bool real = true;
        const float v4 = chip0[round][0];
        product1.offer(t, owner, 0, real ? v4 : 0);
      }
    }
    product1.start(t);
    const int now = t;
    {
      constexpr int round = 0;
      const int owner = round * Threads + threadIdx.x;
      if (round < 0 || owner < 64) {
        const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
        const bool real = true;
        const int t = now;
      }
    }
    if (now > 0) {
      {
        constexpr int round = 0;
        const int owner = round * Threads + threadIdx.x;
        if (round < 0 || owner < 64) {
          const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
          const bool real = true;
          const int t = now - 1;
          if (real) out3[6400*row + 64*t + unit] = held3[round];
        }
      }
    }
    {
      const int t = now + 3;
      if (t < 100) {
        {
          constexpr int round = 0;
          const int owner = round * Threads + threadIdx.x;
          if (round < 0 || owner < 64) {
            const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
            const bool real = true;
            copy_async<4>(&ring0[(t & 3) * 64 + owner], in2 + (6400*row + 64*t + unit), true);
          }
        }
      }
      commit_copies();
    }
    await_copies<2>();
    product1.finish(t);
    {
      constexpr int round = 0;
      const int owner = round * Threads + threadIdx.x;
      if (round < 0 || owner < 64) {
        const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
        const bool real = true;
        const float v5 = ring0[(t & 3) * 64 + owner] + product1.result(t, owner, 0);
        const float v6 = tanh(v5);
        chip0[round][1] = v6;
        held3[round] = v6;
      }
    }
    {
      constexpr int round = 0;
      swap_halves(chip0[round]);
    }
  }
  {
    constexpr int round = 0;
    const int owner = round * Threads + threadIdx.x;
    if (round < 0 || owner < 64) {
      const int row = block / 1 * 1 + owner / 64, unit = rank * 64 + owner % 64;
      const bool real = true;
      const int t = 99;
      if (real) out3[6400*row + 64*t + unit] = held3[round];
    }
  }
  await_copies<0>();
}
