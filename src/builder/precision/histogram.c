// Each method picks the bins [first, end) that the quantised values are to cover; values outside are clipped.
#include "builder/precision/histogram.h"

#include <math.h>

#include "base/numbers.h"

enum { BINS = HISTOGRAM_BINS, STEPS = 255, SEARCH_STEP = 8 };
#define OUTER_SHARE 1e-5

typedef struct Bins {
  int first, end;
} Bins;

typedef struct Search {
  const Histogram *histogram;
  bool symmetric;
  double zero;  // where zero lies, in bins
  double total;
} Search;

// Zeros are common, and counts in one place would wait for each other, so each position in a block has its own.
static inline void add_block(Histogram *histogram, const float *values, const float *factors, size_t count) {
  const float low = histogram->extent.low, bins_per_unit = BINS / (histogram->extent.high - low);
  int32_t places[HISTOGRAM_BLOCK];
  for (int32_t j = 0; j < (int32_t)count; j++) {
    float place = (values[j] * factors[j] - low) * bins_per_unit;
    place = place > 0 ? place : 0;
    place = place < BINS - 1 ? place : BINS - 1;
    const int32_t is_zero = -(values[j] == 0);
    places[j] = ((int32_t)place & ~is_zero) | ((BINS + j) & is_zero);
  }
  for (size_t j = 0; j < count; j++) histogram->counts[places[j]]++;
}

void histogram_add(Histogram *histogram, const float *values, size_t count, const float *factors, size_t channels) {
  static const float ones[HISTOGRAM_BLOCK] = {1, 1, 1, 1, 1, 1, 1, 1};
  if (!factors) channels = count;
  for (const float *row = values; row < values + count; row += channels) {
    size_t c = 0;
    for (; c + HISTOGRAM_BLOCK <= channels; c += HISTOGRAM_BLOCK)
      add_block(histogram, row + c, factors ? factors + c : ones, HISTOGRAM_BLOCK);
    add_block(histogram, row + c, factors ? factors + c : ones, channels - c);
  }
}

// The bins within `reach` of zero.
static Bins around_zero(const Search *search, double reach) {
  return (Bins){(int)fmax(0, floor(search->zero - reach)), (int)fmin(BINS, ceil(search->zero + reach))};
}

static double step_in_bins(const Search *search, Bins bins) {
  if (search->symmetric) return fmax(search->zero - bins.first, bins.end - search->zero) / INT8_MAX;
  return (double)(bins.end - bins.first) / STEPS;
}

static Bins whole_extent(const Search *search) {
  (void)search;
  return (Bins){0, BINS};
}

static Bins percentile(const Search *search) {
  const uint64_t *counts = search->histogram->counts;
  const double allowed = search->total * OUTER_SHARE;
  Bins bins = {0, BINS};
  double below = 0, above = 0;
  while (bins.first + 1 <= search->zero && (below += (double)counts[bins.first]) <= allowed) bins.first++;
  while (bins.end - 1 >= search->zero && (above += (double)counts[bins.end - 1]) <= allowed) bins.end--;
  return bins;
}

// Rounding is taken as even noise, and clipping as it is.
static double squared_error(const Search *search, Bins bins) {
  const uint64_t *counts = search->histogram->counts;
  const double step = step_in_bins(search, bins), noise = step * step / 12;
  double error = search->total * noise;
  for (int i = 0; i < bins.first; i++) error += (double)counts[i] * (bins.first - i - 0.5) * (bins.first - i - 0.5);
  for (int i = bins.end; i < BINS; i++) error += (double)counts[i] * (i + 0.5 - bins.end) * (i + 0.5 - bins.end);
  return error;
}

// The Kullback-Leibler divergence between the values, with the clipped ones piled up at the ends, and the unclipped
// ones spread evenly over the occupied bins of each quantised value.
static double divergence(const Search *search, Bins bins) {
  const uint64_t *counts = search->histogram->counts;
  double below = 0, above = 0, sum = 0;
  for (int i = 0; i < bins.first; i++) below += (double)counts[i];
  for (int i = bins.end; i < BINS; i++) above += (double)counts[i];
  const double inside = search->total - below - above, step = step_in_bins(search, bins);
  if (step < 1 || inside <= 0) return INFINITY;
  for (int quantised = 0, start = bins.first; start < bins.end; quantised++) {
    const int end = (int)min64(bins.end, bins.first + llround((quantised + 1) * step));
    double mass = 0, occupied = 0;
    for (int i = start; i < end; i++) {
      mass += (double)counts[i];
      occupied += counts[i] != 0;
    }
    const double q = (occupied ? mass / occupied : 0.5) / inside;
    for (int i = start; i < end; i++) {
      const double p =
          ((double)counts[i] + (i == bins.first ? below : 0) + (i == bins.end - 1 ? above : 0)) / search->total;
      if (p > 0) sum += p * log(p / q);
    }
    start = end;
  }
  return sum;
}

typedef struct Best {
  Bins bins;
  double cost;
} Best;

static void consider(Best *best, Bins bins, double cost) {
  if (cost < best->cost) *best = (Best){bins, cost};
}

static Best best_around_zero(const Search *search, double (*cost)(const Search *search, Bins bins)) {
  Best best = {{0, BINS}, INFINITY};
  for (int reach = (int)ceil(fmax(search->zero, BINS - search->zero)); reach > 0; reach -= SEARCH_STEP)
    consider(&best, around_zero(search, reach), cost(search, around_zero(search, reach)));
  return best;
}

static Bins entropy(const Search *search) { return best_around_zero(search, divergence).bins; }

static Bins least_error(const Search *search) {
  Best best = best_around_zero(search, squared_error);
  for (Bins bins = {0, best.bins.end}; !search->symmetric && bins.first <= search->zero; bins.first += SEARCH_STEP)
    consider(&best, bins, squared_error(search, bins));
  for (Bins bins = {best.bins.first, BINS}; !search->symmetric && bins.end >= search->zero; bins.end -= SEARCH_STEP)
    consider(&best, bins, squared_error(search, bins));
  return best.bins;
}

ValueRange histogram_choose_range(const Histogram *histogram, kiln_calibration method, bool symmetric) {
  static Bins (*const methods[])(const Search *search) = {
      [KILN_CALIBRATION_LEAST_ERROR] = least_error,
      [KILN_CALIBRATION_MIN_MAX] = whole_extent,
      [KILN_CALIBRATION_PERCENTILE] = percentile,
      [KILN_CALIBRATION_ENTROPY] = entropy,
  };
  const ValueRange extent = histogram->extent;
  const double width = ((double)extent.high - extent.low) / BINS;
  Search search = {histogram, symmetric};
  for (int i = 0; i < BINS; i++) search.total += (double)histogram->counts[i];
  if (search.total == 0 || !(width > 0)) return extent;
  search.zero = -extent.low / width;
  const Bins bins = methods[method](&search);
  return (ValueRange){(float)(extent.low + bins.first * width), (float)(extent.high - (BINS - bins.end) * width)};
}
