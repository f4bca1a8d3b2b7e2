// Rules are found by shape inference, and explained by trying sizes: that describes them whatever their form.
#include "graph/size_rules.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph/bodies.h"
#include "graph/op_table.h"

enum { FARTHEST_TRIED = 4096 };

// When memory runs out it stops the collecting, which graph_find_rules then reports.
static bool require(SizeTable *sizes, SizeRule rule) {
  SizeRules *rules = sizes->rules;
  for (size_t i = 0; rules && i < rules->count; i++)
    if (rules->items[i].left == rule.left && rules->items[i].right == rule.right && rules->items[i].equal == rule.equal)
      return true;
  if (rules && LIST_PUSH(rules, rule) != KILN_OK) sizes->rules = NULL;
  return true;
}

static bool may_be_at_least(SizeTable *sizes, Size a, Size b) {
  return size_is_whole(sizes, a) && size_is_whole(sizes, b) && !size_is_at_least(sizes, b, size_add(sizes, a, 1));
}

bool size_require_equal(SizeTable *sizes, Size a, Size b) {
  if (a == b) return size_is_valid(sizes, a);
  return may_be_at_least(sizes, a, b) && may_be_at_least(sizes, b, a) && require(sizes, (SizeRule){a, b, true});
}

bool size_require_at_least(SizeTable *sizes, Size a, Size b) {
  return size_is_at_least(sizes, a, b) || (may_be_at_least(sizes, a, b) && require(sizes, (SizeRule){a, b, false}));
}

kiln_status size_state_rule(SizeTable *sizes, SizeRule rule) {
  if (!size_is_valid(sizes, rule.left) || !size_is_valid(sizes, rule.right))
    return fail(KILN_ERROR_FORMAT, "a rule holds a size that is no valid expression");
  for (const SizeRule *old = sizes->stated.items; old && old < sizes->stated.items + sizes->stated.count; old++)
    if (old->left == rule.left && old->right == rule.right && old->equal == rule.equal) return KILN_OK;
  rule.layer = arena_string(&sizes->by_key.keys, rule.layer ? rule.layer : "the network");
  return rule.layer ? LIST_PUSH(&sizes->stated, rule) : error_status();
}

// A comparison is stated as one, since a message then shows both its sides.
kiln_status size_state_truth(SizeTable *sizes, Size truth, const char *layer) {
  const SizeExpression *found = size_expression(sizes, truth);
  const SizeExpression e = found ? *found : (SizeExpression){SIZE_NUMBER};
  SizeRule rule = {truth, 1, .layer = layer};
  if (size_is_whole(sizes, e.operands[0]) && size_is_whole(sizes, e.operands[1])) {
    if (e.op == SIZE_EQUAL) rule = (SizeRule){e.operands[0], e.operands[1], true, layer};
    if (e.op == SIZE_LESS) rule = (SizeRule){e.operands[1], size_add(sizes, e.operands[0], 1), false, layer};
  }
  return size_state_rule(sizes, rule);
}

static kiln_status find_rules(Graph *graph, bool conditional, SizeRules *rules) {
  SizeTable *sizes = graph->sizes;
  kiln_status status = KILN_OK;
  *rules = (SizeRules){0};
  Nesting *nesting = NULL;
  if (graph_has_bodies(graph) && !(nesting = graph_find_nesting(graph))) return error_status();
  sizes->rules = rules;
  for (size_t i = 0, named = 0; i < graph->nodes.count && status == KILN_OK; i++) {
    if ((nesting && nesting[i].is_conditional) != conditional) continue;
    Node node = *graph->nodes.items[i];
    status = node_infer(sizes, &node);
    if (!sizes->rules) status = fail_memory();
    while (named < rules->count) rules->items[named++].layer = node.layer;
  }
  sizes->rules = NULL;
  free(nesting);
  for (size_t i = 0; i < sizes->stated.count && !conditional && status == KILN_OK; i++)
    status = LIST_PUSH(rules, sizes->stated.items[i]);
  return status;
}

kiln_status graph_find_rules(Graph *graph, SizeRules *rules) { return find_rules(graph, false, rules); }
kiln_status graph_find_conditional_rules(Graph *graph, SizeRules *rules) { return find_rules(graph, true, rules); }

// ---- Checking

typedef struct Trial {
  const SizeTable *sizes;
  const SizeRules *rules;
  SymbolValues symbols;
  double *values;
} Trial;

