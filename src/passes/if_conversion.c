// Finds the bodies that must stay, and dissolves the others.
#include "passes/if_conversion.h"

#include <stdlib.h>

#include "graph/bodies.h"
#include "graph/op_table.h"
#include "ops/arithmetic.h"

typedef struct Verdict {
  bool may_fail;  // of a node that floats: it, or one that it reads
  bool stays;     // these two are of an OP_BODY
  double flops;
  Node *replacement;
} Verdict;

static kiln_status find_may_fail(Graph *graph, const Node *node, bool *may_fail) {
  SizeRules rules = {0};
  Node inferred = *node;
  graph->sizes->rules = &rules;
  kiln_status status = node_infer(graph->sizes, &inferred);
  if (!graph->sizes->rules) status = fail_memory();
  graph->sizes->rules = NULL;
  free(rules.items);
  *may_fail = rules.count || (node->op == OP_GATHER && node->as.gather.checked);
  return status;
}

static kiln_status judge_node(Graph *graph, const Node *node, const Nesting *nesting, double most_flops,
                              Verdict *verdicts) {
  const Nesting *own = &nesting[node->index];
  bool may_fail = node->op == OP_BODY || node->op == OP_BIND_COUNT;
  if (!may_fail && !op_is_control_flow(node->op)) TRY(find_may_fail(graph, node, &may_fail));
  for (int i = 0; node->op != OP_ARGUMENT && i < node->input_count; i++)
    may_fail |= verdicts[node->inputs[i]->index].may_fail;
  verdicts[node->index].may_fail = own->floats && may_fail;
  if (own->floats || !own->body) return KILN_OK;
  Verdict *body = &verdicts[own->body->index];
  body->flops += node_flops(node);
  body->stays |= may_fail || body->flops > most_flops;
  return KILN_OK;
}

// The bodies of one branch stay or go together.
static void judge_flow(const Node *flow, Verdict *verdicts) {
  bool stays = flow->op == OP_LOOP;
  for (int32_t b = 0; b < flow_body_count(flow); b++) {
    stays |= verdicts[flow_body(flow, b)->index].stays;
    for (int32_t k = 0; k < flow_result_count(flow); k++) {
      const Node *value = flow_yield(flow, b, k);
      stays |= verdicts[value->index].may_fail || !shape_equal(&value->shape, &flow_yield(flow, 0, k)->shape);
    }
  }
  for (int32_t b = 0; b < flow_body_count(flow); b++) verdicts[flow_body(flow, b)->index].stays = stays;
}

static Node *select_result(Graph *graph, const Node *result) {
  const Node *branch = result->inputs[0];
  Node *selector = flow_condition(branch);
  const int32_t last = flow_body_count(branch) - 1, index = result->as.result.index;
  Node *chosen = flow_yield(branch, last, index);
  graph->layer = result->layer;
  if (selector->type == KILN_BOOL && last == 1)
    return op_cast(graph, op_select(graph, selector, chosen, flow_yield(branch, 0, index)), result->type);
  selector = op_cast(graph, selector, KILN_INT32);
  for (int32_t b = last - 1; b >= 0; b--)
    chosen = op_select(graph, op_compare(graph, selector, MAP_EQUAL, b), flow_yield(branch, b, index), chosen);
  return op_cast(graph, chosen, result->type);
}

static kiln_status dissolve(Graph *graph, Verdict *verdicts, bool *changed) {
  for (size_t i = 0, count = graph->nodes.count; i < count; i++) {
    Node *node = verdicts[i].replacement = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++) node->inputs[j] = verdicts[node->inputs[j]->index].replacement;
    if (node->op == OP_ARGUMENT && !verdicts[node->inputs[0]->index].stays) verdicts[i].replacement = node->inputs[1];
    if (node->op != OP_RESULT || verdicts[flow_body(node->inputs[0], 0)->index].stays) continue;
    Node *selection = verdicts[i].replacement = select_result(graph, node);
    if (!selection) return error_status();
    if (!selection->result_of && !node_is_known(selection)) selection->result_of = node->result_of;
    *changed = true;
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    graph->outputs.items[i].node = verdicts[graph->outputs.items[i].node->index].replacement;
  return graph_tidy(graph);
}

static kiln_status convert_innermost(Graph *graph, const Nesting *nesting, double most_flops, Verdict *verdicts,
                                     bool *changed) {
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (nesting[i].is_conditional) TRY(judge_node(graph, graph->nodes.items[i], nesting, most_flops, verdicts));
  // Branches may share their bodies, so the second round tells the earlier ones of the later ones' verdicts.
  for (int round = 0; round < 2; round++)
    for (size_t i = 0; i < graph->nodes.count; i++)
      if (graph->nodes.items[i]->op == OP_LOOP || graph->nodes.items[i]->op == OP_BRANCH)
        judge_flow(graph->nodes.items[i], verdicts);
  return dissolve(graph, verdicts, changed);
}

kiln_status passes_convert_branches(Graph *graph, double most_flops) {
  kiln_status status = KILN_OK;
  for (bool changed = true; status == KILN_OK && changed && graph_has_bodies(graph);) {
    Nesting *nesting = graph_find_nesting(graph);
    Verdict *verdicts = nesting ? HEAP_NEW(Verdict, graph->nodes.count) : NULL;
    changed = false;
    status = verdicts ? convert_innermost(graph, nesting, most_flops, verdicts, &changed) : error_status();
    free(nesting);
    free(verdicts);
  }
  return status;
}
