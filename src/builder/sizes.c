// Reads sizes from their text, and chooses them where nobody has.
#include "builder/sizes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/limits.h"
#include "graph/attention.h"
#include "graph/bind.h"
#include "graph/counts.h"
#include "graph/size_rules.h"

// Finding rules adds to a graph's expressions, and other threads may be running this one, so the work is on a copy.
Graph *sizes_bind(const Graph *graph, const SymbolValues *symbols) {
  Graph *copy = graph_copy(graph, 0), *checked = copy ? graph_at_sizes(copy, symbols, 0) : NULL;
  Graph *bound = checked ? graph_bind_symbols(graph, symbols, 0) : NULL;
  graph_free(checked);
  graph_free(copy);
  return bound;
}

// ---- Text

static kiln_status fail_symbols(const SizeTable *sizes, const char *problem, Span name) {
  Writer example = {0};
  for (int32_t i = BATCH_SYMBOL + 1; i < sizes->symbol_count; i++)
    write_format(&example, "%s%s=SIZE", example.size ? "," : "", sizes->names[i]);
  error_record(KILN_ERROR_ARGUMENT, "%.*s %s; write %s", (int)name.size, name.data, problem, writer_text(&example));
  writer_free(&example);
  return KILN_ERROR_ARGUMENT;
}

static Span span_of(const char *text, size_t size) { return (Span){(const uint8_t *)text, size}; }

static kiln_status parse_one(const SizeTable *sizes, const char *text, size_t length, SymbolValues *symbols) {
  const Span name = span_of(text, strcspn(text, "=,"));
  int32_t symbol = BATCH_SYMBOL + 1;
  while (symbol < sizes->symbol_count && !span_equals(name, sizes->names[symbol])) symbol++;
  if (span_equals(name, "N")) return fail(KILN_ERROR_ARGUMENT, "N is the batch, whose sizes --batch gives");
  if (!name.size) return fail_symbols(sizes, "is missing", span_of("a name", strlen("a name")));
  if (symbol == sizes->symbol_count) return fail_symbols(sizes, "is not one of the free sizes", name);
  if (symbols->of[symbol]) return fail_symbols(sizes, "is given twice", name);
  const char *digits = text + name.size + 1;
  char *end = NULL;
  if (name.size < length && isdigit((unsigned char)*digits)) symbols->of[symbol] = strtoll(digits, &end, 10);
  if (end == text + length && symbols->of[symbol] >= 1 && symbols->of[symbol] <= LIMIT_TENSOR_ELEMENTS) return KILN_OK;
  return fail_symbols(sizes, "needs a whole number from 1 to 2147483647", name);
}

static kiln_status parse(const Graph *graph, const char *text, SymbolValues *symbols) {
  const SizeTable *sizes = graph->sizes;
  if (!graph_has_free_sizes(graph))
    return fail(KILN_ERROR_ARGUMENT, "no size is free: the model, --shape or the input fixes them all");
  *symbols = (SymbolValues){{[BATCH_SYMBOL] = 1}};
  do {
    text += strspn(text, " ");
    const size_t length = strcspn(text, ",");
    TRY(parse_one(sizes, text, length, symbols));
    text += length;
  } while (*text++);
  if (!symbols->of[graph_samples_symbol(graph)]) symbols->of[graph_samples_symbol(graph)] = 1;
  for (int32_t i = BATCH_SYMBOL + 1; i < sizes->symbol_count; i++)
    if (!symbols->of[i]) return fail_symbols(sizes, "has no value", span_of(sizes->names[i], strlen(sizes->names[i])));
  Graph *bound = sizes_bind(graph, symbols);
  const kiln_status status = bound ? KILN_OK : error_status();
  graph_free(bound);
  return status;
}

kiln_status sizes_parse(const Graph *graph, const char *text, SymbolValues *symbols) {
  return parse(graph, text, symbols) == KILN_OK ? KILN_OK : error_context("--sizes %s", text);
}

