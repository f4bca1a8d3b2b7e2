// Keras's global image_data_format, which Rescaling and functions that are given no data_format follow.
#ifndef KILN_IMPORT_KERAS_IMAGE_FORMAT_H
#define KILN_IMPORT_KERAS_IMAGE_FORMAT_H

#include "import/keras/layer.h"

// Whether it was channels_first. The first call of a session works that out, and fails if the file leaves it in doubt.
kiln_status image_format_is_first(Session *session, bool *is_first);
// In a trial, notes whether a call's tensors have the shapes that Keras 3 recorded for them.
void image_format_check_shapes(Session *session, const KerasCall *call, const KerasTensor *tensors);

#endif
