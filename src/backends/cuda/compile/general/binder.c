// The form of OP_BIND_COUNT. Its kernel does for the sizes that depend on its count what the host does for the others:
// it evaluates them, and holds them to the rules. Each later kernel reads its sizes from this one's table.
#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/compile/general/forms.h"
#include "graph/counts.h"

enum { THREADS = 64 };

typedef struct BinderPrinter {
  Generator *generator;
  const Node *binder;
  int32_t *names;  // by expression: one more than the number of its variable, or 0
  int32_t name_count;
  bool *counts;  // by number: whether a kernel that waits for this one depends on it
} BinderPrinter;

static void note_counts(const BinderPrinter *printer, const Kernel *kernel) {
  const Graph *graph = printer->generator->network->graph;
  for (size_t i = 0; i < kernel->nodes.count; i++)
    FOR_EACH_COUNT (count, graph->sizes, graph->nodes.items[kernel->nodes.items[i]]) printer->counts[count] = true;
}

static void collect_slots(const BinderPrinter *printer) {
  Kernel *kernel = printer->generator->kernel;
  const KernelList *others = printer->generator->others;
  for (const Kernel *other = others->items; other < others->items + others->count; other++) {
    for (size_t i = 0; i < other->arguments.count; i++) {
      const KernelArgument *argument = &other->arguments.items[i];
      if (argument->binder != printer->binder) continue;
      if (argument->kind == ARGUMENT_BLOCKS) note_counts(printer, other);
      if (kernel_find_slot(kernel, argument) == kernel->slots.count)
        kernel->failed |= LIST_PUSH(&kernel->slots, (SizeSlot){argument->kind, argument->size}) != KILN_OK;
    }
  }
}

// Declares what the size needs, and gives its value as a double. The formulas are those of graph/size_values.c.
static SizeCode evaluate(BinderPrinter *printer, Size size) {
  static const char *const formulas[SIZE_OP_COUNT] = {[SIZE_ADD] = "x + y",
                                                      [SIZE_MULTIPLY] = "__dmul_rn(x, y)",
                                                      [SIZE_FLOOR_DIVIDE] = "y != 0 ? floor(x / y) : 0",
                                                      [SIZE_MINIMUM] = "fmin(x, y)",
                                                      [SIZE_MAXIMUM] = "fmax(x, y)",
                                                      [SIZE_DIVIDE] = "x / y",
                                                      [SIZE_FLOOR] = "floor(x)",
                                                      [SIZE_TRUNCATE] = "trunc(x)",
                                                      [SIZE_ROUND] = "rint(x)",
                                                      [SIZE_LESS] = "x < y",
                                                      [SIZE_EQUAL] = "x == y",
                                                      [SIZE_SELECT] = "x != 0 ? y : z",
                                                      [SIZE_COUNT] = "fmax(fmin((double)given, x), 0.0)"};
  Kernel *kernel = printer->generator->kernel;
  const Network *network = printer->generator->network;
  if (!is_counted(network, size)) return kernel_real(kernel, size);
  const SizeExpression e = *size_expression(sizes_of(network), size);
  if (e.op == SIZE_COUNT && size != printer->binder->as.bind_count.count) return kernel_real(kernel, size);
  int32_t *name = &printer->names[size_index(size)];
  if (!*name) {
    SizeCode operands[COUNT_OF(e.operands)];
    for (size_t i = 0; i < COUNT_OF(operands); i++) operands[i] = evaluate(printer, e.operands[i]);
    *name = ++printer->name_count;
    emit(kernel, "const double e%d = apply<%s>(%s, %s, %s, [=](double x, double y, double z) { return %s; });\n", *name,
         e.type == KILN_FLOAT32 ? "float" : "double", operands[0].text, operands[1].text, operands[2].text,
         formulas[e.op]);
  }
  SizeCode code;
  snprintf(code.text, sizeof code.text, "e%d", *name);
  return code;
}

static bool is_among_counts(const BinderPrinter *printer, Size size) {
  const CountSet counts = size_counts(sizes_of(printer->generator->network), size);
  for (int32_t i = 0; i < counts.length; i++)
    if (!printer->counts[counts.numbers[i]]) return false;
  return true;
}

// These include every rule on which the kernels that wait for this one rely.
static void print_rules(BinderPrinter *printer) {
  Kernel *kernel = printer->generator->kernel;
  const Network *network = printer->generator->network;
  bool has_rules = false;
  emit(kernel, "bool broken = false;\n");
  for (size_t i = 0; i < network->rules.count; i++) {
    const SizeRule *rule = &network->rules.items[i];
    if (!(is_counted(network, rule->left) || is_counted(network, rule->right)) ||
        !is_among_counts(printer, rule->left) || !is_among_counts(printer, rule->right))
      continue;
    const SizeCode left = evaluate(printer, rule->left), right = evaluate(printer, rule->right);
    emit(kernel, "broken |= !(%s %s %s);\n", left.text, rule->equal ? "==" : ">=", right.text);
    has_rules = true;
  }
  if (has_rules)
    emit(kernel, "fail_check_if(broken, a.p%d);\n", kernel_check(kernel, CHECK_SIZE_RULE, printer->binder));
}

static void print_table(BinderPrinter *printer) {
  Kernel *kernel = printer->generator->kernel;
  const int32_t number = node_bound_count(sizes_of(printer->generator->network), printer->binder);
  printer->counts[number] = true;
  collect_slots(printer);
  emit(kernel, "static DEVICE void bind(const Arguments &a, int given, u32 slot) {\n");
  const SizeCode count = evaluate(printer, printer->binder->as.bind_count.count);
  emit(kernel, "if (slot == 0) *(int *)a.p%d = (int)%s;\n", kernel_count(kernel, number), count.text);
  print_rules(printer);
  emit(kernel, "SizeSlot mine = {};\n");
  for (size_t i = 0; i < kernel->slots.count; i++) {
    const SizeSlot slot = kernel->slots.items[i];
    const SizeCode value = evaluate(printer, slot.size);
    emit(kernel, "if (slot == %zu) mine = {%s%s, %d};\n", i, slot.kind == ARGUMENT_BLOCKS ? "broken ? 0 : " : "",
         value.text, slot.kind == ARGUMENT_REAL);
  }
  emit(kernel, "if (slot < SLOTS) ((u64 *)a.p%d)[slot] = mine.bits();\n}\n", kernel_size_table(kernel));
}

void form_bind_count(Generator *generator, const Node *node) {
  Kernel *kernel = generator->kernel;
  const SizeTable *sizes = sizes_of(generator->network);
  BinderPrinter printer = {generator, node, HEAP_NEW(int32_t, sizes->expressions.count),
                           .counts = HEAP_NEW(bool, sizes->counts.count)};
  kernel->binds = node;
  kernel->failed |= !printer.names || !printer.counts;
  if (!kernel->failed) print_table(&printer);
  free(printer.names);
  free(printer.counts);
  kernel->threads = THREADS;
  kernel->blocks = divide_up(max64((int64_t)kernel->slots.count, 1), THREADS);
  FORM_CONSTANTS(generator, {"SLOTS", (int64_t)kernel->slots.count});
  expression_operand(generator, "x", node->inputs[0], 1);
  expression_epilogue(generator, 1);
}
