// Outputs whose size depends on the data. A run takes them for empty, and they get their buffers once it is over.
#ifndef KILN_ENGINE_TRUE_SHAPES_H
#define KILN_ENGINE_TRUE_SHAPES_H

#include "engine/context.h"

bool output_depends_on_data(const kiln_engine *engine, int32_t index);
// The most that it can be for inputs of these sizes. An axis that has no bound is KILN_FREE.
kiln_shape output_greatest_shape(const kiln_context *context, int32_t index, const RunSizes *sizes);
// After a run. The output gets its shape even if its buffer is too small.
kiln_status output_receive(kiln_context *context, int32_t index, kiln_buffer *output, int64_t samples);

#endif