static uint32_t rule_symbols(const SizeTable *sizes, const SizeRule *rule) {
  return size_symbols(sizes, rule->left) | size_symbols(sizes, rule->right);
}

bool size_rule_depends_on_data(const SizeTable *sizes, const SizeRule *rule) {
  return size_depends_on_data(sizes, rule->left) || size_depends_on_data(sizes, rule->right);
}

static bool holds(const SizeRule *rule, const double *values) {
  const double left = size_real_value(values, rule->left), right = size_real_value(values, rule->right);
  return rule->equal ? left == right : left >= right;
}

// `subject` is what does not suit the rule's layer.
static kiln_status fail_rule(const SizeTable *sizes, const SizeRule *rule, const char *subject, const double *values) {
  return fail(KILN_ERROR_SHAPE, "%s do not suit %s: %s is %" PRId64 ", and must be %s%s, which is %" PRId64, subject,
              rule->layer ? rule->layer : "the network", size_text(sizes, rule->left).text,
              size_value(values, rule->left), rule->equal ? "" : "at least ", size_text(sizes, rule->right).text,
              size_value(values, rule->right));
}

static bool is_known(const SizeTable *sizes, Size size, const bool *known) {
  const CountSet counts = size_counts(sizes, size);
  for (int32_t i = 0; known && i < counts.length; i++)
    if (!known[counts.numbers[i]]) return false;
  return true;
}

kiln_status size_rules_check_counts(const SizeTable *sizes, const SizeRules *rules, const bool *known,
                                    const double *values) {
  for (size_t i = 0; i < rules->count; i++) {
    const SizeRule *rule = &rules->items[i];
    if (!holds(rule, values) && size_rule_depends_on_data(sizes, rule) && is_known(sizes, rule->left, known) &&
        is_known(sizes, rule->right, known))
      return fail_rule(sizes, rule, "the sizes that the data gives", values);
  }
  return KILN_OK;
}

// Among the rules that involve no other symbols than these.
static const SizeRule *first_broken(const Trial *trial, uint32_t symbols) {
  sizes_evaluate(trial->sizes, &trial->symbols, trial->values);
  for (size_t i = 0; i < trial->rules->count; i++) {
    const SizeRule *rule = &trial->rules->items[i];
    if (!holds(rule, trial->values) && !(rule_symbols(trial->sizes, rule) & ~symbols) &&
        !size_rule_depends_on_data(trial->sizes, rule))
      return rule;
  }
  return NULL;
}

static bool allows(Trial *trial, uint32_t symbols, int symbol, int64_t value) {
  trial->symbols.of[symbol] = value;
  return value >= 1 && !first_broken(trial, symbols);
}

// 0 when there is none nearby.
static int64_t nearest_allowed(Trial *trial, uint32_t symbols, int symbol, int64_t wanted) {
  for (int64_t distance = 0; distance <= FARTHEST_TRIED; distance++) {
    if (allows(trial, symbols, symbol, wanted + distance)) return wanted + distance;
    if (allows(trial, symbols, symbol, wanted - distance)) return wanted - distance;
  }
  return 0;
}

typedef struct Wording {
  char text[128];
} Wording;

// Most sets of allowed values are first, first + step, first + 2 * step and so on, up to `last` or for ever.
static Wording describe_allowed(Trial *trial, int symbol) {
  const int64_t given = trial->symbols.of[symbol];
  int64_t first = 0, step = 0, last = 0;
  bool is_regular = true;
  for (int64_t value = 1; value <= FARTHEST_TRIED; value++) {
    if (!allows(trial, 1u << symbol, symbol, value)) continue;
    if (first && !step) step = value - first;
    is_regular &= !first || value - last == step;
    first = first ? first : value;
    last = value;
  }
  Wording wording;
  char *text = wording.text;
  const size_t room = sizeof wording.text;
  const int64_t nearest = nearest_allowed(trial, 1u << symbol, symbol, given);
  const bool is_endless = last + step > FARTHEST_TRIED;
  // What lies beyond the values that were tried may break the pattern.
  is_regular &= step && !(is_endless && given > first && (given - first) % step == 0);
  if (first && !step)
    snprintf(text, room, "must be %" PRId64, first);
  else if (is_regular && !is_endless && step == 1)
    snprintf(text, room, "must be from %" PRId64 " to %" PRId64, first, last);
  else if (!is_regular || !is_endless)
    snprintf(text, room, nearest ? "cannot be that; the nearest that it can be is %" PRId64 : "cannot be that",
             nearest);
  else if (step == 1)
    snprintf(text, room, "must be at least %" PRId64, first);
  else if (first % step)
    snprintf(text, room, "must be %" PRId64 " plus a multiple of %" PRId64 ", such as %" PRId64, first, step, nearest);
  else if (first > step)
    snprintf(text, room, "must be a multiple of %" PRId64 ", and at least %" PRId64, step, first);
  else
    snprintf(text, room, "must be a multiple of %" PRId64 ", such as %" PRId64, step, nearest);
  return wording;
}

