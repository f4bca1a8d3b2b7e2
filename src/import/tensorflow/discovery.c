// A graph's outputs are the nodes that depend on an input's values and that nothing reads, less the housekeeping.
// In a graph that also trains, the gradients, the losses and whatever needs the labels are left out too.
#include "import/tensorflow/discovery.h"

#include <stdlib.h>
#include <string.h>

#include "import/tensorflow/evaluator.h"

enum {
  SOURCE = 1,
  DEPENDENT = 2,     // on a source's values
  HOUSEKEEPING = 4,  // assignments, savers, summaries, asserts; and optimisers and gradients
  LOSS = 8,
  BEFORE_LAYER = 16,  // it leads to a node that reads weights, as the labels do not
  AWAITED = 32,       // a control edge starts here
  AFTER_LAYER = 64,   // it is, or follows, a product or a node that reads weights
  USED = 128,         // it leads to something other than a summary
  SELECTED = 256      // it follows an op whose result has a size from the data, so even its shape depends on values
};

enum { LONGEST_WAY_TO_LOSS = 8 };

typedef struct Traversal {
  const TfBody *graph;
  uint16_t *marks;
  int *first_reader, *readers;  // node i is read by readers[first_reader[i]] up to readers[first_reader[i + 1]]
  int *queue;
  Table seen;  // the sources' tensors that lead to a layer
  bool trains, has_variables;
} Traversal;

static bool contains_any(const char *text, const char *const *parts) {
  for (; *parts; parts++)
    if (strcasestr(text, *parts)) return true;
  return false;
}
#define CONTAINS_ANY(text, ...) contains_any((text), (const char *const[]){__VA_ARGS__, NULL})

static bool is_variable(const TfNode *node) { return tf_is_one_of(node->op, "Variable VariableV2 VarHandleOp"); }

static bool is_gradient(const TfNode *node) {
  return strncmp(node->name, "gradient", strlen("gradient")) == 0 || strstr(node->name, "/gradients/");
}

static bool is_housekeeping(const TfNode *node) {
  return CONTAINS_ANY(node->op, "Assign", "Apply", "Save", "Restore", "Summary", "Assert", "Enqueue", "Initialize",
                      "MakeIterator", "IteratorToStringHandle", "MergeV2Checkpoints", "ResourceScatter") ||
         tf_is_one_of(node->op, "NoOp PrintV2 WriteFile ScatterAdd ScatterSub ScatterUpdate ControlTrigger");
}

static bool reads_weights(const TfNode *node) {
  for (int i = 0; i < node->input_count; i++) {
    const TfNode *source = node->inputs[i].node;
    for (int hops = 0; hops < 4 && source->input_count && tf_is_one_of(source->op, "Identity ReadVariableOp Enter");
         hops++)
      source = source->inputs[0].node;
    if (is_variable(source)) return true;
  }
  return false;
}

static kiln_status index_readers(Traversal *traversal, Arena *arena) {
  const TfBody *graph = traversal->graph;
  size_t edges = 0;
  for (int i = 0; i < graph->node_count; i++) edges += (size_t)graph->nodes[i].input_count;
  traversal->marks = ARENA_NEW(arena, uint16_t, graph->node_count);
  traversal->queue = ARENA_NEW(arena, int, graph->node_count);
  traversal->first_reader = ARENA_NEW(arena, int, graph->node_count + 2);
  traversal->readers = ARENA_NEW(arena, int, edges);
  if (!traversal->marks || !traversal->queue || !traversal->first_reader || !traversal->readers) return error_status();
  for (int i = 0; i < graph->node_count; i++)
    for (int k = 0; k < graph->nodes[i].input_count; k++)
      traversal->first_reader[graph->nodes[i].inputs[k].node->index + 2]++;
  for (int i = 0; i < graph->node_count; i++) traversal->first_reader[i + 2] += traversal->first_reader[i + 1];
  for (int i = 0; i < graph->node_count; i++)
    for (int k = 0; k < graph->nodes[i].input_count; k++)
      traversal->readers[traversal->first_reader[graph->nodes[i].inputs[k].node->index + 1]++] = i;
  return KILN_OK;
}

