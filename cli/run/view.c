// Splits outputs into samples, and reads their elements.
#include "run/view.h"

#include <stdio.h>

bool engine_has_free_sizes(const kiln_engine *engine) {
  for (int32_t i = 0; i < kiln_engine_input_count(engine); i++) {
    const kiln_tensor_info *input = kiln_engine_input(engine, i);
    for (int axis = input->batched ? 1 : 0; axis < input->shape.rank; axis++)
      if (input->shape.dims[axis] == KILN_FREE) return true;
  }
  return false;
}

bool output_divides(const kiln_tensor_info *info, const kiln_buffer *output, int64_t samples) {
  if (!info->batched && has_rows_from_data(info)) return false;
  return samples > 0 && output->shape.rank > 0 && (info->batched || output->shape.dims[0] == samples);
}

View view_of_sample(const kiln_tensor_info *info, const kiln_buffer *output, int64_t samples, int64_t sample) {
  const bool divides = output_divides(info, output, samples);
  View view = {info, output->data, output->type, {0}, 1};
  for (int axis = 0; axis < output->shape.rank; axis++) {
    const bool batch = divides && axis == 0;
    const int64_t size = output->shape.dims[axis] / (batch ? samples : 1);
    if (!batch || size != 1) view.shape.dims[view.shape.rank++] = size;
    view.count *= size;
  }
  if (divides && view.count)
    view.data = (const char *)output->data + (size_t)(sample * view.count) * kiln_type_size(view.type);
  return view;
}

#define ELEMENT(Type) ((const Type *)view->data)[index]

// Of an integer or a bool. A uint64 keeps its bits.
static int64_t integer_element(const View *view, int64_t index) {
  switch (view->type) {
    case KILN_INT8: return ELEMENT(int8_t);
    case KILN_INT16: return ELEMENT(int16_t);
    case KILN_UINT16: return ELEMENT(uint16_t);
    case KILN_INT32: return ELEMENT(int32_t);
    case KILN_UINT32: return ELEMENT(uint32_t);
    case KILN_INT64:
    case KILN_UINT64: return ELEMENT(int64_t);
    default: return ELEMENT(uint8_t);
  }
}

// An engine's outputs are never float16.
double view_any_element(const View *view, int64_t index) {
  if (view_is_real(view)) return view->type == KILN_FLOAT32 ? ELEMENT(float) : ELEMENT(double);
  return view->type == KILN_UINT64 ? (double)ELEMENT(uint64_t) : (double)integer_element(view, index);
}

bool view_is_real(const View *view) { return view->type == KILN_FLOAT32 || view->type == KILN_FLOAT64; }

char *view_write_element(const View *view, int64_t index, char *text) {
  if (view->type == KILN_FLOAT32) return write_float(text, ELEMENT(float));
  if (view->type == KILN_FLOAT64) return text + snprintf(text, DIGITS_ROOM, "%.17g", ELEMENT(double));
  const uint64_t bits = (uint64_t)integer_element(view, index);
  if (view->type == KILN_UINT64 || bits <= INT64_MAX) return write_unsigned(text, bits);
  *text = '-';
  return write_unsigned(text + 1, -bits);
}

NumberText view_element_text(const View *view, int64_t index) {
  NumberText number;
  *view_write_element(view, index, number.text) = '\0';
  return number;
}
