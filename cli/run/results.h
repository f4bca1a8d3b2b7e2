// Where the outputs of `kiln run` go: standard output, a .npz file, and PNG files.
#ifndef KILN_CLI_RUN_RESULTS_H
#define KILN_CLI_RUN_RESULTS_H

#include <kiln/unstable/files.h>

#include "arguments.h"
#include "run/pictures.h"
#include "run/printer.h"

// The array of the .npz file that an output's results are being added to.
typedef struct SavedArray {
  char *name;
  kiln_shape sample_shape;
  int64_t *rows;  // that each run has added, if the data decides that
} SavedArray;

typedef struct Results {
  const kiln_engine *engine;
  int32_t output_count;
  Printer printer;
  Pictures pictures;
  kiln_npz *npz;
  SavedArray *saved;  // one for each output
  bool has_split;     // an output has gone on in another array
  View *views;        // of the sample at hand
  int64_t count;      // of samples so far
  size_t runs;
} Results;

// Reads the flags. Close the results whatever the outcome.
Exit results_open(Results *results, const Arguments *arguments);
Exit results_begin(Results *results, const kiln_engine *engine);
// Takes the outputs of one run, with an origin for each of its samples.
Exit results_add(Results *results, const kiln_buffer *outputs, int64_t samples, Origins origins);
// Completes the printing and, if `keep`, the .npz file.
Exit results_close(Results *results, bool keep);

#endif
