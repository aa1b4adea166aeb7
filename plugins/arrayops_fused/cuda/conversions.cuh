// What 16-bit floats need. These use PTX so that the CUDA toolkit's headers are not needed.

__device__ inline float from_float16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

__device__ inline unsigned short to_float16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

__device__ inline unsigned short to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  // Round to even by carrying into the upper half; a NaN's payload must not carry.
  const unsigned bits = x == x ? __float_as_uint(x) : 0x7FC00000;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}

// 1 / x to within 1 ULP, in one instruction. Both must be normal numbers.
__device__ inline float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
