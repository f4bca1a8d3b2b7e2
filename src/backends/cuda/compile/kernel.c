// Collects a kernel's arguments and source.
#include "backends/cuda/compile/kernel.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/executable/weights.h"
#include "base/half.h"

static int add_argument(Kernel *kernel, KernelArgument argument) {
  for (size_t i = 0; i < kernel->arguments.count && (argument.kind <= ARGUMENT_WRITE || argument_is_number(&argument));
       i++) {
    const KernelArgument *known = &kernel->arguments.items[i];
    if (known->kind == argument.kind && known->node == argument.node && known->size == argument.size) return (int)i;
  }
  if (argument.recipe.failed || LIST_PUSH(&kernel->arguments, argument) != KILN_OK) {
    writer_free(&argument.recipe);
    kernel->failed = true;
  }
  return (int)kernel->arguments.count - 1;
}

int kernel_read(Kernel *kernel, const Node *node) {
  return add_argument(kernel, (KernelArgument){ARGUMENT_READ, node});
}
int kernel_write(Kernel *kernel, const Node *node) {
  return add_argument(kernel, (KernelArgument){ARGUMENT_WRITE, node});
}
int kernel_scratch(Kernel *kernel, Size bytes) {
  return add_argument(kernel, (KernelArgument){ARGUMENT_SCRATCH, .size = bytes});
}

int kernel_weights(Kernel *kernel, Writer *recipe, size_t bytes) {
  const KernelArgument argument = {ARGUMENT_DATA, .recipe = *recipe, .bytes = bytes};
  *recipe = (Writer){0};
  return add_argument(kernel, argument);
}

int kernel_data(Kernel *kernel, Writer *data) {
  const size_t bytes = data->size;
  Writer recipe = {.failed = data->failed};
  recipe_add_bytes(&recipe, writer_span(data));
  writer_free(data);
  return kernel_weights(kernel, &recipe, bytes);
}

int kernel_check(Kernel *kernel, Check kind, const Node *node) {
  // An input may be loaded at many places, which share a flag.
  for (size_t i = 0; i < kernel->arguments.count && kind == CHECK_INPUT_RANGE; i++)
    if (kernel->arguments.items[i].check.kind == kind && kernel->arguments.items[i].check.node == node->index)
      return (int)i;
  return add_argument(kernel, (KernelArgument){ARGUMENT_CHECK, .bytes = 1, .check = {kind, node->index}});
}

int kernel_tensor_map(Kernel *kernel, const Node *node, TensorMapShape shape) {
  return add_argument(kernel, (KernelArgument){ARGUMENT_TENSOR_MAP, node, .map = shape});
}

int kernel_count(Kernel *kernel, int32_t number) {
  return add_argument(kernel, (KernelArgument){ARGUMENT_COUNT, .size = number});
}
int kernel_size_table(Kernel *kernel) { return add_argument(kernel, (KernelArgument){ARGUMENT_SIZE_TABLE}); }

size_t kernel_find_slot(const Kernel *kernel, const KernelArgument *argument) {
  const SizeSlot *slots = kernel->slots.items;
  size_t i = 0;
  while (i < kernel->slots.count && (slots[i].kind != argument->kind || slots[i].size != argument->size)) i++;
  return i;
}

void kernel_computes(Kernel *kernel, const Node *node) {
  kernel->failed |= LIST_PUSH(&kernel->nodes, node->index) != KILN_OK;
}

void emit(Kernel *kernel, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_format_list(&kernel->source, format, arguments);
  va_end(arguments);
}

static SizeCode number_argument(Kernel *kernel, ArgumentKind kind, Size size, const Node *binder) {
  SizeCode code;
  snprintf(code.text, sizeof code.text, "value_of(a.p%d)",
           add_argument(kernel, (KernelArgument){kind, .size = size, .binder = binder}));
  return code;
}

