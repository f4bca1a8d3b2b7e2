// Makes a kernel of each group, in the form that its anchor asks for.
#include "backends/cuda/compile/general/general.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/compile/general/forms.h"
#include "backends/cuda/compile/general/recurrent_mma.h"
#include "graph/op_table.h"

// A free size where the form needs a constant makes the kernel fail, as an unknown size does.
void form_constants(Generator *generator, const FormConstant *constants, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (size_is_free(constants[i].value)) kernel_size(generator->kernel, SIZE_UNKNOWN);
    emit(generator->kernel, "static constexpr int %s = %d;\n", constants[i].name, (int)constants[i].value);
  }
}

int form_width(const Generator *generator, Size run, Size elements) {
  const Network *network = generator->network;
  int width = power_of_two_in(generator, run, 16 / group_narrowest_element(generator->group));
  while (width > 1 && typical_size(network, elements) / width < (int64_t)network->target->multiprocessors * 64)
    width /= 2;
  return width;
}

void form_thread_each(Generator *generator, Size count) {
  Kernel *kernel = generator->kernel;
  const Network *network = generator->network;
  kernel->threads = typical_size(network, count) >= (int64_t)network->target->multiprocessors * 512 ? 256 : 128;
  if (!size_is_free(count)) kernel->threads = (int32_t)min64(kernel->threads, round_up(count, 32));
  kernel->blocks = divided_up(generator, count, kernel->threads);
  FORM_SIZES(generator, {"count", count});
}

int form_most_threads(const Generator *generator) {
  int threads = 1024;
  while (threads > 128 && threads * 64 > generator->network->target->block_registers) threads /= 2;
  return threads;
}

void form_bias(Generator *generator, const Node *node, int width) {
  if (node->input_count > 2) {
    expression_operand(generator, "bias", node->inputs[2], width);
  } else {
    emit(generator->kernel, "static DEVICE Pack<float, %d> bias(const Arguments &, u32) { return {}; }\n", width);
  }
}

// The step covers `span` elements from `start` in each `row` of the result, which is all of it except for a wide
// concat.
static void form_elements(Generator *generator, const Node *node) {
  const Group *group = generator->group;
  Size rows = 1, row = element_count(generator->network, node), start = 0, span = row;
  if (group->end_input - group->first_input < node->input_count) {
    rows = extents_around(generator, &node->shape, node->as.concat.axis, node->shape.rank).outer;
    row = concat_row_elements(generator, node, 0, node->input_count);
    start = concat_row_elements(generator, node, 0, group->first_input);
    span = concat_row_elements(generator, node, group->first_input, group->end_input);
  }
  const Size elements = times(generator, rows, span);
  const int run =
      power_of_two_in(generator, row, power_of_two_in(generator, start, power_of_two_in(generator, span, 16)));
  const int width = form_width(generator, run, elements);
  FORM_CONSTANTS(generator, {"WIDTH", width}, {"WHOLE_ROWS", span == row});
  FORM_SIZES(generator, {"row", row}, {"start", start}, {"span", span});
  form_thread_each(generator, divided_up(generator, elements, width));
  expression_epilogue(generator, width);
}

typedef struct KernelForm {
  void (*print)(Generator *generator, const Node *node);
  const char *file;  // under kernels/, with a template run_OP for the op
  const char *name;  // in place of the op's, where it has several forms
} KernelForm;

static const KernelForm forms[OP_COUNT] = {
    [OP_SCATTER] = {form_scatter, "general_serial"},
    [OP_SCAN] = {form_scan, "general_serial"},
    [OP_TOP_K] = {form_top_k, "general_serial"},
    [OP_REDUCE] = {form_reduce, "general_reduce"},
    [OP_SOFTMAX] = {form_rows, "general_rows"},
    [OP_NORMALIZE] = {form_rows, "general_rows"},
    [OP_CONV] = {form_conv, "general_windows"},
    [OP_POOL] = {form_pool, "general_windows"},
    [OP_BIND_COUNT] = {form_bind_count, "general_binder"},
    [OP_MATMUL] = {form_matmul, "general_matmul"},
    [OP_RECURRENT] = {form_recurrent, "general_recurrent"},
    [OP_COMPACT] = {form_compact, "general_long_rows"},
    [OP_SUPPRESS] = {form_suppress, "general_suppress"},
};