const char *sizes_spell(const Graph *graph, const SymbolValues *symbols, Arena *arena) {
  const char *text = "";
  for (int32_t i = BATCH_SYMBOL + 1; text && i < graph->sizes->symbol_count; i++)
    text =
        arena_printf(arena, "%s%s%s=%lld", text, *text ? "," : "", graph->sizes->names[i], (long long)symbols->of[i]);
  return text;
}

// A model whose only free size is the batch, as n, is tuned for --batch as any other is.
static kiln_status add_tuned_batches(Plan *plan, const int32_t *batches) {
  const int32_t symbol = graph_samples_symbol(plan->graph);
  if (!symbol || plan->graph->sizes->symbol_count != symbol + 1 || symbol != BATCH_SYMBOL + 1) return KILN_OK;
  for (batches = batches && *batches ? batches : (const int32_t[]){1, 0}; *batches; batches++) {
    const SymbolValues sizes = {{1, *batches}};
    Graph *bound = sizes_bind(plan->graph, &sizes);
    const kiln_status status = bound ? LIST_PUSH(&plan->tuned_sizes, sizes) : error_status();
    graph_free(bound);
    if (status != KILN_ERROR_SHAPE) TRY(status);
  }
  return KILN_OK;
}

kiln_status sizes_add_tuned(Plan *plan, const kiln_build_options *options) {
  if (options->sizes && *options->sizes && !graph_has_free_sizes(plan->graph)) {
    report(options->callbacks, KILN_LOG_NOTICE,
           "--sizes has no effect, since no size is free: the model, --shape or the input fixes them all");
    return KILN_OK;
  }
  for (const char *const *text = options->sizes; text && *text; text++) {
    SymbolValues symbols;
    TRY(sizes_parse(plan->graph, *text, &symbols));
    bool is_new = true;
    for (size_t i = 0; i < plan->tuned_sizes.count; i++)
      is_new &= memcmp(&plan->tuned_sizes.items[i], &symbols, sizeof symbols) != 0;
    if (is_new) TRY(LIST_PUSH(&plan->tuned_sizes, symbols));
  }
  if (!plan->tuned_sizes.count) TRY(add_tuned_batches(plan, options->batches));
  if (plan->tuned_sizes.count <= PLAN_MAX_TUNED_SIZES) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "--sizes may be given at most %d times", PLAN_MAX_TUNED_SIZES);
}

// ---- Choosing

// By the number of free axes that an input has: a sequence, an image, a volume, or more.
enum { MOST_FREE_AXES = 4 };
static const int64_t typical_sizes[MOST_FREE_AXES + 1] = {16, 64, 224, 32, 16};
static const int64_t awkward_margins[MOST_FREE_AXES + 1] = {0, 22, 36, 12, 6};
enum { TINY_MARGIN = 2, LARGEST_SQUARE = 1024, LARGE_TENSOR = 1 << 24, MOST_HALVINGS = 4 };

typedef struct Chooser {
  Graph *graph;  // a copy
  SizeRules rules;
  int free_axes[MAX_SYMBOLS];  // of the input that has the most, among those with that symbol
} Chooser;

static void count_free_axes(Chooser *chooser, const Shape *input) {
  const SizeTable *sizes = chooser->graph->sizes;
  const int32_t first_symbol = size_symbol_number(sizes, input->dims[0]);
  const int first = input->rank > 2 && first_symbol > 0 && first_symbol == graph_samples_symbol(chooser->graph);
  int count = 0;
  for (int axis = first; axis < input->rank; axis++) count += size_is_free(input->dims[axis]) && count < MOST_FREE_AXES;
  for (int axis = first; axis < input->rank; axis++) {
    const int32_t symbol = size_symbol_number(sizes, input->dims[axis]);
    if (symbol >= 0 && chooser->free_axes[symbol] < count) chooser->free_axes[symbol] = count;
  }
}

static kiln_status chooser_open(const Graph *graph, Chooser *chooser) {
  *chooser = (Chooser){graph_copy(graph, 0)};
  if (!chooser->graph) return error_status();
  for (size_t i = 0; i < graph->inputs.count; i++) count_free_axes(chooser, &graph->inputs.items[i].node->shape);
  return graph_find_rules(chooser->graph, &chooser->rules);
}

static void chooser_close(Chooser *chooser) {
  graph_free(chooser->graph);
  free(chooser->rules.items);
}