// Index arithmetic wraps round in 32 bits, so a literal may too.
SizeCode kernel_size(Kernel *kernel, Size size) {
  if (size_is_free(size)) return number_argument(kernel, ARGUMENT_SIZE, size, size_last_binder(kernel->network, size));
  SizeCode code;
  snprintf(code.text, sizeof code.text, (int32_t)size < 0 ? "(%d)" : "%d", (int32_t)size);
  return code;
}

SizeCode kernel_real(Kernel *kernel, Size size) {
  if (size_is_free(size)) return number_argument(kernel, ARGUMENT_REAL, size, size_last_binder(kernel->network, size));
  SizeCode code;
  snprintf(code.text, sizeof code.text, "%lld.0", (long long)size);
  return code;
}

void emit_sizes(Kernel *kernel, const NamedSize *sizes, size_t count) {
  for (const NamedSize *named = sizes; named < sizes + count; named++)
    emit(kernel, "  static DEVICE %s %s(const Arguments &a) { return %s; }\n",
         size_is_free(named->size) ? "Size" : "int", named->name, SIZE_CODE(kernel, named->size));
}

// The C++ type that each kind of arithmetic computes in, and the start of its functions' names.
static const struct {
  const char *type, *prefix;
} arithmetics[ARITHMETIC_COUNT] = {[ARITHMETIC_FLOAT] = {"float", "real"},
                                   [ARITHMETIC_DOUBLE] = {"double", "double"},
                                   [ARITHMETIC_SIGNED] = {"long long", "integer"},
                                   [ARITHMETIC_UNSIGNED] = {"u64", "unsigned"}};

const char *arithmetic_type_name(Arithmetic arithmetic) { return arithmetics[arithmetic].type; }

void emit_map(Kernel *kernel, Map map, Arithmetic arithmetic, const char *const *operands) {
  const FunctionInfo *info = function_info(map.function);
  kernel->functions[arithmetic][map.function] = true;
  emit(kernel, "%s_%s(", arithmetics[arithmetic].prefix, info->name);
  for (int i = 0; i < 3; i++) emit(kernel, "%s, ", i < info->operands ? operands[i] : "0");
  emit(kernel, "%s, %s)", float_text(map.a).text, float_text(map.b).text);
}

FloatText float_text(float value) {
  FloatText result;
  // Bits rather than digits, which would follow the host program's locale.
  snprintf(result.text, sizeof result.text, FLOAT_TEXT_START "%08xu)", float_bits(value));
  return result;
}

FloatText scale_text(const Node *node) { return float_text(node->quantization.scales[0]); }
FloatText inverse_scale_text(const Node *node) { return float_text(fminf(1 / node->quantization.scales[0], FLT_MAX)); }

const char *element_type_name(kiln_type type) { return type_traits(type)->spelling; }

// The last binder that the kernel's nodes depend on. It says how many blocks have work. A binder itself always runs.
static const Node *find_gate(const Kernel *kernel) {
  const Network *network = kernel->network;
  const Node *gate = NULL;
  for (size_t i = 0; network && !kernel->binds && i < kernel->nodes.count; i++)
    gate = later_binder(gate, node_last_binder(network, network->graph->nodes.items[kernel->nodes.items[i]]));
  return gate;
}

// A grid covers the bounds of the counts, and has a block even when there is no work. The text is empty otherwise.
static SizeCode working_blocks(Kernel *kernel) {
  const Node *gate = find_gate(kernel);
  if (gate) return number_argument(kernel, ARGUMENT_BLOCKS, kernel->blocks, gate);
  const bool may_be_idle = size_is_free(kernel->blocks) && size_least(sizes_of(kernel->network), kernel->blocks) < 1;
  return may_be_idle ? kernel_size(kernel, kernel->blocks) : (SizeCode){""};
}

