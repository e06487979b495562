// The PTX operations that are more than one C++ operator. Translated kernels call these.
#ifndef LOCKSTEP_EMULATOR_ARITHMETIC_H_
#define LOCKSTEP_EMULATOR_ARITHMETIC_H_

#include "thread.h"

namespace emulator {

using u128 = unsigned __int128;
using s128 = __int128;

template <typename To>
inline To read_bytes(const void* bytes) {
  To value;
  __builtin_memcpy(&value, bytes, sizeof value);
  return value;
}

inline u32 bits_of(f32 x) {
  return read_bytes<u32>(&x);
}
inline u64 bits_of(f64 x) {
  return read_bytes<u64>(&x);
}
inline f32 as_f32(u32 bits) {
  return read_bytes<f32>(&bits);
}
inline f64 as_f64(u64 bits) {
  return read_bytes<f64>(&bits);
}

template <typename T>
inline T lesser(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
inline T greater(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
constexpr bool kSigned = T(-1) < 0;
template <typename T>
constexpr u32 kBits = 8 * sizeof(T);
template <typename T>
constexpr T kLargest = T(~0ull >> (64 - kBits<T> + kSigned<T>));
template <typename T>
constexpr T kSmallest = T(~kLargest<T>);

// Integers

template <typename T>
inline T clamp_to(s128 x) {
  return T(lesser<s128>(greater<s128>(x, kSmallest<T>), kLargest<T>));
}

// A GPU does not trap on a zero divisor or on overflow, as the host would.
template <typename T>
inline T divide(T a, T b) {
  if (b == 0) {
    return T(-1);
  }
  return kSigned<T> && b == T(-1) ? T(-a) : T(a / b);
}

template <typename T>
inline T remainder_of(T a, T b) {
  return b == 0 ? T(-1) : T(a - divide(a, b) * b);
}

template <typename T>
inline T shift_left(T a, u32 count) {
  return count < kBits<T> ? T(a << count) : T(0);
}

template <typename T>
inline T shift_right(T a, u32 count) {
  return count < kBits<T> ? T(a >> count) : T(-(a < 0));
}

template <typename T>
inline T extract_field(T a, u32 start, u32 length) {
  start &= 0xff;
  length = lesser(length & 0xff, kBits<T>);
  const T field = shift_right(a, start);
  return length == 0 ? T(0) : shift_right(shift_left(field, kBits<T> - length), kBits<T> - length);
}

template <typename T>
inline T insert_field(T field, T into, u32 start, u32 length) {
  const T mask = shift_left(T(shift_left(T(1), length & 0xff) - 1), start & 0xff);
  return (into & ~mask) | (shift_left(field, start & 0xff) & mask);
}

template <typename T>
inline u32 leading_zeros(T a) {
  return a == 0 ? kBits<T> : __builtin_clzll(a) - (64 - kBits<T>);
}

template <typename T>
inline u32 find_top_bit(T a, bool as_shift) {
  const u32 zeros = leading_zeros(a < 0 ? T(~a) : a);
  if (zeros == kBits<T>) {
    return ~0u;
  }
  return as_shift ? zeros : kBits<T> - 1 - zeros;
}

template <typename T>
inline T reverse_bits(T a) {
  T reversed = 0;
  for (u32 i = 0; i < kBits<T>; i++) {
    reversed = reversed << 1 | (a >> i & 1);
  }
  return reversed;
}

inline u32 permute_bytes(u32 a, u32 b, u32 selectors) {
  const u64 bytes = u64(b) << 32 | a;
  u32 result = 0;
  for (u32 i = 0; i < 4; i++) {
    const u32 selector = selectors >> 4 * i;
    const s8 byte = bytes >> 8 * (selector & 7);
    result |= u32(u8(selector & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (u32 row = 0; row < 8; row++) {
    if (table >> row & 1) {
      result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
  }
  return result;
}

// Floating point

enum Rounding { kTowardZero, kDown, kUp };

inline f32 flush(f32 x) {
  return (bits_of(x) & 0x7f800000) == 0 ? as_f32(bits_of(x) & 0x80000000) : x;
}

template <typename T>
inline T saturate(T x) {
  return x > 0 ? lesser(x, T(1)) : T(0);
}

// NaN loses to a number, and -0 is less than +0.
template <typename T>
inline T minimum(T a, T b) {
  return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}

template <typename T>
inline T maximum(T a, T b) {
  return a > b || b != b || (a == b && !__builtin_signbit(a)) ? a : b;
}

// Rounds x + error, where x is the nearest double to that sum.
inline f32 round_directed(f64 x, Rounding rounding, f64 error = 0) {
  const f32 nearest = f32(x);
  const f64 excess = nearest == x ? -error : nearest - x;
  const bool down = rounding == kDown || (rounding == kTowardZero && x > 0);
  if (down ? excess > 0 : excess < 0) {
    return __builtin_nextafterf(nearest, down ? -__builtin_inff() : __builtin_inff());
  }
  return nearest;
}

inline f32 add_directed(f64 a, f64 b, Rounding rounding) {
  const f64 sum = a + b;
  if (sum == 0 && rounding == kDown) {
    return f32(-(-a - b));  // an exact zero is negative in this mode alone
  }
  const f64 part = sum - a;
  return round_directed(sum, rounding, (a - (sum - part)) + (b - part));
}

// x is a whole number already.
template <typename T>
inline T to_integer(f64 x) {
  if (x != x) {
    return sizeof(T) == 8 ? T(1ull << 63) : T(0);
  }
  if (x >= f64(kLargest<T>)) {
    return kLargest<T>;
  }
  return x <= f64(kSmallest<T>) ? kSmallest<T> : T(x);
}

// Rounds to the nearest value of a 16-bit format, ties to even.
inline u16 narrow(f64 x, int mantissa_bits, int bias) {
  if (x != x) {
    return 0x7fff;
  }
  const f64 magnitude = lesser(__builtin_fabs(x), 0x1p200);
  const int exponent = greater(int(bits_of(magnitude) >> 52) - 1023, 1 - bias);
  const int mantissa = int(__builtin_rint(__builtin_ldexp(magnitude, mantissa_bits - exponent)));
  const int bits = ((exponent + bias - 1) << mantissa_bits) + mantissa;
  return lesser(bits, (2 * bias + 1) << mantissa_bits) | (bits_of(x) >> 63 << 15);
}

inline u16 to_f16(f64 x) {
  return narrow(x, 10, 15);
}
inline u16 to_bf16(f64 x) {
  return narrow(x, 7, 127);
}

inline u16 to_bf16(f32 x) {
  const u32 bits = bits_of(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline f32 from_bf16(u16 bits) {
  return as_f32(u32(bits) << 16);
}

inline f32 from_f16(u16 bits) {
  const u32 sign = u32(bits & 0x8000) << 16;
  const u32 rest = u32(bits & 0x7fff) << 13;
  return (bits & 0x7c00) == 0x7c00 ? as_f32(sign | rest | 0x7f800000) : as_f32(sign | rest) * 0x1p112f;
}

// Lanes of a warp

inline u32 lanes_equal(const u32* values, u32 lanes, u32 value) {
  u32 equal = 0;
  for (u32 lane = 0; lane < 32; lane++) {
    equal |= u32(values[lane] == value) << lane;
  }
  return equal & lanes;
}

template <typename T, typename Combine>
inline T reduce_lanes(const u32* values, u32 lanes, Combine combine) {
  T result = values[__builtin_ctz(lanes)];
  for (lanes &= lanes - 1; lanes != 0; lanes &= lanes - 1) {
    result = combine(result, T(values[__builtin_ctz(lanes)]));
  }
  return result;
}

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_ARITHMETIC_H_