static bool satisfy(const Chooser *chooser, SymbolValues *symbols) {
  return size_rules_satisfy(chooser->graph->sizes, &chooser->rules, symbols) == KILN_OK;
}

// Symbols are moved one at a time, which cannot meet a rule on their product, as a dense layer on a flattened image
// has. Such a model was trained on squares, or else --sizes must say on what.
static kiln_status find_allowed(const Chooser *chooser, const Plan *plan, SymbolValues *symbols) {
  if (satisfy(chooser, symbols)) return KILN_OK;
  if (error_status() == KILN_ERROR_MEMORY) return KILN_ERROR_MEMORY;
  const ErrorState refusal = *kiln_internal_error();
  if (plan->tuned_sizes.count) {
    *symbols = plan->tuned_sizes.items[0];
    return KILN_OK;
  }
  double *values = HEAP_NEW(double, chooser->graph->sizes->expressions.count);
  if (!values) return error_status();
  bool found = false;
  for (int64_t side = 1; side <= LARGEST_SQUARE && !found; side++) {
    for (int i = BATCH_SYMBOL + 1; i < MAX_SYMBOLS; i++) symbols->of[i] = side;
    found = size_rules_check(chooser->graph->sizes, &chooser->rules, symbols, values) == KILN_OK;
  }
  free(values);
  if (found) return KILN_OK;
  *kiln_internal_error() = refusal;
  return error_context("no sizes were found that the model takes, so give some with --sizes, or fix them with --shape");
}

static bool has_any_sizes(const Chooser *chooser) {
  SymbolValues ones;
  for (int i = 0; i < MAX_SYMBOLS; i++) ones.of[i] = 1;
  return satisfy(chooser, &ones);
}

// Any branch may be taken in a test, so its rules are added too: as many, from the first on, as leave some sizes.
static kiln_status suit_branches(Chooser *chooser) {
  SizeRules more;
  size_t fitting = chooser->rules.count;
  kiln_status status = graph_find_conditional_rules(chooser->graph, &more);
  for (size_t i = 0; i < more.count && status == KILN_OK; i++) status = LIST_PUSH(&chooser->rules, more.items[i]);
  free(more.items);
  for (size_t most = chooser->rules.count; status == KILN_OK && fitting < most;) {
    chooser->rules.count = (fitting + most + 1) / 2;
    if (has_any_sizes(chooser))
      fitting = chooser->rules.count;
    else
      most = chooser->rules.count - 1;
  }
  chooser->rules.count = fitting;
  return status;
}

// A test on an empty tensor tests nothing, so the rules are made to forbid those, if any sizes are then left.
static kiln_status add_rules_for_tests(Chooser *chooser) {
  const size_t own_rules = chooser->rules.count;
  for (size_t i = 0; i < chooser->graph->outputs.count; i++) {
    const Shape *shape = &chooser->graph->outputs.items[i].node->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (size_is_free(shape->dims[axis])) TRY(LIST_PUSH(&chooser->rules, (SizeRule){shape->dims[axis], 1}));
  }
  if (!has_any_sizes(chooser)) chooser->rules.count = own_rules;
  return suit_branches(chooser);
}

static bool is_remarkable(const SymbolValues *symbols, const SymbolValues *least, int symbol) {
  for (int earlier = BATCH_SYMBOL + 1; earlier < symbol; earlier++)
    if (symbols->of[earlier] == symbols->of[symbol]) return true;
  return symbols->of[symbol] == least->of[symbol];
}

static kiln_status choose_awkward(Chooser *chooser, const Plan *plan, bool tiny, SymbolValues *symbols) {
  TRY(add_rules_for_tests(chooser));
  SymbolValues least;
  for (int i = 0; i < MAX_SYMBOLS; i++) least.of[i] = 1;
  TRY(find_allowed(chooser, plan, &least));
  *symbols = least;
  for (int symbol = BATCH_SYMBOL + 1; symbol < chooser->graph->sizes->symbol_count; symbol++) {
    const int64_t margin = tiny ? TINY_MARGIN : awkward_margins[chooser->free_axes[symbol]];
    // A rule may pull the value back, as one for multiples does, so it is tried further and further out.
    for (int64_t extra = 0; extra <= 4 * least.of[symbol] + 2 * symbol; extra += 2 + least.of[symbol] / 2) {
      SymbolValues tried = *symbols;
      tried.of[symbol] = (least.of[symbol] + margin + extra) | 1;
      if (!satisfy(chooser, &tried)) break;
      *symbols = tried;
      if (!is_remarkable(symbols, &least, symbol)) break;
    }
  }
  return KILN_OK;
}