static void declare_arguments(Kernel *kernel, Writer *text) {
  const SizeCode blocks = working_blocks(kernel);
  write_string(text, "struct Arguments {\n");
  for (size_t i = 0; i < kernel->arguments.count; i++)
    if (kernel->arguments.items[i].kind == ARGUMENT_TENSOR_MAP) write_format(text, "  TensorMap p%zu;\n", i);
  for (size_t i = 0; i < kernel->arguments.count; i++) {
    const KernelArgument *argument = &kernel->arguments.items[i];
    if (argument_is_number(argument))
      write_format(text, argument->binder ? "  const %s *p%zu;\n" : "  %s p%zu;\n",
                   argument->kind == ARGUMENT_REAL ? "double" : "Size", i);
    if (argument->kind == ARGUMENT_TENSOR_MAP || argument_is_number(argument)) continue;
    write_format(text, "  %s%s *p%zu;\n",
                 argument->kind == ARGUMENT_READ || argument->kind == ARGUMENT_DATA ? "const " : "",
                 argument->node ? element_type_name(argument->node->type) : "char", i);
  }
  write_string(text, "  u32 early, backwards, never;\n};\nDEVICE bool is_surplus_block(const Arguments &a) { return ");
  write_format(text, *blocks.text ? "blockIdx.x >= %s; }\n" : "false%s; }\n", blocks.text);
}

static void define_functions(const Kernel *kernel, Writer *text) {
  for (int arithmetic = 0; arithmetic < ARITHMETIC_COUNT; arithmetic++) {
    const char *type = arithmetics[arithmetic].type;
    for (int function = 0; function < MAP_FUNCTION_COUNT; function++) {
      const FunctionInfo *info = function_info((MapFunction)function);
      if (!kernel->functions[arithmetic][function]) continue;
      const bool real = arithmetic == ARITHMETIC_FLOAT || arithmetic == ARITHMETIC_DOUBLE;
      const char *formula = real ? info->real_formula : info->integer_formula;
      write_format(text, "DEVICE %s %s_%s(%s x, %s y, %s z, float a, float b) { ", info->gives_bool ? "int" : type,
                   arithmetics[arithmetic].prefix, info->name, type, type, type);
      if (strstr(formula, "Real")) write_format(text, "typedef %s Real; ", type);
      write_format(text, "return %s; }\n", formula);
    }
  }
}

static bool has_unknown_size(const Kernel *kernel) {
  bool found = kernel->blocks == SIZE_UNKNOWN;
  for (size_t i = 0; i < kernel->arguments.count; i++) found |= kernel->arguments.items[i].size == SIZE_UNKNOWN;
  return found;
}

kiln_status kernel_finish(Kernel *kernel) {
  Writer text = {0};
  write_string(&text, "#include \"common.cuh\"\n");
  declare_arguments(kernel, &text);
  define_functions(kernel, &text);
  write_bytes(&text, kernel->source.data, kernel->source.size);
  text.failed |= kernel->failed || kernel->source.failed;
  writer_free(&kernel->source);
  kernel->source = text;
  if (has_unknown_size(kernel))
    return fail(KILN_ERROR_UNSUPPORTED, "the kernel \"%s\" cannot take these free sizes", kernel->tactic);
  if (kernel->arguments.count > MAX_ARGUMENTS)
    return fail(kernel->network && kernel->network->has_free_sizes ? KILN_ERROR_UNSUPPORTED : KILN_ERROR_INTERNAL,
                "the kernel \"%s\" has too many arguments", kernel->tactic);
  return writer_status(&text);
}

void kernel_free(Kernel *kernel) {
  for (size_t i = 0; i < kernel->arguments.count; i++) writer_free(&kernel->arguments.items[i].recipe);
  free(kernel->arguments.items);
  free(kernel->slots.items);
  free(kernel->nodes.items);
  writer_free(&kernel->source);
  *kernel = (Kernel){0};
}

void kernel_list_free(KernelList *kernels) {
  for (size_t i = 0; i < kernels->count; i++) kernel_free(&kernels->items[i]);
  free(kernels->items);
  *kernels = (KernelList){0};
}
