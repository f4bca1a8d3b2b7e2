// The check that keeps a value inside its receptive field (CHECK_OUTLIER).
//
// Winograd's and Strassen's algorithms add neighbouring pixels together before they multiply, and subtract them again
// afterwards. So every output of a tile errs by some 2e-6 of the whole tile's magnitude, and a NaN reaches them all.
// That matters where one pixel dwarfs the others, as a raster's -9999 for "no data" does. The kernels therefore sum the
// squares of what they load, and a tile fails when it is both large and far larger than some output's own window.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_OUTLIERS_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_OUTLIERS_H

#include "backends/cpu/select/tactics/layer.h"

// The mean square up to which a convolution's inputs are harmless, whatever their neighbours are.
float outlier_threshold(const Convolution *shape);

// For a tile whose mean square is not within the threshold. The window of each output holds one of the `witnesses`.
void check_for_outliers(const Step *step, const Strip *strip, float threshold, float mean_square,
                        const float *const *witnesses, int count);

#endif