// Spreads a mark to the readers of the nodes that have it, or with BEFORE_LAYER and USED to what they read.
static void spread(Traversal *traversal, uint16_t mark) {
  const TfNode *nodes = traversal->graph->nodes;
  const bool backwards = mark & (BEFORE_LAYER | USED);
  int count = 0;
  for (int i = 0; i < traversal->graph->node_count; i++)
    if (traversal->marks[i] & mark) traversal->queue[count++] = i;
  for (int next = 0; next < count; next++) {
    const int from = traversal->queue[next], first = traversal->first_reader[from];
    const int neighbours = backwards ? nodes[from].input_count : traversal->first_reader[from + 1] - first;
    for (int k = 0; k < neighbours; k++) {
      const int to = backwards ? nodes[from].inputs[k].node->index : traversal->readers[first + k];
      if (traversal->marks[to] & mark || (mark == DEPENDENT && tf_is_one_of(nodes[to].op, "Shape ShapeN Size Rank")))
        continue;
      traversal->marks[to] |= mark;
      traversal->queue[count++] = to;
    }
  }
}

static bool is_natural_source(const TfNode *node) {
  return (tf_is_one_of(node->op, "Placeholder PlaceholderV2") && !tf_is_learning_phase(node)) ||
         CONTAINS_ANY(node->op, "IteratorGetNext", "QueueDequeue", "DecodeJpeg", "DecodePng");
}

static bool selects_by_value(const TfNode *node) {
  return CONTAINS_ANY(node->op, "NonMaxSuppression", "Unique") ||
         tf_is_one_of(node->op, "Where ListDiff DenseToDenseSetOperation DynamicPartition CTCGreedyDecoder");
}

static void mark_nodes(Traversal *traversal, const TfRole *roles) {
  const TfBody *graph = traversal->graph;
  bool has_named_inputs = false, has_gradients = false;
  for (int i = 0; i < graph->node_count; i++) has_named_inputs |= roles[i] == TF_ROLE_INPUT;
  for (int i = 0; i < graph->node_count; i++) {
    const TfNode *node = &graph->nodes[i];
    if (has_named_inputs ? roles[i] == TF_ROLE_INPUT : roles[i] == TF_ROLE_NONE && is_natural_source(node))
      traversal->marks[i] |= SOURCE | DEPENDENT;
    if (is_housekeeping(node)) traversal->marks[i] |= HOUSEKEEPING;
    for (int k = 0; k < node->control_count; k++) traversal->marks[node->controls[k]->index] |= AWAITED;
    traversal->has_variables |= is_variable(node);
    traversal->trains |= strstr(node->op, "Apply") != NULL;
    has_gradients |= is_gradient(node);
  }
  traversal->trains |= has_gradients && traversal->has_variables;
  spread(traversal, DEPENDENT);
  for (int i = 0; i < graph->node_count; i++)
    if (traversal->marks[i] & DEPENDENT && selects_by_value(&graph->nodes[i])) traversal->marks[i] |= SELECTED;
  spread(traversal, SELECTED);
  for (int i = 0; i < graph->node_count; i++)
    if (traversal->marks[i] & SELECTED) traversal->marks[i] |= DEPENDENT;
}

// A label is a placeholder, or one result of an input pipeline, that no layer gets to see. What reads one is a loss.
static kiln_status mark_readers_of_labels(Traversal *traversal) {
  const TfBody *graph = traversal->graph;
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < graph->node_count; i++) {
      for (int k = 0; k < graph->nodes[i].input_count; k++) {
        const TfEdge edge = graph->nodes[i].inputs[k];
        const int key[] = {edge.node->index, edge.result};
        if (!is_natural_source(edge.node)) continue;
        if (pass == 0 && traversal->marks[i] & BEFORE_LAYER)
          TRY(table_store(&traversal->seen, key, sizeof key, traversal));
        if (pass == 1 && !table_find(&traversal->seen, key, sizeof key)) traversal->marks[i] |= LOSS;
      }
    }
  }
  return KILN_OK;
}

static kiln_status mark_training(Traversal *traversal) {
  const TfBody *graph = traversal->graph;
  for (int i = 0; i < graph->node_count; i++) {
    const TfNode *node = &graph->nodes[i];
    if (is_gradient(node)) traversal->marks[i] |= HOUSEKEEPING;
    // TensorFlow's cross entropies bring their logits into a matrix with nodes of their own.
    const bool is_within_loss = tf_is_one_of(node->op, "Reshape Transpose") &&
                                CONTAINS_ANY(node->name, "cross_entropy_with_logits", "SoftmaxCrossEntropy");
    if (is_within_loss || CONTAINS_ANY(node->op, "CrossEntropy", "CTCLoss")) traversal->marks[i] |= LOSS;
    if (!(traversal->marks[i] & HOUSEKEEPING) && reads_weights(node)) traversal->marks[i] |= BEFORE_LAYER;
  }
  spread(traversal, HOUSEKEEPING);
  spread(traversal, BEFORE_LAYER);
  TRY(mark_readers_of_labels(traversal));
  spread(traversal, LOSS);
  return KILN_OK;
}

