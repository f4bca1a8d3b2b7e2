// Prints the tests of the inputs' limits.
#include "backends/cuda/compile/input_checks.h"

#include <stdio.h>

#include "base/numbers.h"
#include "graph/input_limits.h"

enum { THREADS = 256, BLOCKS_PER_MULTIPROCESSOR = 8, WARP = 32 };

static bool is_checked_as_loaded(const Node *node) {
  return input_has_range(node) && node->type == KILN_FLOAT32 && !node->channel_limits;
}

const Node *ranged_input_of(const Network *network, const Node *node) {
  const Node *owner = node_is_constant(node) ? node : placement_of(network, node)->owner;
  return is_checked_as_loaded(owner) ? owner : NULL;
}

void emit_leaves_range(Kernel *kernel, const Node *input, const char *value) {
  emit(kernel, "is_outside(%s, %s, %s, %d)", value, float_text(input->as.input.low).text,
       float_text(input->as.input.high).text, input->as.input.takes_nan != 0);
}

static bool reads_unchecked(const Network *network, const Kernel *kernel, const Node *input) {
  bool reads = false, checks = false;
  for (size_t i = 0; i < kernel->arguments.count; i++) {
    const KernelArgument *argument = &kernel->arguments.items[i];
    reads |= argument->node && ranged_input_of(network, argument->node) == input;
    checks |= argument->kind == ARGUMENT_CHECK && argument->check.kind == CHECK_INPUT_RANGE &&
              argument->check.node == input->index;
  }
  return reads && !checks;
}

static void print_range_check(const Network *network, const Node *input, Kernel *kernel) {
  kernel->threads = THREADS;
  kernel->blocks = min64(divide_up(typical_elements(network, input), THREADS),
                         (int64_t)network->target->multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
  const float shared[] = {input->as.input.low, input->as.input.high};
  const int channels = input->channel_limits ? (int)shape_last(&input->shape) : 1;
  Writer data = {0};
  write_bytes(&data, input->channel_limits ? input->channel_limits : shared, (size_t)channels * sizeof shared);
  const int values = kernel_read(kernel, input), limits = kernel_data(kernel, &data);
  emit(kernel, "check_range<%d>(a.p%d, %s, (const float *)a.p%d, %d, ", channels, values,
       SIZE_CODE(kernel, element_count(network, input)), limits, input->as.input.takes_nan != 0);
}

static void print_peak_check(const Network *network, const Node *input, Kernel *kernel) {
  const int first = input_sample_axis(input), values = kernel_read(kernel, input);
  kernel->threads = WARP;
  kernel->blocks = first ? input->shape.dims[0] : 1;
  emit(kernel, "check_peaks(a.p%d, %s, %s, ", values,
       SIZE_CODE(kernel, shape_count(sizes_of(network), &input->shape, first, input->shape.rank).size),
       float_text(input->as.input.least_peak).text);
}

static kiln_status add_kernel(const Network *network, const Node *input,
                              void (*print_call)(const Network *, const Node *, Kernel *), KernelList *kernels) {
  Kernel kernel = {"input check", .position = input->index, .network = network};
  kernel_computes(&kernel, input);
  emit(&kernel, "#include \"input_checks.cuh\"\nKERNEL(%d, 1) { ", THREADS);
  print_call(network, input, &kernel);
  emit(&kernel, "a.p%d); }\n", kernel_check(&kernel, CHECK_INPUT_RANGE, input));
  kiln_status status = kernel_finish(&kernel);
  if (status == KILN_OK) status = LIST_PUSH(kernels, kernel);
  if (status != KILN_OK) kernel_free(&kernel);
  return status;
}

kiln_status add_input_checks(const Network *network, KernelList *kernels) {
  for (size_t i = 0; i < network->graph->inputs.count; i++) {
    const Node *input = network->graph->inputs.items[i].node;
    if (node_is_empty(input)) continue;
    bool is_unchecked = input_has_range(input) && !is_checked_as_loaded(input);
    for (size_t k = 0; input_has_range(input) && k < kernels->count; k++)
      is_unchecked |= reads_unchecked(network, &kernels->items[k], input);
    if (is_unchecked) TRY(add_kernel(network, input, print_range_check, kernels));
    if (input_has_least_peak(input)) TRY(add_kernel(network, input, print_peak_check, kernels));
  }
  return KILN_OK;
}
