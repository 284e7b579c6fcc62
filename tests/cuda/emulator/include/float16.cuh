// Stands in for the header of the same name, whose conversions are PTX.
#pragma once

inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

inline unsigned short to_float16(float value) {
  return __builtin_bit_cast(unsigned short, _Float16(value));
}
