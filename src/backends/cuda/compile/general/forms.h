// The forms that a general kernel takes, by its anchor's op. Each prints the members of `struct Step` that its
// template under kernels/ needs, and sets the kernel's blocks, threads and shared memory.
#ifndef KILN_BACKENDS_CUDA_GENERAL_FORMS_H
#define KILN_BACKENDS_CUDA_GENERAL_FORMS_H

#include "backends/cuda/compile/general/expression.h"
#include "base/numbers.h"

// axes.c
void form_reduce(Generator *generator, const Node *node);
void form_rows(Generator *generator, const Node *node);  // softmax and normalisation
void form_scan(Generator *generator, const Node *node);
void form_top_k(Generator *generator, const Node *node);
void form_scatter(Generator *generator, const Node *node);
// binder.c
void form_bind_count(Generator *generator, const Node *node);
// selection.c
bool has_long_rows(const Generator *generator, const Node *node);  // whether it takes one of the next two forms
void form_long_top_k(Generator *generator, const Node *node);
void form_long_scan(Generator *generator, const Node *node);
void form_compact(Generator *generator, const Node *node);
void form_suppress(Generator *generator, const Node *node);
// matmul.c
void form_matmul(Generator *generator, const Node *node);
bool matmul_takes_tensor_cores(const Network *network, const Node *node);
void form_matmul_mma(Generator *generator, const Node *node);
void form_recurrent(Generator *generator, const Node *node);
void form_recurrent_operands(Generator *generator, const Node *node);  // what recurrent_mma.h has in common with that
void form_activation(Kernel *kernel, const char *name, Map map);
// moments.c
void form_partial_moments(Generator *generator, const Node *node);
void form_moments(Generator *generator, const Node *node);
// windows.c
void form_conv(Generator *generator, const Node *node);
void form_pool(Generator *generator, const Node *node);

typedef struct FormConstant {
  const char *name;
  int64_t value;
} FormConstant;
void form_constants(Generator *generator, const FormConstant *constants, size_t count);
#define FORM_CONSTANTS(generator, ...) \
  form_constants((generator), (FormConstant[]){__VA_ARGS__}, COUNT_OF(((FormConstant[]){__VA_ARGS__})))

// Sizes that may be free are members `name(a)` instead.
#define FORM_SIZES(generator, ...) EMIT_SIZES((generator)->kernel, __VA_ARGS__)

// How many neighbouring elements a thread takes: up to 16 bytes of them, a divisor of `run`, and few enough that
// `elements` still keep the device busy.
int form_width(const Generator *generator, Size run, Size elements);
// Gives a thread to each of `count` items, and prints that as `count(a)`.
void form_thread_each(Generator *generator, Size count);
// The most threads that a block can have while each keeps 64 registers.
int form_most_threads(const Generator *generator);
// Prints `bias(a, filter)` for a convolution or matmul, which gives zeros when it has none.
void form_bias(Generator *generator, const Node *node, int width);

// The greatest power of two, up to `most`, that divides `n` at every size.
static inline int power_of_two_in(const Generator *generator, Size n, int most) {
  while (most > 1 && !is_multiple(generator->network, n, most)) most /= 2;
  return most;
}

static inline Size divided_up(const Generator *generator, Size a, int64_t b) {
  return size_divide_up(sizes_of(generator->network), a, b);
}

#endif
