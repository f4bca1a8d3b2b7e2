// Sample data for a plan's inputs, read one run's worth at a time, so that memory does not grow with the data.
#ifndef KILN_BUILDER_SAMPLES_H
#define KILN_BUILDER_SAMPLES_H

#include <kiln/unstable/files.h>

#include "builder/simulator.h"
#include "plan/plan.h"
#include "preprocess/resampler.h"

// At most one of these. With none, samples are generated: the self-test's noise, and for FP16 then pictures.
typedef struct SampleSource {
  const char *path;          // an image, an array file, or a folder of either
  const char *const *feeds;  // "NAME=FILE"
  const kiln_buffer *buffers;
  int32_t buffer_count;
  const char *sizes;  // of generated samples, as --sizes spells them; by default they are typical ones
} SampleSource;

// An array that holds values of one port, for `count` runs.
typedef struct Column {
  const char *file;
  kiln_arrays *source;  // NULL for a caller's buffer
  kiln_buffer array;    // without data while it is on disk
  int64_t count;
} Column;

// A zeroed one may be closed.
typedef struct Samples {
  int64_t count;  // runs, which with a fixed batch are of several rows each
  bool generated;
  const char *name;        // for messages
  kiln_image_list images;  // empty unless the data is images
  int32_t images_per_run;

  // The plan's graph. With free sizes it is bound at those of the sample that was loaded last, or else of the first.
  const Graph *graph;
  SymbolValues sizes;
  Graph *bound;
  const Plan *plan;
  Column *columns;
  struct ArrayFolder *folder;  // NULL unless the data is a folder of arrays
  LIST(kiln_arrays *) files;
  Resampler resampler;
  float *pixels;  // on the heap
  Arena arena;
} Samples;

// Close them even after a failure. Where they are generated, the caller sets their count.
kiln_status samples_open(const Plan *plan, const SampleSource *source, Samples *samples);
void samples_close(Samples *samples);
// Gives the simulator the sample's sizes, and fills its inputs. Images keep their own sizes where the plan's are free.
kiln_status samples_load(Samples *samples, int64_t index, Simulator *simulator);
// The file that input `port` of the sample that was loaded last comes from.
const char *samples_file(const Samples *samples, int64_t index, int port);

// For the readers: these move `graph` to those sizes, or to the ones that sizes_given_or_typical gives.
kiln_status samples_bind(Samples *samples, const SymbolValues *sizes);
kiln_status samples_bind_given(Samples *samples, const char *text);

// Reads an array file, which `samples` then owns, and finds an array in it for each of the ports.
// The array of a port whose shape is still free is left as it is, for column_read_rows.
kiln_status samples_read_columns(Samples *samples, const char *path, const Port *ports, int count, Column *columns);
kiln_status column_read(const Column *column, const Node *port, int64_t index, kiln_type type, void *data);

// Fills a buffer with as many rows as its shape says, from row `first` on. The array must have them.
kiln_status column_read_rows(const Column *column, int64_t first, const kiln_buffer *rows);

#endif
