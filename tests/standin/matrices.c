// The arithmetic that the host lacks: the tensor cores' instructions, as the PTX manual lays out their fragments, and
// fused multiply-adds in fp16. A lane is `member` of one of eight `group`s of four.
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "standin/standin.h"

static const void *offer_of(const Offer *offers, unsigned lane) { return offers[lane].bytes; }

// Each lane gets two neighbouring elements of its group's row.
void ldmatrix(unsigned *matrices, int count, const void *row) {
  enum { ROW_BYTES = 16 };
  const unsigned lane = standin_machine.thread.x % WARP_LANES, group = lane / 4, member = lane % 4;
  const bool names_a_row = lane < 8 * (unsigned)count;
  if (names_a_row) check_shared(row, ROW_BYTES);
  // The lanes read together, so none may read before all have made their earlier writes.
  standin_machine.exchange(&lane, 0);
  const Offer *offers = standin_machine.exchange(names_a_row ? row : &lane, names_a_row ? ROW_BYTES : 0);
  for (int i = 0; i < count; i++) matrices[i] = ((const unsigned *)offer_of(offers, 8 * (unsigned)i + group))[member];
}

// A lane holds k = 2 * member + {0, 1, 8, 9}: of x for the rows group and group + 8, and of y for the column group.
typedef struct Fragments {
  float x[2][4], y[4];
} Fragments;

static void unpack(unsigned low_k, unsigned high_k, float *values) {
  values[0] = half_to_float((Half)low_k);
  values[1] = half_to_float((Half)(low_k >> 16));
  values[2] = half_to_float((Half)high_k);
  values[3] = half_to_float((Half)(high_k >> 16));
}

// Its accumulators are for the same two rows, and the columns 2 * member + {0, 1}.
void mma_sync(float *accum, const unsigned *x, unsigned y0, unsigned y1) {
  const unsigned lane = standin_machine.thread.x % WARP_LANES, group = lane / 4, member = lane % 4;
  Fragments own;
  unpack(x[0], x[2], own.x[0]);
  unpack(x[1], x[3], own.x[1]);
  unpack(y0, y1, own.y);
  const Offer *offers = standin_machine.exchange(&own, sizeof own);
  for (unsigned i = 0; i < 4; i++) {
    float partial[4] = {0};
    for (unsigned holder = 0; holder < 4; holder++) {
      const Fragments *rows = offer_of(offers, 4 * group + holder),
                      *column = offer_of(offers, 4 * (2 * member + i % 2) + holder);
      for (int k = 0; k < 4; k++) partial[k] += rows->x[i / 2][k] * column->y[k];
    }
    accum[i] += (partial[0] + partial[1]) + (partial[2] + partial[3]);
  }
}

// Rounding to an odd float on the way keeps the second rounding from adding any error.
unsigned short fma_half(unsigned short x, unsigned short y, unsigned short z) {
  const double sum = (double)half_to_float(x) * half_to_float(y) + half_to_float(z);
  const float rounded = (float)sum;
  if (rounded == sum || float_bits(rounded) & 1 || isnan(sum)) return half_from_float(rounded);
  return half_from_float(float_from_bits(float_bits(rounded) + (fabs(sum) > fabsf(rounded) ? 1 : -1u)));
}
