// k0_probs
// 128 blocks, 8448 bytes of shared memory
// stage 0 computes ["probs"]
// stage 1 computes ["probs"]
// stage 2 computes ["probs"]
// stage 3 computes ["probs"]
// in0 is f32[262144] "x"
// out4 is f32[262144] "probs"
extern "C" __global__ void __launch_bounds__(Threads) NNC_KERNEL(const float* in0, float* out4) {
  await_earlier_launches();
  const int block = blockIdx.x;
  ASSUME(block >= 0);
  float* const chip1 = (float*)(shared_memory() + 0) - (block * 8 & ~7);
  float* const chip2 = (float*)(shared_memory() + 96) - (block * 2048 & ~7);
  float* const chip3 = (float*)(shared_memory() + 8352) - (block * 8 & ~7);
  // stage 0: reduce [1024] over [256]
  {
    constexpr int pass = 0;
    const int item = pass * 8 + (int)threadIdx.x / 32;
    const int i = block * 8 + item;
    const int member = threadIdx.x % 32;
    auto sum0 = filled<float, 1>(__uint_as_float(0xff800000));
    #pragma unroll
    for (int turn = 0; turn < 2; turn++) {
      const int k = turn * 32 + member;
      const auto v0 = load<4>(in0 + (256*i + 4*k));
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        sum0[0] = Max()(sum0[0], v0[lane]);
      }
    }
    reduce_team<32, 1>(sum0, Max(), shared_memory() + (8448));
    if (member == 0) {
      Vec<float, 1> result1;
      result1[0] = sum0[0];
      chip1[i] = result1[0];
    }
  }
  __syncthreads();
  // stage 1: map [1024,256]
  {
    Vec<float, 4> result2[2];
    #pragma unroll
    for (int round = 0; round < 2; round++) {
      const int item = round * Threads + (int)threadIdx.x;
      const int i = block * 512 + item;
      const auto v3 = load<4>(in0 + (4*i));
      const float v4 = chip1[i/64];
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        const float v5 = v3[lane] - v4;
        const float v6 = exp(v5);
        result2[round][lane] = v6;
      }
    }
    #pragma unroll
    for (int round = 0; round < 2; round++) {
      const int item = round * Threads + (int)threadIdx.x;
      const int i = block * 512 + item;
      store(chip2 + (4*i), result2[round]);
    }
  }
  __syncthreads();
  // stage 2: reduce [1024] over [256]
  {
    constexpr int pass = 0;
    const int item = pass * 8 + (int)threadIdx.x / 32;
    const int i = block * 8 + item;
    const int member = threadIdx.x % 32;
    auto sum0 = filled<float, 1>(0.0f);
    #pragma unroll
    for (int turn = 0; turn < 2; turn++) {
      const int k = turn * 32 + member;
      const auto v7 = load<4>(chip2 + (256*i + 4*k));
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        sum0[0] = Add()(sum0[0], v7[lane]);
      }
    }
    reduce_team<32, 1>(sum0, Add(), shared_memory() + (8448));
    if (member == 0) {
      Vec<float, 1> result8;
      const float v9 = divide(1.0f, sum0[0]);
      result8[0] = v9;
      chip3[i] = result8[0];
    }
  }
  __syncthreads();
  // stage 3: map [1024,256]
  {
    Vec<float, 4> result10[2];
    #pragma unroll
    for (int round = 0; round < 2; round++) {
      const int item = round * Threads + (int)threadIdx.x;
      const int i = block * 512 + item;
      const auto v11 = load<4>(chip2 + (4*i));
      const float v12 = chip3[i/64];
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        const float v13 = v11[lane] * v12;
        result10[round][lane] = v13;
      }
    }
    #pragma unroll
    for (int round = 0; round < 2; round++) {
      const int item = round * Threads + (int)threadIdx.x;
      const int i = block * 512 + item;
      store(out4 + (4*i), result10[round]);
    }
  }
}
