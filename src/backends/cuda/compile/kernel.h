// A kernel for some nodes: the source, how to launch it, and what to pass it. Making one needs no GPU.
//
// The kernel takes one struct, `Arguments a`, whose member p<i> is argument i. Generators print constants and small
// functions, and leave the real work to the files under kernels/, which they include. Like a Writer, a Kernel remembers
// a failure until kernel_finish.
//
// Every size that may be free is printed through kernel_size, and so one generator serves fixed and free sizes.
#ifndef KILN_BACKENDS_CUDA_KERNEL_H
#define KILN_BACKENDS_CUDA_KERNEL_H

#include "backends/cuda/compile/network.h"
#include "backends/cuda/executable/executable.h"

typedef enum ArgumentKind {
  ARGUMENT_READ,        // points to a node's first element; a constant's are uploaded as they are
  ARGUMENT_WRITE,       // likewise
  ARGUMENT_DATA,        // points to `bytes` that `recipe` describes, such as packed weights
  ARGUMENT_SCRATCH,     // points to `size` bytes of memory that is the kernel's own while it runs
  ARGUMENT_CHECK,       // points to the flag of a run-time check
  ARGUMENT_TENSOR_MAP,  // a CUtensorMap for reading a node
  ARGUMENT_COUNT,       // points to the int32 through which the host learns count number `size`
  ARGUMENT_SIZE_TABLE,  // points to the kernel's `slots`, which it writes
  ARGUMENT_BLOCKS,      // as ARGUMENT_SIZE, but 0 if the counts break a rule
  ARGUMENT_SIZE,        // the value of `size`, as a Size of kernels/sizes.cuh
  ARGUMENT_REAL         // the same as a double
} ArgumentKind;

typedef struct KernelArgument {
  ArgumentKind kind;
  const Node *node;
  Writer recipe;
  size_t bytes;
  Size size;
  TensorMapShape map;
  NodeCheck check;
  const Node *binder;  // for a number that depends on counts, the node whose kernel writes it to device memory
} KernelArgument;

static inline bool argument_is_number(const KernelArgument *argument) { return argument->kind >= ARGUMENT_BLOCKS; }
static inline ParameterKind number_parameter_kind(ArgumentKind kind) {
  return kind == ARGUMENT_REAL ? PARAMETER_REAL : PARAMETER_SIZE;
}

// One of the numbers, eight bytes each, that the kernel of an OP_BIND_COUNT works out for later ones.
typedef struct SizeSlot {
  ArgumentKind kind;
  Size size;
} SizeSlot;

// A zeroed Kernel is empty.
typedef struct Kernel {
  char tactic[80];  // for profiles
  Writer source;    // generators append to it, and kernel_finish puts the declarations in front
  Size blocks;
  int32_t cluster_blocks;  // 0 counts as 1
  int32_t threads, shared_bytes;
  const Network *network;  // may be NULL if no size is free
  LIST(KernelArgument) arguments;
  const Node *binds;  // the OP_BIND_COUNT that it computes, if any
  LIST(SizeSlot) slots;
  LIST(int32_t) nodes;  // those that it computes
  int32_t position;     // kernels sorted by this can run in that order: the index of a node after all that it reads,
                        // and not after any that it writes
  bool is_second_pass;  // it runs straight after the other kernel of its position, and shares its scratch memory
  int32_t module;       // its place among an executable's, once it has one
  bool functions[ARITHMETIC_COUNT][MAP_FUNCTION_COUNT];
  bool failed;
} Kernel;

typedef LIST(Kernel) KernelList;

// These return the argument's number; asking again for the same node gives the same one. A node's pointer has its own
// element type: float, half, int, signed char or unsigned char.
int kernel_read(Kernel *kernel, const Node *node);
int kernel_write(Kernel *kernel, const Node *node);
// These two take the writer over, and their pointer is to const char. A plan stores `data` as it is, so it is for what
// is small; executable/weights.h explains recipes.
int kernel_data(Kernel *kernel, Writer *data);
int kernel_weights(Kernel *kernel, Writer *recipe, size_t bytes);
int kernel_scratch(Kernel *kernel, Size bytes);
int kernel_check(Kernel *kernel, Check kind, const Node *node);  // see kernels/checks.cuh
int kernel_tensor_map(Kernel *kernel, const Node *node, TensorMapShape shape);
int kernel_count(Kernel *kernel, int32_t number);
int kernel_size_table(Kernel *kernel);
// The place of another kernel's argument among the slots, or their count if it has none.
size_t kernel_find_slot(const Kernel *kernel, const KernelArgument *argument);
void kernel_computes(Kernel *kernel, const Node *node);

void emit(Kernel *kernel, const char *format, ...) PRINTF_LIKE(2);
// A size as a C++ expression that may use `a`. A fixed one is an int literal. A free one is a Size of
// kernels/sizes.cuh, which converts to an int, and which divides any number from 0 to 2^31 as quickly as a literal
// does.
typedef struct SizeCode {
  char text[32];
} SizeCode;
SizeCode kernel_size(Kernel *kernel, Size size);
#define SIZE_CODE(kernel, size) (kernel_size((kernel), (size)).text)
// The same as a double, for a size that may be real or very large.
SizeCode kernel_real(Kernel *kernel, Size size);

// Prints a static member `name(a)` for each size.
typedef struct NamedSize {
  const char *name;
  Size size;
} NamedSize;
void emit_sizes(Kernel *kernel, const NamedSize *sizes, size_t count);
#define EMIT_SIZES(kernel, ...) emit_sizes((kernel), (NamedSize[]){__VA_ARGS__}, COUNT_OF(((NamedSize[]){__VA_ARGS__})))

// Emits a call of an element-wise function on these expressions, which are floats, or ints when `integers` is set.
void emit_map(Kernel *kernel, Map map, Arithmetic arithmetic, const char *const *operands);

// A float as an exact C++ expression.
typedef struct FloatText {
  char text[32];
} FloatText;
#define FLOAT_TEXT_START "__uint_as_float(0x"
FloatText float_text(float value);
FloatText scale_text(const Node *node);  // of an int8 node with one scale
FloatText inverse_scale_text(const Node *node);
const char *element_type_name(kiln_type type);
const char *arithmetic_type_name(Arithmetic arithmetic);

// Fails with KILN_ERROR_UNSUPPORTED when free sizes are too intricate for it.
kiln_status kernel_finish(Kernel *kernel);
void kernel_free(Kernel *kernel);
void kernel_list_free(KernelList *kernels);

#endif
