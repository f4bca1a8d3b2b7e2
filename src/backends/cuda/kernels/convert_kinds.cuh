// What the conversion kernel does with its elements. Both C and CUDA include this file.
#pragma once

enum ConvertKind {
  CONVERT_WIDEN,   // fp16 to fp32
  CONVERT_NARROW,  // fp32 to fp16
  CONVERT_PIXELS,  // uint8 to fp32, with a multiplier and an offset for each channel

  // Flags for CONVERT_PIXELS, as in PixelRecipe. Both are for three channels only.
  CONVERT_REVERSED = 4,
  CONVERT_GREY = 8
};
