// Makes a kernel of each step, in the form that its anchor asks for.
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
  int width = power_of_two_in(run, 16 / generator->step->narrowest);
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

// The step covers SPAN elements from START in each ROW of the result, which is all of it except for a wide join.
static void form_elements(Generator *generator, const Node *node) {
  const GeneralStep *step = generator->step;
  int64_t row = node_elements(node), start = 0, span = row;
  if (step->end_part - step->first_part < node->input_count) {
    row = move_joined_elements(node, 0, node->input_count);
    start = move_joined_elements(node, 0, step->first_part);
    span = move_joined_elements(node, step->first_part, step->end_part);
  }
  const int64_t elements = node_elements(node) / row * span;
  const int width = form_width(generator, row | start | span, elements);
  FORM_CONSTANTS(generator, {"WIDTH", width}, {"ROW", row}, {"START", start}, {"SPAN", span});
  form_thread_each(generator, elements / width);
  expression_finish(generator, width);
}

typedef struct Form {
  void (*print)(Generator *generator, const Node *node);
  const char *file;  // under kernels/, with a template run_OP for the op
} Form;

static const Form forms[OP_COUNT] = {
    [OP_SCATTER] = {form_scatter, "general_serial"}, [OP_SCAN] = {form_scan, "general_serial"},
    [OP_TOP_K] = {form_top_k, "general_serial"},     [OP_REDUCE] = {form_reduce, "general_reduce"},
    [OP_SOFTMAX] = {form_rows, "general_rows"},      [OP_NORMALIZE] = {form_rows, "general_rows"},
    [OP_CONV] = {form_conv, "general_windows"},      [OP_POOL] = {form_pool, "general_windows"},
    [OP_MATMUL] = {form_matmul, "general_matmul"},   [OP_RECURRENT] = {form_recurrent, "general_recurrent"},
};

static void print_step(Generator *generator) {
  Kernel *kernel = generator->kernel;
  const GeneralStep *step = generator->step;
  const Form form = step->anchor ? forms[step->anchor->op] : (Form){form_elements, "general"};
  const char *name = step->anchor ? op_info(step->anchor->op)->name : "elements";
  snprintf(kernel->tactic, sizeof kernel->tactic, "general %s", name);
  kernel->position = step->result->index;
  emit(kernel, "#include \"%s.cuh\"\nstruct Step {\n", form.file);
  form.print(generator, step->anchor ? step->anchor : step->result);
  FORM_CONSTANTS(generator, {"THREADS", kernel->threads});
  emit(kernel, "};\nKERNEL(%d, %d) { run_%s<Step>(a); }\n", kernel->threads, fewest_blocks(generator->network->target),
       name);
}

static bool is_empty(const GeneralStep *step) {
  return step->result->op == OP_CONCAT && move_joined_elements(step->result, step->first_part, step->end_part) == 0;
}

kiln_status general_kernels(const Network *network, const bool *taken, KernelList *kernels) {
  GeneralFusion fusion;
  TRY(general_fuse(network, taken, &fusion));
  kiln_status status = KILN_OK;
  for (size_t i = fusion.steps.count; i-- > 0 && status == KILN_OK;) {
    if (is_empty(&fusion.steps.items[i])) continue;
    Kernel kernel = {0};
    Generator generator = {network, fusion.in_memory, &fusion.steps.items[i], &kernel};
    print_step(&generator);
    free(generator.known.items);
    status = kernel_finish(&kernel);
    if (status == KILN_OK) status = LIST_PUSH(kernels, kernel);
    if (status != KILN_OK) kernel_free(&kernel);
  }
  general_fusion_free(&fusion);
  return status;
}
