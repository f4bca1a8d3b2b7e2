// What a model's own files say of its input and its outputs. The user's options override it.
#ifndef KILN_IMPORT_METADATA_H
#define KILN_IMPORT_METADATA_H

#include "formats/labels.h"

typedef struct OwnLabels {
  const char *output;
  Labels labels;
  struct OwnLabels *next;
} OwnLabels;

// A zeroed one says nothing.
typedef struct ModelMetadata {
  // Channel c of a lone input is (pixel - mean[c]) / deviation[c].
  bool has_normalization;
  float mean[3], deviation[3];
  // Where that input is quantised, an integer q of it stands for (q - zero_point) * scale. Else the scale is 0.
  float input_scale, input_zero_point;
  OwnLabels *labels;
  Arena arena;
} ModelMetadata;

// The names must be in the metadata's arena.
kiln_status model_metadata_add_labels(ModelMetadata *metadata, const char *output, Labels labels);
void model_metadata_free(ModelMetadata *metadata);

#endif