static bool could_be_output(const Traversal *traversal, int index) {
  const TfNode *node = &traversal->graph->nodes[index];
  const bool is_predicate = tf_is_identity(node) && strstr(node->name, "/pred_id");  // which tf.cond leaves behind
  return !(traversal->marks[index] & (SOURCE | HOUSEKEEPING | LOSS)) && !is_predicate && node->input_count > 0 &&
         !tf_is_side_of_switch(node) && !tf_is_one_of(node->op, "Switch RefSwitch Enter LoopCond");
}

// From the surest sign of an output to the weakest.
typedef enum Sign {
  SIGN_UNREAD,
  SIGN_UNREAD_BUT_AWAITED,
  SIGN_READ_BY_LOSS,
  SIGN_READ_BY_HOUSEKEEPING,
  SIGN_ANY_END,
  SIGNS
} Sign;

static bool shows(const Traversal *traversal, int index, Sign sign) {
  const int first = traversal->first_reader[index], count = traversal->first_reader[index + 1] - first;
  if (sign == SIGN_ANY_END) return count == 0;
  if (!(traversal->marks[index] & DEPENDENT)) return false;
  // A loop leaves an Exit for each of its variables, and only freezing prunes those that nobody wanted.
  const bool is_leftover = traversal->has_variables && strcmp(traversal->graph->nodes[index].op, "Exit") == 0;
  if (sign == SIGN_UNREAD) return count == 0 && !(traversal->marks[index] & AWAITED) && !is_leftover;
  if (sign == SIGN_UNREAD_BUT_AWAITED) return count == 0 && !traversal->trains;
  bool has_loss = false;
  for (int k = 0; k < count; k++) {
    const uint16_t marks = traversal->marks[traversal->readers[first + k]];
    if (marks & DEPENDENT && !(marks & (HOUSEKEEPING | LOSS))) return false;
    has_loss |= (marks & (HOUSEKEEPING | LOSS)) == LOSS;
  }
  return has_loss || sign == SIGN_READ_BY_HOUSEKEEPING;
}

static int likelihood(const TfNode *node) {
  return 4 * CONTAINS_ANY(node->name, "output", "pred", "prob", "score", "logit") +
         2 * tf_is_one_of(node->op, "Softmax Sigmoid") -
         8 * CONTAINS_ANY(node->name, "loss", "cost", "accura", "metric");
}

static int compare_likelihood(const void *a, const void *b) {
  const TfNode *first = *(const TfNode *const *)a, *second = *(const TfNode *const *)b;
  const int difference = likelihood(second) - likelihood(first);
  return difference ? difference : first->index - second->index;
}

static bool is_summary(const TfNode *node) { return CONTAINS_ANY(node->op, "Summary"); }

static void mark_watched_nodes(Traversal *traversal) {
  for (int i = 0; i < traversal->graph->node_count; i++) {
    const TfNode *node = &traversal->graph->nodes[i];
    const bool is_end = traversal->first_reader[i] == traversal->first_reader[i + 1];
    if (is_end && !is_summary(node)) traversal->marks[i] |= USED;
    if (traversal->marks[i] & LOSS && !(traversal->marks[i] & HOUSEKEEPING)) traversal->marks[i] |= USED;
    if (traversal->marks[i] & DEPENDENT && (reads_weights(node) || CONTAINS_ANY(node->op, "MatMul", "Conv")))
      traversal->marks[i] |= AFTER_LAYER;
  }
  spread(traversal, USED);
  spread(traversal, AFTER_LAYER);
}

// A summary may watch the prediction as well as a statistic. One number for the whole batch is a statistic, but where
// nothing else looks like an output, what it was reduced from may be one.
static bool may_be_watched_prediction(const Traversal *traversal, int index, bool has_plain_output) {
  if ((traversal->marks[index] & (AFTER_LAYER | USED)) != AFTER_LAYER) return false;
  bool may = tf_is_one_of(traversal->graph->nodes[index].op, "Softmax Sigmoid ArgMax");
  for (int k = traversal->first_reader[index]; k < traversal->first_reader[index + 1]; k++) {
    const TfNode *reader = &traversal->graph->nodes[traversal->readers[k]];
    may |= is_summary(reader) ? !CONTAINS_ANY(reader->op, "Scalar")
                              : !has_plain_output && tf_is_one_of(reader->op, "Mean Sum Max Min");
  }
  return may;
}