kiln_status sizes_awkward(const Plan *plan, bool tiny, SymbolValues *symbols) {
  Chooser chooser;
  kiln_status status = chooser_open(plan->graph, &chooser);
  if (status == KILN_OK) status = choose_awkward(&chooser, plan, tiny, symbols);
  chooser_close(&chooser);
  return status;
}

static bool has_large_tensor(const Graph *graph, const double *values) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    const Shape shape = node->op == OP_ATTENTION ? attention_scores_shape(node) : node->shape;
    const Shape bound = shape_bind(&shape, values);
    if (shape_has_free_size(&shape) && !shape_depends_on_data(graph->sizes, &shape) &&
        shape_elements(&bound) > LARGE_TENSOR)
      return true;
  }
  return false;
}

// They are halved for a network whose tensors grow much faster than its inputs, as with attention over all pixels.
static kiln_status choose_typical(Chooser *chooser, const Plan *plan, SymbolValues *symbols) {
  Graph *graph = chooser->graph;
  double *values = ARENA_NEW(&graph->arena, double, graph->sizes->expressions.count);
  TRY(values ? add_rules_for_tests(chooser) : error_status());
  for (int halvings = 0; halvings <= MOST_HALVINGS; halvings++) {
    for (int i = 0; i < MAX_SYMBOLS; i++) symbols->of[i] = typical_sizes[chooser->free_axes[i]] >> halvings;
    const int32_t samples = graph_samples_symbol(graph);
    symbols->of[BATCH_SYMBOL] = 1;
    if (!chooser->free_axes[samples]) symbols->of[samples] = 1;
    TRY(find_allowed(chooser, plan, symbols));
    sizes_evaluate(graph->sizes, symbols, values);
    if (!has_large_tensor(graph, values)) break;
  }
  return KILN_OK;
}

kiln_status sizes_typical(const Plan *plan, SymbolValues *symbols) {
  *symbols = plan->tuned_sizes.count ? plan->tuned_sizes.items[0] : (SymbolValues){0};
  if (plan->tuned_sizes.count || !graph_has_free_sizes(plan->graph)) return KILN_OK;
  Chooser chooser;
  kiln_status status = chooser_open(plan->graph, &chooser);
  if (status == KILN_OK) status = choose_typical(&chooser, plan, symbols);
  chooser_close(&chooser);
  return status;
}

// Sizes that the rules cannot be made to allow stay as they are.
static void move_if_allowed(Chooser *chooser, SymbolValues wanted, SymbolValues *symbols) {
  if (satisfy(chooser, &wanted)) *symbols = wanted;
}

kiln_status sizes_widen(const Plan *plan, SymbolValues *least, SymbolValues *greatest) {
  enum { FACTOR = 4 };
  if (!graph_has_free_sizes(plan->graph)) return KILN_OK;
  SymbolValues ones = *least, larger = *greatest;
  for (int i = BATCH_SYMBOL + 1; i < MAX_SYMBOLS; i++) ones.of[i] = 1, larger.of[i] *= FACTOR;
  Chooser chooser;
  kiln_status status = chooser_open(plan->graph, &chooser);
  if (status == KILN_OK) status = add_rules_for_tests(&chooser);
  if (status == KILN_OK) move_if_allowed(&chooser, ones, least);
  if (status == KILN_OK) move_if_allowed(&chooser, larger, greatest);
  chooser_close(&chooser);
  return status;
}

kiln_status sizes_given_or_typical(const Plan *plan, const char *text, SymbolValues *symbols) {
  return text ? sizes_parse(plan->graph, text, symbols) : sizes_typical(plan, symbols);
}
