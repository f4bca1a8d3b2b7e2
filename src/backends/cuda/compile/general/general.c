// Makes a kernel of each group, in the form that its anchor asks for.
#include "backends/cuda/compile/general/general.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/compile/general/forms.h"
#include "graph/op_table.h"

void form_constants(Generator *generator, const FormConstant *constants, size_t count) {
  for (size_t i = 0; i < count; i++)
    emit(generator->kernel, "static constexpr int %s = %d;\n", constants[i].name, (int)constants[i].value);
}

int form_width(const Generator *generator, int64_t run, int64_t elements) {
  int width = power_of_two_in(run, 16 / group_narrowest_element(generator->group));
  while (width > 1 && elements / width < (int64_t)generator->network->target->multiprocessors * 64) width /= 2;
  return width;
}

void form_thread_each(Generator *generator, int64_t count) {
  Kernel *kernel = generator->kernel;
  const bool plenty = count >= (int64_t)generator->network->target->multiprocessors * 512;
  kernel->threads = (int32_t)min64(plenty ? 256 : 128, round_up(count, 32));
  kernel->blocks = (int32_t)divide_up(count, kernel->threads);
  FORM_CONSTANTS(generator, {"COUNT", count});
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

// The step covers SPAN elements from START in each ROW of the result, which is all of it except for a wide concat.
static void form_elements(Generator *generator, const Node *node) {
  const Group *group = generator->group;
  int64_t row = node_elements(node), start = 0, span = row;
  if (group->end_input - group->first_input < node->input_count) {
    row = concat_row_elements(node, 0, node->input_count);
    start = concat_row_elements(node, 0, group->first_input);
    span = concat_row_elements(node, group->first_input, group->end_input);
  }
  const int64_t elements = node_elements(node) / row * span;
  const int width = form_width(generator, row | start | span, elements);
  FORM_CONSTANTS(generator, {"WIDTH", width}, {"ROW", row}, {"START", start}, {"SPAN", span});
  form_thread_each(generator, elements / width);
  expression_epilogue(generator, width);
}

typedef struct KernelForm {
  void (*print)(Generator *generator, const Node *node);
  const char *file;  // under kernels/, with a template run_OP for the op
} KernelForm;

static const KernelForm forms[OP_COUNT] = {
    [OP_SCATTER] = {form_scatter, "general_serial"}, [OP_SCAN] = {form_scan, "general_serial"},
    [OP_TOP_K] = {form_top_k, "general_serial"},     [OP_REDUCE] = {form_reduce, "general_reduce"},
    [OP_SOFTMAX] = {form_rows, "general_rows"},      [OP_NORMALIZE] = {form_rows, "general_rows"},
    [OP_CONV] = {form_conv, "general_windows"},      [OP_POOL] = {form_pool, "general_windows"},
    [OP_MATMUL] = {form_matmul, "general_matmul"},   [OP_RECURRENT] = {form_recurrent, "general_recurrent"},
};

static void print_step(Generator *generator) {
  Kernel *kernel = generator->kernel;
  const Group *group = generator->group;
  const KernelForm form = group->anchors[0] ? forms[group->anchors[0]->op] : (KernelForm){form_elements, "general"};
  const char *name = group->anchors[0] ? op_info(group->anchors[0]->op)->name : "elements";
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
  return root->op == OP_CONCAT && concat_row_elements(root, group->first_input, group->end_input) == 0;
}

static kiln_status add_kernel(const Network *network, const Fusion *fusion, const Group *group, KernelList *kernels) {
  Kernel kernel = {0};
  Generator generator = {network, fusion, group, &kernel};
  print_step(&generator);
  free(generator.known.items);
  kiln_status status = kernel_finish(&kernel);
  if (status == KILN_OK) status = LIST_PUSH(kernels, kernel);
  if (status != KILN_OK) kernel_free(&kernel);
  return status;
}

kiln_status general_kernels(const Network *network, const Fusion *fusion, KernelList *kernels) {
  for (size_t i = 0; i < fusion->groups.count; i++) {
    const Group *group = fusion->groups.items[i];
    if (group->rule == &general_rule && !is_empty(group)) TRY(add_kernel(network, fusion, group, kernels));
  }
  return KILN_OK;
}
