// k0_rnn_mixed_rnn_both_rnn_new
// 32 blocks, 16960 bytes of shared memory
// stage 0 computes []
// stage 1 computes ["rnn.mixed" "rnn.both" "rnn.new"]
// state1 is f32[4096] "rnn.mixed.weight"
// in2 is f32[204800] "x"
// out3 is f32[204800] "rnn"
extern "C" __global__ void __launch_bounds__(Threads, 1) NNC_KERNEL(const float* state1, const float* in2, float* out3) {
  await_earlier_launches();
  const int block = blockIdx.x;
  ASSUME(block >= 0);
  float* const chip0 = (float*)(shared_memory() + 0) - (block * 128 & ~7);
  // stage 0: map [32,64]
  {
    const int item = (int)threadIdx.x;
    if (item < 64) {
      const int i = block * 64 + item;
      Vec<float, 1> result0;
      result0[0] = 0.0f;
      chip0[i%64 + 128*(i/64)] = result0[0];
    }
  }
  __syncthreads();
  {
    ResidentWeights<float, 8, 2, 2, 2, 1> weights1(shared_memory() + 16960);
    #pragma unroll
    for (int run = 0; run < 2; run++) {
      #pragma unroll
      for (int slot = 0; slot < 2; slot++) {
        const int n = weights1.column(slot);
        Vec<float, 4> w;
        const int k = run * 8 + weights1.slice();
        const auto v2 = load<4>(state1 + (4*k + 64*n));
        #pragma unroll
        for (int lane = 0; lane < 4; lane++) {
          w[lane] = v2[lane];
        }
        weights1.set(run, slot, w);
      }
    }
    float v6_ahead[1] = {};
    #pragma unroll 1
    for (int t = 0; t < 100; t++) {
      // stage 1: contract [32,64] over [64]
      {
        constexpr int pass = 0;
        float sums[1][2] = {};
        #pragma unroll
        for (int run = 0; run < 2; run++) {
          Vec<float, 4> x[1];
          {
            constexpr int row = 0;
            const int item = pass * 1 + row;
            const int i = block * 1 + item;
            const int m = i;
            const int k = run * 8 + weights1.slice();
            const auto v3 = load<4>(chip0 + (4*k + 128*m + 64*(t%2)));
            #pragma unroll
            for (int lane = 0; lane < 4; lane++) {
              x[row][lane] = v3[lane];
            }
          }
          weights1.multiply(sums, run, x);
        }
        weights1.add_across(sums);
        Vec<float, 1> result4;
        Vec<float, 1> result5;
        const int item = pass * 1 + 0 / 1;
        const int i = block * 1 + item;
        const int m = i;
        const int n = weights1.column(0 % 1);
        const auto v6_at = [&](int t) -> float { return in2[6400*m + n + 64*t]; };
        const float v6 = t == 0 ? v6_at(0) : v6_ahead[0];
        v6_ahead[0] = v6_at(at_most(t + 1, 99));
        const float v7 = v6 + sums[0 / 1][0 % 1];
        const float v8 = tanh(v7);
        result4[0] = v8;
        result5[0] = v8;
        if (weights1.leads()) {
          chip0[64*((t + 1)%2) + 128*m + n] = result4[0];
          out3[6400*m + n + 64*t] = result5[0];
        }
      }
      __syncthreads();
    }
  }
}
