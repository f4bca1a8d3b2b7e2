// Which Keras saved a model. A layer means what it meant there.
#ifndef KILN_IMPORT_KERAS_DIALECT_H
#define KILN_IMPORT_KERAS_DIALECT_H

#include "formats/json.h"

// Keras's global image_data_format; see image_format.h.
typedef enum ImageFormat { FORMAT_UNKNOWN, FORMAT_CHANNELS_LAST, FORMAT_CHANNELS_FIRST, FORMAT_IN_DOUBT } ImageFormat;

typedef struct Dialect {
  int major, minor, patch;
  bool guessed;                           // the file has no version, which was told from its layers
  bool standalone;                        // the multi-backend Keras before 2.4, as opposed to tf.keras and Keras 3
  bool theano;                            // which pads in its own way
  bool tensorflow_1;                      // tf.keras left a sign of TensorFlow 1 in the file
  bool lacks_ragged;                      // an InputLayer has that option from TensorFlow 1.15 on
  bool says_batch_shape;                  // which is Keras 3's name for batch_input_shape
  bool says_th, says_tf;                  // the values of `dim_ordering` among Keras 1's layers
  bool keras_1_weights, flipped_kernels;  // the weights may come from another Keras than the architecture
  ImageFormat image_format;               // where the file says
} Dialect;

static inline bool dialect_is_at_least(const Dialect *dialect, int major, int minor) {
  return dialect->major > major || (dialect->major == major && dialect->minor >= minor);
}

static inline bool dialect_is_3_16_0(const Dialect *dialect) {
  return dialect->major == 3 && dialect->minor == 16 && dialect->patch == 0;
}

// From what the file says, which may be nothing: either may be NULL.
Dialect dialect_of(const char *version, const char *backend);
// Notes what a layer's entry in the architecture betrays of its age. End with dialect_settle.
void dialect_note_layer(Dialect *dialect, const Json *entry);
void dialect_settle(Dialect *dialect);
// An architecture with no version takes that of its weights, which may be NULL, if they are of the same generation.
void dialect_note_weights(Dialect *dialect, const char *version);

#endif
