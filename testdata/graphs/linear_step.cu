// k0_fc_loss
// 128 blocks, 109824 bytes of shared memory
// stage 0 computes ["fc" "loss"]
// in0 is f32[393216] "x"
// state1 is f32[491520] "fc.weight"
// state2 is f32[640] "fc.bias"
// in3 is f32[327680] "y"
// tmp4 is f32[327680] "loss"
// tmp5 is f32[327680] "loss"
extern "C" __global__ void __launch_bounds__(Threads, 1) NNC_KERNEL(const float* in0, const float* state1, const float* state2, const float* in3, float* tmp4, float* tmp5) {
  await_earlier_launches();
  const int block = blockIdx.x;
  ASSUME(block >= 0);
  // stage 0: contract [512,640] over [768]
  // tile 64x40x128, 8x10 registers on 8x4 lanes, warps 1x1x8, 2 buffers
  const int batch = block / 128, first_m = block / 16 % 8 * 64, first_n = block % 16 * 40;
  using A = Panel<64, 128, true, 132>;
  using B = Panel<40, 128, true, 132>;
  float* const panels = (float*)shared_memory();
  ScalarTile<float, A, B, WarpGrid<1, 1>, 8, 10, 8> tile;
  const auto fetch = [&](int slab, int buffer) {
    #pragma unroll
    for (int round = 0; round < 8; round++) {
      const int line = round % 8 * 8 + (int)(threadIdx.x % Threads) / 32, step = round / 8 * 32 + (int)threadIdx.x % 32, m = first_m / 1 + line;
      const int k = slab * 32 + step;
      copy_async<16>(panels + buffer * (A::size + B::size) + A::at(line * 1, step * 4), in0 + (4*k + 768*m), true);
    }
    #pragma unroll
    for (int round = 0; round < 5; round++) {
      const int line = round % 5 * 8 + (int)(threadIdx.x % Threads) / 32, step = round / 5 * 32 + (int)threadIdx.x % 32, n = first_n / 1 + line;
      const int k = slab * 32 + step;
      copy_async<16>(panels + buffer * (A::size + B::size) + A::size + B::at(line * 1, step * 4), state1 + (4*k + 768*n), true);
    }
  };
  pipeline<6, 2, true>(fetch, [&](int buffer) {
    tile.add(panels + buffer * (A::size + B::size), panels + buffer * (A::size + B::size) + A::size);
  });
  float* const slices = (float*)shared_memory();
  tile.spill<64, 44>(slices);
  __syncthreads();
  {
    constexpr int pass = 0;
    Vec<float, 4> result0[3];
    Vec<float, 4> result1[3];
    #pragma unroll
    for (int round = 0; round < 3; round++) {
      const int row = at_most(((pass * 3 + round) * Threads + (int)threadIdx.x) / 10, 63), col = ((pass * 3 + round) * Threads + (int)threadIdx.x) % 10;
      const int m = first_m + row, n = first_n / 4 + col;
      const auto sum = sum_slices<4, 8, 2816>(slices + (m - first_m) * 44 + (n * 4 - first_n));
      const auto v2 = load<4>(state2 + (4*n));
      const auto v3 = load<4>(in3 + (640*m + 4*n));
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        const float v4 = sum[lane] + v2[lane];
        const float v5 = v4 - v3[lane];
        const float v6 = v5 * 6.1035157e-06f;
        result0[round][lane] = v5;
        result1[round][lane] = v6;
      }
    }
    #pragma unroll
    for (int round = 0; round < 3; round++) {
      const int row = at_most(((pass * 3 + round) * Threads + (int)threadIdx.x) / 10, 63), col = ((pass * 3 + round) * Threads + (int)threadIdx.x) % 10;
      const int m = first_m + row, n = first_n / 4 + col;
      if (((pass * 3 + round) * Threads + (int)threadIdx.x) / 10 < 64) {
        store(tmp4 + (640*m + 4*n), result0[round]);
        store(tmp5 + (640*m + 4*n), result1[round]);
      }
    }
  }
}
// k1_fc_loss
// 188 blocks, 98304 bytes of shared memory
// stage 0 computes ["fc"]
// stage 1 computes ["loss"]
// stage 2 computes ["fc"]
// tmp0 is f32[327680] "loss"
// in1 is f32[393216] "x"
// state2 is f32[491520] "fc.weight"
// state3 is f64[1] "nnc.lr"
// tmp4 is f32[327680] "loss"
// tmp5 is f32[80] "loss"
// state6 is f32[640] "fc.bias"
extern "C" __global__ void __launch_bounds__(Threads, 1) NNC_KERNEL(const float* tmp0, const float* in1, float* state2, const double* state3, const float* tmp4, float* tmp5, float* state6) {
  await_earlier_launches();
  if (blockIdx.x < 128) {
    const int block = blockIdx.x;
    ASSUME(block >= 0);
    // stage 0: contract [640,768] over [512]
    // tile 80x48x64, 10x6 registers on 8x4 lanes, warps 1x2x4, 3 buffers
    const int batch = block / 128, first_m = block / 16 % 8 * 80, first_n = block % 16 * 48;
    using A = Panel<80, 64, false, 80>;
    using B = Panel<48, 64, false, 48>;
    float* const panels = (float*)shared_memory();
    ScalarTile<float, A, B, WarpGrid<1, 2>, 10, 6, 8> tile;
    const auto fetch = [&](int slab, int buffer) {
      #pragma unroll
      for (int round = 0; round < 5; round++) {
        const int line = (round * Threads + (int)threadIdx.x) % 20, step = (round * Threads + (int)threadIdx.x) / 20, m = first_m / 4 + line;
        const int k = slab * 64 + step;
        copy_async<16>(panels + buffer * (A::size + B::size) + A::at(line * 4, step * 1), tmp0 + (640*k + 4*m), true);
      }
      #pragma unroll
      for (int round = 0; round < 3; round++) {
        const int line = (round * Threads + (int)threadIdx.x) % 12, step = (round * Threads + (int)threadIdx.x) / 12, n = first_n / 4 + line;
        const int k = slab * 64 + step;
        copy_async<16>(panels + buffer * (A::size + B::size) + A::size + B::at(line * 4, step * 1), in1 + (768*k + 4*n), true);
      }
    };
    pipeline<8, 3, true>(fetch, [&](int buffer) {
      tile.add(panels + buffer * (A::size + B::size), panels + buffer * (A::size + B::size) + A::size);
    });
    float* const slices = (float*)shared_memory();
    tile.spill<80, 52>(slices);
    __syncthreads();
    {
      constexpr int pass = 0;
      Vec<float, 4> result0[4];
      #pragma unroll
      for (int round = 0; round < 4; round++) {
        const int row = at_most(((pass * 4 + round) * Threads + (int)threadIdx.x) / 12, 79), col = ((pass * 4 + round) * Threads + (int)threadIdx.x) % 12;
        const int m = first_m + row, n = first_n / 4 + col;
        const auto sum = sum_slices<4, 4, 4160>(slices + (m - first_m) * 52 + (n * 4 - first_n));
        const auto v1 = load<4>(state2 + (768*m + 4*n));
        const double v2 = state3[0];
        const float v3 = (float)v2;
        #pragma unroll
        for (int lane = 0; lane < 4; lane++) {
          const float v4 = sum[lane] * v3;
          const float v5 = v1[lane] - v4;
          result0[round][lane] = v5;
        }
      }
      #pragma unroll
      for (int round = 0; round < 4; round++) {
        const int row = at_most(((pass * 4 + round) * Threads + (int)threadIdx.x) / 12, 79), col = ((pass * 4 + round) * Threads + (int)threadIdx.x) % 12;
        const int m = first_m + row, n = first_n / 4 + col;
        if (((pass * 4 + round) * Threads + (int)threadIdx.x) / 12 < 80) {
          store(state2 + (768*m + 4*n), result0[round]);
        }
      }
    }
  } else if (blockIdx.x < 168) {
    const int block = blockIdx.x - 128;
    ASSUME(block >= 0);
    // stage 1: reduce [80] over [4096]
    {
      constexpr int pass = 0;
      const int item = pass * 2 + (int)threadIdx.x / 128;
      const int i = block * 2 + item;
      const int member = threadIdx.x % 128;
      auto sum0 = filled<float, 1>(0.0f);
      #pragma unroll
      for (int turn = 0; turn < 8; turn++) {
        const int k = turn * 128 + member;
        const auto v6 = load<4>(tmp4 + (4096*i + 4*k));
        #pragma unroll
        for (int lane = 0; lane < 4; lane++) {
          sum0[0] = multiply_add(v6[lane], v6[lane], sum0[0]);
        }
      }
      reduce_team<128, 1>(sum0, Add(), shared_memory());
      if (member == 0) {
        Vec<float, 1> result7;
        result7[0] = sum0[0];
        tmp5[i] = result7[0];
      }
    }
  } else {
    const int block = blockIdx.x - 168;
    ASSUME(block >= 0);
    // stage 2: reduce [640] over [512]
    {
      constexpr int pass = 0;
      const int item = pass * 8 + (int)threadIdx.x % 8;
      const int i = block * 8 + item;
      const int member = threadIdx.x / 8;
      auto sum0 = filled<float, 4>(0.0f);
      #pragma unroll 8
      for (int turn = 0; turn < 16; turn++) {
        const int k = turn * 32 + member;
        const auto v8 = load<4>(tmp0 + (4*i + 640*k));
        #pragma unroll
        for (int lane = 0; lane < 4; lane++) {
          sum0[lane] = Add()(sum0[lane], v8[lane]);
        }
      }
      reduce_team<32, 8>(sum0, Add(), shared_memory());
      if (member == 0) {
        Vec<float, 4> result9;
        const auto v10 = load<4>(state6 + (4*i));
        const double v11 = state3[0];
        const float v12 = (float)v11;
        #pragma unroll
        for (int lane = 0; lane < 4; lane++) {
          const float v13 = sum0[lane] * v12;
          const float v14 = v10[lane] - v13;
          result9[lane] = v14;
        }
        store(state6 + (4*i), result9);
      }
    }
  }
}
// k2_loss
// 1 blocks, 0 bytes of shared memory
// stage 0 computes ["loss"]
// tmp0 is f32[80] "loss"
// out1 is f32[1] "nnc.loss"
extern "C" __global__ void __launch_bounds__(Threads) NNC_KERNEL(const float* tmp0, float* out1) {
  await_earlier_launches();
  const int block = blockIdx.x;
  ASSUME(block >= 0);
  // stage 0: reduce [] over [80]
  {
    constexpr int pass = 0;
    const int item = pass * 16 + (int)threadIdx.x / 16;
    const int i = at_most(block * 16 + item, 0);
    const int member = threadIdx.x % 16;
    auto sum0 = filled<float, 1>(0.0f);
    #pragma unroll
    for (int turn = 0; turn < 2; turn++) {
      const int k = at_most(turn * 16 + member, 19);
      const auto v0 = load<4>(tmp0 + (4*k));
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (turn * 16 + member < 20) sum0[0] = Add()(sum0[0], v0[lane]);
      }
    }
    reduce_team<16, 1>(sum0, Add(), shared_memory());
    if (member == 0 && block * 16 + item < 1) {
      Vec<float, 1> result1;
      const float v2 = divide(sum0[0], 327680.0f);
      result1[0] = v2;
      out1[0] = result1[0];
    }
  }
}
