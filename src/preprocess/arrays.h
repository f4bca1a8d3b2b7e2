// What a caller's array means for an input. Where the scaling of an image input is known and the input is real, an
// array of levels is pixels in the input's own shape, in red, green and blue order, and gets the colours and the
// scaling that a picture of that size would. Every other array holds the input's own values.
#ifndef KILN_PREPROCESS_ARRAYS_H
#define KILN_PREPROCESS_ARRAYS_H

#include "backends/frame.h"
#include "graph/node.h"
#include "preprocess/preprocess.h"

// Levels are uint8, or uint16 where the scaling is for stored levels.
bool array_is_pixels(const Preprocess *preprocess, const Node *input, kiln_type type);
// The recipe for an array of pixels.
PixelRecipe array_recipe(const Preprocess *preprocess, const Node *input);
// Refuses an array of integers that could be either pixels or the input's own values, where that makes a difference.
kiln_status array_check_type(const Preprocess *preprocess, const Node *input, kiln_type type);
// Turns `count` elements, which are whole samples, into the input's own type. The array may be unaligned.
void array_to_input(const Preprocess *preprocess, const Node *input, kiln_type type, const void *array, void *values,
                    size_t count);

#endif
