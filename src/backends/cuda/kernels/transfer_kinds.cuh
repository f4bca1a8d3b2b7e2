// What the transfer kernel does with its elements. Both C and CUDA include this file.
#pragma once

enum TransferKind {
  TRANSFER_COPY,
  TRANSFER_WIDEN,   // fp16 to fp32
  TRANSFER_NARROW,  // fp32 to fp16
  TRANSFER_PIXELS,  // uint8 to fp32, with a multiplier and an offset for each channel

  // Flags for TRANSFER_PIXELS, as in PixelRecipe. Both are for three channels only.
  TRANSFER_REVERSED = 4,
  TRANSFER_GREY = 8
};
