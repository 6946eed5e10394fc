// What CUDA gives a kernel, for the host's compiler. It comes before generated source.
struct Place {
  unsigned x;
};
// The emulator sets these.
extern "C" {
Place threadIdx, blockIdx;
float (*emulated_shuffle)(float value, int mask);
void (*emulated_barrier)();
extern char __start_shared[] __attribute__((weak)), __stop_shared[] __attribute__((weak));
char* shared_memory[] = {__start_shared, __stop_shared};
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("shared")))
#define __syncthreads emulated_barrier
#define __shfl_xor_sync(threads, value, mask) emulated_shuffle(value, mask)
#define __umulhi(a, b) unsigned((unsigned long long)(a) * (b) >> 32)
#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (b) >> 64)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __uint_as_float(x) __builtin_bit_cast(float, x)

extern "C" {
float fabsf(float), sqrtf(float), expf(float), expm1f(float), logf(float), log1pf(float),
    sinf(float), cosf(float), tanhf(float), erff(float), fmaf(float, float, float);
float (*from_fp16)(unsigned short bits);
unsigned short (*to_fp16)(float value);
}

// CUDA's put -0 below +0, which C's need not.
#define fmaxf(a, b) (a == b ? __uint_as_float(__float_as_uint(a) & __float_as_uint(b)) : a > b ? a : b)
#define fminf(a, b) (a == b ? __uint_as_float(__float_as_uint(a) | __float_as_uint(b)) : a < b ? a : b)