static KernelForm form_of(const Generator *generator, const Node *anchor) {
  if (!anchor) return (KernelForm){form_elements, "general", "elements"};
  if (has_long_rows(generator, anchor))
    return anchor->op == OP_TOP_K ? (KernelForm){form_long_top_k, "general_long_rows", "long_top_k"}
                                  : (KernelForm){form_long_scan, "general_long_rows", "long_scan"};
  if (matmul_takes_tensor_cores(generator->network, anchor))
    return (KernelForm){form_matmul_mma, "general_matmul_mma", "matmul_mma"};
  if (anchor->op == OP_MOMENTS)
    return generator->kernel->is_second_pass ? (KernelForm){form_moments, "general_moments", "moments"}
                                             : (KernelForm){form_partial_moments, "general_moments", "partial_moments"};
  const bool is_soft = anchor->op == OP_SUPPRESS && anchor->input_count > SUPPRESS_SIGMA;
  return (KernelForm){forms[anchor->op].print, forms[anchor->op].file,
                      is_soft ? "soft_suppress" : op_info(anchor->op)->name};
}

static void print_step(Generator *generator) {
  Kernel *kernel = generator->kernel;
  const Group *group = generator->group;
  const KernelForm form = form_of(generator, group->anchors[0]);
  const char *name = form.name;
  snprintf(kernel->tactic, sizeof kernel->tactic, "general %s", name);
  kernel->position = group->position;
  emit(kernel, "#include \"%s.cuh\"\nstruct Step {\n", form.file);
  form.print(generator, group->anchors[0] ? group->anchors[0] : group_root(group));
  FORM_CONSTANTS(generator, {"THREADS", kernel->threads});
  emit(kernel, "};\nKERNEL(%d, %d) { run_%s<Step>(a); }\n", kernel->threads, fewest_blocks(generator->network->target),
       name);
}

static bool is_empty(const Group *group) {
  const Node *root = group_root(group);
  bool empty = root->op == OP_CONCAT;
  for (int i = group->first_input; empty && i < group->end_input; i++) empty = node_is_empty(root->inputs[i]);
  return empty;
}

static kiln_status add_pass(const Network *network, const Fusion *fusion, const Group *group, bool is_second,
                            KernelList *kernels) {
  Kernel kernel = {.network = network, .is_second_pass = is_second};
  Generator generator = {network, fusion, group, &kernel, kernels};
  if (recurrence_is_resident(network, group))
    print_resident_recurrence(&generator);
  else
    print_step(&generator);
  free(generator.known.items);
  kiln_status status = kernel_finish(&kernel);
  if (status == KILN_OK) status = LIST_PUSH(kernels, kernel);
  if (status != KILN_OK) kernel_free(&kernel);
  return status;
}

static kiln_status add_kernel(const Network *network, const Fusion *fusion, const Group *group, KernelList *kernels) {
  if (recurrence_has_kernel(kernels, group)) return KILN_OK;
  TRY(add_pass(network, fusion, group, false, kernels));
  return group->anchors[0] && group->anchors[0]->op == OP_MOMENTS ? add_pass(network, fusion, group, true, kernels)
                                                                  : KILN_OK;
}

// The kernels that bind counts are made last, and backwards, since each works out the sizes that later ones ask for.
kiln_status general_kernels(const Network *network, const Fusion *fusion, KernelList *kernels) {
  for (size_t i = 0; i < fusion->groups.count; i++) {
    const Group *group = fusion->groups.items[i];
    if (group->rule == &general_rule && !is_empty(group) && group_root(group)->op != OP_BIND_COUNT)
      TRY(add_kernel(network, fusion, group, kernels));
  }
  for (size_t i = fusion->groups.count; i-- > 0;)
    if (group_root(fusion->groups.items[i])->op == OP_BIND_COUNT)
      TRY(add_kernel(network, fusion, fusion->groups.items[i], kernels));
  return KILN_OK;
}
