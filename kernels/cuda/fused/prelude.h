#pragma once

#include <string_view>

namespace mezzo::kernels::fused::gpu {

/// What every generated source starts with. It includes nothing, since a user's host may have none
/// of CUDA's headers. A host that emulates a GPU supplies `from_fp16` and `to_fp16`.
inline constexpr std::string_view kPrelude = R"cuda(
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
#define INLINE __device__ __forceinline__

template <typename Index> struct Divisor { Index size, multiplier, shift; };
INLINE u32 high_half(u32 a, u32 b) { return __umulhi(a, b); }
INLINE u64 high_half(u64 a, u64 b) { return __umul64hi(a, b); }

// Divides `rest`, whose top bit is clear, and returns the remainder.
template <typename Index> INLINE Index take(Index& rest, Divisor<Index> by) {
  const Index whole = rest;
  rest = (high_half(whole, by.multiplier) + whole) >> by.shift;
  return whole - rest * by.size;
}

#ifdef __CUDA_ARCH__
INLINE float from_fp16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
INLINE u16 to_fp16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

#if __CUDA_ARCH__ >= 800
INLINE u32 fp16_pair(float low, float high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
INLINE u32 bf16_pair(float low, float high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
INLINE float maximum(float a, float b) {
  float x;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b));
  return x;
}
INLINE float minimum(float a, float b) {
  float x;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b));
  return x;
}
#else
INLINE u32 to_bf16(float x) {
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}
INLINE u32 fp16_pair(float low, float high) { return to_fp16(low) | u32(to_fp16(high)) << 16; }
INLINE u32 bf16_pair(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }
INLINE float maximum(float a, float b) { return a != a || b != b ? a + b : fmaxf(a, b); }
INLINE float minimum(float a, float b) { return a != a || b != b ? a + b : fminf(a, b); }
#endif

INLINE float round_fp16(float x) { return from_fp16(u16(fp16_pair(x, 0.f))); }
INLINE float round_bf16(float x) { return __uint_as_float(bf16_pair(0.f, x)); }

// `widen` reads the low bits of a word, and `narrow` makes a word of `count` values.
struct Fp32 {
  static constexpr int bytes = 4;
  static INLINE float widen(u32 bits) { return __uint_as_float(bits); }
  static INLINE u32 narrow(const float* x, int count) { return __float_as_uint(x[0]); }
};
struct Fp16 {
  static constexpr int bytes = 2;
  static INLINE float widen(u32 bits) { return from_fp16(u16(bits)); }
  static INLINE u32 narrow(const float* x, int count) { return fp16_pair(x[0], x[count - 1]); }
};
struct Bf16 {
  static constexpr int bytes = 2;
  static INLINE float widen(u32 bits) { return __uint_as_float(bits << 16); }
  static INLINE u32 narrow(const float* x, int count) { return bf16_pair(x[0], x[count - 1]); }
};
struct Boolean {
  static constexpr int bytes = 1;
  static INLINE float widen(u32 bits) { return (bits & 255) != 0 ? 1.f : 0.f; }
  static INLINE u32 narrow(const float* x, int count) {
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < count; ++i) bits |= u32(x[i] != 0.f) << 8 * i;
    return bits;
  }
};

template <int Bytes> struct alignas(Bytes) Access { u32 words[Bytes / 4]; };
template <> struct Access<2> { u16 words[1]; };
template <> struct Access<1> { u8 words[1]; };

// Values as they are in memory. Widening them only at their use lets the loads before it overlap.
template <typename Type, int Lanes> struct Chunk {
  static constexpr int bytes = Lanes * Type::bytes;
  static constexpr int part_bytes = bytes < 16 ? bytes : 16;
  static constexpr int parts = bytes / part_bytes;
  static constexpr int word_lanes = (bytes < 4 ? bytes : 4) / Type::bytes;
  typedef Access<part_bytes> Part;

  Part part[parts];

  INLINE float operator[](int lane) const {
    const int word = lane / word_lanes;
    return Type::widen(part[word / 4].words[word % 4] >> lane % word_lanes * 8 * Type::bytes);
  }

  INLINE void load(const char* data, u64 index) {
#pragma unroll
    for (int i = 0; i < parts; ++i) part[i] = ((const Part*)(data + index * Type::bytes))[i];
  }

  // The chunk must be zero before.
  INLINE void load(const char* data, u64 index, int lanes) {
    if (lanes == Lanes) return load(data, index);
#pragma unroll
    for (int lane = 0; lane < Lanes - 1; ++lane) {
      Chunk<Type, 1> one = {};
      if (lane < lanes) one.load(data, index + lane);
      const int word = lane / word_lanes;
      part[word / 4].words[word % 4] |= u32(one.part[0].words[0])
                                        << lane % word_lanes * 8 * Type::bytes;
    }
  }

  static INLINE void store(char* data, u64 index, const float* x) {
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      Part out;
#pragma unroll
      for (int word = 0; word < (part_bytes + 3) / 4; ++word) {
        out.words[word] = Type::narrow(x + (4 * i + word) * word_lanes, word_lanes);
      }
      ((Part*)(data + index * Type::bytes))[i] = out;
    }
  }

  static INLINE void store(char* data, u64 index, const float* x, int lanes) {
    if (lanes == Lanes) return store(data, index, x);
#pragma unroll
    for (int lane = 0; lane < Lanes - 1; ++lane) {
      if (lane < lanes) Chunk<Type, 1>::store(data, index + lane, x + lane);
    }
  }
};

struct Sum {
  static INLINE float none() { return 0.f; }
  static INLINE float of(float a, float b) { return a + b; }
};
struct Max {
  static INLINE float none() { return __uint_as_float(0xff800000u); }
  static INLINE float of(float a, float b) { return maximum(a, b); }
};

// Merges the threads of a warp whose numbers differ only in the bits from `Low` to below `High`.
template <typename Merge, int Low, int High> INLINE float merge_in_warp(float x) {
#pragma unroll
  for (int bit = Low; bit < High && bit < 32; bit *= 2) {
    x = Merge::of(x, __shfl_xor_sync(0xffffffffu, x, bit));
  }
  return x;
}

// `shared` has a value for each warp of the block.
template <typename Merge, int Team> INLINE float merge_warps(const float* shared) {
  const float* ours = shared + threadIdx.x / Team * (Team / 32);
  return merge_in_warp<Merge, 1, Team / 32>(ours[threadIdx.x % (Team / 32)]);
}

// Gives the first team the sums of all teams. `shared` has `Lanes` values for each thread.
template <int Team, int Threads, int Lanes> INLINE void add_teams(float* sums, float* shared) {
  constexpr int apart = Team < 32 ? 32 : Team;
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    shared[lane * Threads + threadIdx.x] = merge_in_warp<Sum, Team, 32>(sums[lane]);
  }
  __syncthreads();
  if (threadIdx.x < Team) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      sums[lane] = 0.f;
#pragma unroll
      for (int i = 0; i < Threads; i += apart) sums[lane] += shared[lane * Threads + i + threadIdx.x];
    }
  }
  __syncthreads();
}
)cuda";

}  // namespace mezzo::kernels::fused::gpu
