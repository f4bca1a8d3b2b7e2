// Tells a misspelled option from one that does not suit the model, before any file is read.
#include <kiln/unstable/inspect.h>

#include "engine/engine.h"
#include "import/assignments.h"

kiln_status kiln_check_spelling(const kiln_build_options *options) {
  Preprocess preprocess;
  TRY(preprocess_from_options(options, &preprocess));
  TRY(kiln_internal_check_device_name(options->device, options->target));
  return assignments_check(options);
}
