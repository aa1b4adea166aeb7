// What NVRTC gives a kernel, and conversions.cuh, for g++.

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)
#define __forceinline__ inline
#define __shared__ __attribute__((section("emulated_shared")))

struct Index {
  unsigned x, y;
};

extern "C" {
Index emulated_thread(), emulated_block(), emulated_block_size();
void __syncthreads();
unsigned long long emulated_shuffle(unsigned mask, unsigned long long bits, int distance);
}

#define threadIdx emulated_thread()
#define blockIdx emulated_block()
#define blockDim emulated_block_size()

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

inline float __shfl_xor_sync(unsigned mask, float x, int distance) {
  return __uint_as_float(emulated_shuffle(mask, __float_as_uint(x), distance));
}
inline double __shfl_xor_sync(unsigned mask, double x, int distance) {
  return __longlong_as_double(emulated_shuffle(mask, __double_as_longlong(x), distance));
}

inline float fabs(float x) { return __builtin_fabsf(x); }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fabs(double x) { return __builtin_fabs(x); }
inline double sqrt(double x) { return __builtin_sqrt(x); }
inline float sin(float x) { return __builtin_sinf(x); }
inline double sin(double x) { return __builtin_sin(x); }
inline float cos(float x) { return __builtin_cosf(x); }
inline double cos(double x) { return __builtin_cos(x); }
inline float atan(float x) { return __builtin_atanf(x); }
inline double atan(double x) { return __builtin_atan(x); }
inline float fmod(float x, float y) { return __builtin_fmodf(x, y); }
inline double fmod(double x, double y) { return __builtin_fmod(x, y); }
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
template <class T>
T fmax(T x, T y) {  // CUDA's passes over a signalling NaN too; the C library's does not
  return y > x || x != x ? y : x;
}

inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
inline unsigned short to_bfloat16(float x) {
  const unsigned bits = __float_as_uint(x), rest = bits & 0xFFFF, upper = bits >> 16;
  return x != x ? 0x7FFF : upper + (rest > 0x8000 || (rest == 0x8000 && upper % 2));
}
inline float rough_reciprocal(float x) {  // the farther of the two floats that PTX allows
  const float nearest = 1 / x, excess = __builtin_fmaf(nearest, x, -1);
  if (!(excess < 0 || excess > 0)) return nearest;
  return __uint_as_float(__float_as_uint(nearest) + (excess > 0 ? -1 : 1));
}