kiln_status size_rules_check(const SizeTable *sizes, const SizeRules *rules, const SymbolValues *symbols,
                             double *values) {
  Trial trial = {sizes, rules, *symbols, values};
  const SizeRule *rule = first_broken(&trial, UINT32_MAX);
  if (!rule) return KILN_OK;
  const uint32_t involved = rule_symbols(sizes, rule);
  const char *layer = rule->layer ? rule->layer : "the network";
  if (!involved || involved & (involved - 1)) return fail_rule(sizes, rule, "these sizes", values);
  const int symbol = __builtin_ctz(involved);
  return fail(KILN_ERROR_SHAPE, "%s is %" PRId64 ", which does not suit %s: %s %s", sizes->names[symbol],
              symbols->of[symbol], layer, sizes->names[symbol], describe_allowed(&trial, symbol).text);
}

static void describe_rule(const SizeTable *sizes, const SizeRule *rule, Writer *text) {
  write_format(text, "%s%s must be %s%s", text->size ? "; " : "", size_text(sizes, rule->left).text,
               rule->equal ? "" : "at least ", size_text(sizes, rule->right).text);
}

static void describe_rules(Trial *trial, Writer *text) {
  const SizeTable *sizes = trial->sizes;
  uint32_t described = 0;
  for (int symbol = 0; symbol < MAX_SYMBOLS; symbol++) trial->symbols.of[symbol] = 1;
  for (int symbol = BATCH_SYMBOL + 1; symbol < sizes->symbol_count; symbol++) {
    const Wording allowed = describe_allowed(trial, symbol);
    if (strncmp(allowed.text, "must", strlen("must")) != 0) continue;
    described |= 1u << symbol;
    if (strcmp(allowed.text, "must be at least 1") != 0)
      write_format(text, "%s%s %s", text->size ? "; " : "", sizes->names[symbol], allowed.text);
  }
  for (size_t i = 0; i < trial->rules->count; i++) {
    const SizeRule *rule = &trial->rules->items[i];
    const uint32_t involved = rule_symbols(sizes, rule);
    if ((involved & (involved - 1) || involved & ~described) && !size_rule_depends_on_data(sizes, rule))
      describe_rule(sizes, rule, text);
  }
}

kiln_status graph_describe_rules(Graph *graph, Writer *text) {
  SizeRules rules;
  Trial trial = {graph->sizes, &rules};
  if (graph_find_rules(graph, &rules) == KILN_OK) trial.values = HEAP_NEW(double, graph->sizes->expressions.count);
  const bool is_ready = trial.values;
  if (is_ready) describe_rules(&trial, text);
  free(trial.values);
  free(rules.items);
  return is_ready ? writer_status(text) : error_status();
}

kiln_status size_rules_satisfy(const SizeTable *sizes, const SizeRules *rules, SymbolValues *symbols) {
  Trial trial = {sizes, rules, *symbols, HEAP_NEW(double, sizes->expressions.count)};
  if (!trial.values) return error_status();
  for (int symbol = BATCH_SYMBOL + 1; symbol < sizes->symbol_count; symbol++) {
    const int64_t found =
        nearest_allowed(&trial, UINT32_MAX >> (MAX_SYMBOLS - 1 - symbol), symbol, symbols->of[symbol]);
    trial.symbols.of[symbol] = found ? found : symbols->of[symbol];
  }
  // An earlier symbol may follow from later ones, as a mask's length is the sum of a cache's and the new tokens'.
  for (int symbol = sizes->symbol_count - 1; symbol > BATCH_SYMBOL && first_broken(&trial, UINT32_MAX); symbol--) {
    const int64_t wanted = trial.symbols.of[symbol], found = nearest_allowed(&trial, UINT32_MAX, symbol, wanted);
    trial.symbols.of[symbol] = found ? found : wanted;
  }
  const kiln_status status = size_rules_check(sizes, rules, &trial.symbols, trial.values);
  free(trial.values);
  if (status == KILN_OK) *symbols = trial.symbols;
  return status;
}
