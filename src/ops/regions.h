// RoIAlign, which follows the conventions of ops.h.
#ifndef KILN_OPS_REGIONS_H
#define KILN_OPS_REGIONS_H

#include "ops/ops.h"

typedef struct RegionAlign {
  int64_t bins[2];      // the result's rows and columns
  int64_t samples;      // along each side of a bin; with 0, as many as the bin spans pixels
  bool takes_maximum;   // of all the weighted pixels that a bin reads, in place of the mean of its samples
  double least_extent;  // of a region's sides
} RegionAlign;

// From x[n, h, w, c] to [regions, rows, columns, c]. `corners` is [regions, 2, 2], with each region's first and last
// corner as a row and a column, where 0 is the centre of the first pixel. `images` says which image each region is of.
Node *op_align_regions(Graph *graph, Node *x, Node *corners, Node *images, const RegionAlign *align);

#endif