static bool feeds_loss(const Traversal *traversal, int index) {
  bool feeds = false;
  for (int k = traversal->first_reader[index]; k < traversal->first_reader[index + 1]; k++)
    feeds |= (traversal->marks[traversal->readers[k]] & (HOUSEKEEPING | LOSS)) == LOSS;
  return feeds && traversal->marks[index] & AFTER_LAYER;
}

static kiln_status add_rival(TfCandidates *candidates, const TfNode *node) {
  candidates->is_ambiguous = true;
  return LIST_PUSH(&candidates->nodes, node);
}

// A loss that is written by hand starts before the labels come in, as in log(clip(y)), so what the labels meet may lie
// some steps after the prediction.
static kiln_status add_steps_before_loss(const Traversal *traversal, const TfNode *node, TfCandidates *candidates) {
  for (int steps = 0; steps < LONGEST_WAY_TO_LOSS && !reads_weights(node) &&
                      tf_is_one_of(node->op,
                                   "Log LogSoftmax Neg Add AddV2 Sub Minimum Maximum ClipByValue Reshape "
                                   "Transpose Squeeze");
       steps++) {
    const int operand = node->input_count > 1 && !(traversal->marks[node->inputs[0].node->index] & DEPENDENT);
    node = node->inputs[operand].node;
    if (!could_be_output(traversal, node->index)) break;
    TRY(add_rival(candidates, node));
  }
  return KILN_OK;
}

// Adds the nodes that put the choice in doubt.
static kiln_status add_rivals(const Traversal *traversal, Sign sign, TfCandidates *candidates) {
  if (sign == SIGN_READ_BY_LOSS && candidates->nodes.count == 1)
    TRY(add_steps_before_loss(traversal, candidates->nodes.items[0], candidates));
  for (int i = 0; sign < SIGN_ANY_END && i < traversal->graph->node_count; i++) {
    if (!could_be_output(traversal, i) || shows(traversal, i, sign)) continue;
    if (may_be_watched_prediction(traversal, i, sign < SIGN_READ_BY_LOSS) ||
        (sign == SIGN_READ_BY_HOUSEKEEPING && feeds_loss(traversal, i)))
      TRY(add_rival(candidates, &traversal->graph->nodes[i]));
  }
  return KILN_OK;
}

static kiln_status choose(const Traversal *traversal, TfCandidates *candidates) {
  const TfBody *graph = traversal->graph;
  Sign sign = SIGN_UNREAD;
  for (; sign < SIGNS && !candidates->nodes.count; sign++)
    for (int i = 0; i < graph->node_count; i++)
      if (could_be_output(traversal, i) && shows(traversal, i, sign))
        TRY(LIST_PUSH(&candidates->nodes, &graph->nodes[i]));
  // Beside the network's own results, a graph that trains may end in measures of how well it does.
  bool has_measures = sign - 1 > SIGN_UNREAD_BUT_AWAITED && sign - 1 != SIGN_ANY_END;
  for (int i = 0; traversal->trains && i < graph->node_count; i++)
    has_measures |= (traversal->marks[i] & (DEPENDENT | HOUSEKEEPING)) == DEPENDENT &&
                    shows(traversal, i, SIGN_UNREAD) &&
                    (traversal->marks[i] & LOSS || likelihood(&graph->nodes[i]) < 0);
  candidates->is_ambiguous = has_measures && candidates->nodes.count > 1;
  TRY(add_rivals(traversal, sign - 1, candidates));
  if (candidates->is_ambiguous)
    qsort(candidates->nodes.items, candidates->nodes.count, sizeof(const TfNode *), compare_likelihood);
  return KILN_OK;
}

kiln_status tf_discover_outputs(const TfBody *graph, const TfRole *roles, TfCandidates *candidates) {
  Arena arena = {0};
  Traversal traversal = {graph};
  kiln_status status = index_readers(&traversal, &arena);
  if (status == KILN_OK) mark_nodes(&traversal, roles);
  if (status == KILN_OK && traversal.trains) status = mark_training(&traversal);
  if (status == KILN_OK) mark_watched_nodes(&traversal);
  if (status == KILN_OK) status = choose(&traversal, candidates);
  table_free(&traversal.seen);
  arena_free(&arena);
  return status;
}
