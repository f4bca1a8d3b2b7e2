// Gives each file of labels to the one output that it names, or that it can be meant for.
#include "builder/labels.h"

#include <string.h>

#include "base/callbacks.h"
#include "base/file.h"
#include "builder/build.h"
#include "builder/class_outputs.h"
#include "formats/labels.h"
#include "passes/layout.h"
#include "plan/ports.h"

const char *labels_path(const char *assignment, Span *output) {
  const char *sign = file_exists(assignment) ? NULL : strchr(assignment, '=');
  *output = (Span){(const uint8_t *)assignment, sign ? (size_t)(sign - assignment) : 0};
  return sign ? sign + 1 : assignment;
}

bool names_output(Span name, const char *output) {
  const Span whole = {(const uint8_t *)output, strlen(output)};
  const Span shorter = name.size < whole.size ? name : whole, longer = name.size < whole.size ? whole : name;
  const Span rest = {longer.data + shorter.size, longer.size - shorter.size};
  return span_starts_with(longer, shorter.data, shorter.size) && (!rest.size || span_equals(rest, ":0"));
}

// None when the labels do not fit.
static ClassNames names_for(const Labels *labels, const Node *output) {
  const int64_t classes = is_lone_sigmoid(output) && labels->count == 2 ? 2 : output_last_size(output);
  const char *const *names = labels_for(labels, classes);
  return (ClassNames){names, names ? (int32_t)classes : 0};
}

// Tells the sizes of the outputs from `first` up to `end`.
static kiln_status fail_count(const Graph *graph, const Labels *labels, int first, int end) {
  Writer sizes = {0};
  const char *advice = "give one name for each class";
  for (int i = first; i < end; i++) {
    const Port *output = &graph->outputs.items[i];
    const int64_t size = shape_last(&output->node->shape);
    write_format(&sizes, "%s output %s has %s", i > first ? " and" : "", output->name,
                 size_text(graph->sizes, size).text);
    if (labels->skips_zero && size == labels->count + 1) advice = "its numbers start at 1, so add a name for class 0";
    if (labels->count == 2 && size == 1) advice = "two labels go with one score only when that comes from a sigmoid";
  }
  error_record(KILN_ERROR_SHAPE, "it names %d class%s, but%s; %s", labels->count, labels->count == 1 ? "" : "es",
               writer_text(&sizes), advice);
  writer_free(&sizes);
  return KILN_ERROR_SHAPE;
}

// Lists the outputs that `fits` marks, or all of them.
static kiln_status fail_choice(const Graph *graph, const bool *fits, const char *complaint) {
  Writer names = {0};
  for (int i = 0; i < ports_received(graph); i++)
    if (!fits || fits[i]) write_format(&names, "%s%s", names.size ? " or " : "", graph->outputs.items[i].name);
  error_record(KILN_ERROR_ARGUMENT, "%s; write --labels OUTPUT=FILE, where OUTPUT is %s", complaint,
               writer_text(&names));
  writer_free(&names);
  return KILN_ERROR_ARGUMENT;
}

static kiln_status give_to_named(const Graph *graph, const Labels *labels, Span name, ClassNames *assigned) {
  int index = 0;
  while (index < ports_received(graph) && !names_output(name, graph->outputs.items[index].name)) index++;
  if (index == ports_received(graph)) return fail_choice(graph, NULL, "the model has no output of that name");
  if (assigned[index].count)
    return fail(KILN_ERROR_ARGUMENT, "output %s is given --labels twice", graph->outputs.items[index].name);
  assigned[index] = names_for(labels, graph->outputs.items[index].node);
  return assigned[index].count ? KILN_OK : fail_count(graph, labels, index, index + 1);
}

static kiln_status give_to_likely(const Graph *graph, const Labels *labels, Arena *arena, ClassNames *assigned) {
  bool *fits = ARENA_NEW(arena, bool, graph->outputs.count), any_fits = false, any_is_free = false;
  if (!fits) return error_status();
  for (int i = 0; i < ports_received(graph); i++) {
    any_fits |= fits[i] = names_for(labels, graph->outputs.items[i].node).count;
    any_is_free |= fits[i] = fits[i] && !assigned[i].count;
  }
  if (!any_fits) return fail_count(graph, labels, 0, ports_received(graph));
  if (!any_is_free) return fail(KILN_ERROR_ARGUMENT, "every output that it fits has been given other --labels");
  const int index = choose_class_output(graph, fits);
  if (index < 0) return fail_choice(graph, fits, "the model does not show which output these labels are for");
  assigned[index] = names_for(labels, graph->outputs.items[index].node);
  return KILN_OK;
}

// A planar map may happen to be as wide as there are labels.
static kiln_status check_classes_come_last(const Graph *graph, const ClassNames *assigned) {
  for (int i = 0; i < ports_received(graph); i++) {
    ImageLayout layout = IMAGE_LAYOUT_UNKNOWN;
    if (assigned[i].count) TRY(layout_of_output(graph, (size_t)i, &layout));
    if (layout == IMAGE_LAYOUT_PLANAR)
      return fail(KILN_ERROR_SHAPE, "--labels name the last axis, but output %s has its channels first; leave them out",
                  graph->outputs.items[i].name);
  }
  return KILN_OK;
}

// Does nothing unless the assignment is of the `named` sort.
static kiln_status assign(const Graph *graph, const char *assignment, bool named, Arena *arena, ClassNames *assigned) {
  Span output;
  const char *path = labels_path(assignment, &output);
  if (named != (output.size > 0)) return KILN_OK;
  Labels labels;
  TRY(labels_read(path, arena, &labels));
  const kiln_status status =
      named ? give_to_named(graph, &labels, output, assigned) : give_to_likely(graph, &labels, arena, assigned);
  return status == KILN_OK ? KILN_OK : error_context("%s", assignment);
}

kiln_status labels_assign(const Graph *graph, const kiln_build_options *options, Arena *arena, ClassNames **labels) {
  const char *const *more = options->output_labels;
  *labels = NULL;
  if (!options->labels && !(more && *more)) return KILN_OK;
  if (!(*labels = ARENA_NEW(arena, ClassNames, graph->outputs.count))) return error_status();
  // Files that name their outputs go first, which leaves the others less to choose from.
  for (int named = true; named >= 0; named--) {
    if (options->labels) TRY(assign(graph, options->labels, named, arena, *labels));
    for (size_t i = 0; more && more[i]; i++) TRY(assign(graph, more[i], named, arena, *labels));
  }
  return check_classes_come_last(graph, *labels);
}

static kiln_status copy_names(ClassNames from, Arena *arena, ClassNames *to) {
  const char **names = ARENA_NEW(arena, const char *, from.count);
  for (int32_t i = 0; names && i < from.count; i++)
    if (!(names[i] = arena_string(arena, from.names[i]))) return error_status();
  *to = (ClassNames){names, from.count};
  return names ? KILN_OK : error_status();
}

kiln_status labels_assign_own(const Graph *graph, const ModelMetadata *metadata, const kiln_callbacks *callbacks,
                              Arena *arena, ClassNames **labels) {
  for (const OwnLabels *own = metadata->labels; own; own = own->next) {
    for (int i = 0; i < ports_received(graph); i++) {
      const Port *output = &graph->outputs.items[i];
      if (strcmp(output->name, own->output) != 0 || (*labels && (*labels)[i].count)) continue;
      const ClassNames names = names_for(&own->labels, output->node);
      if (!names.count) {
        report(callbacks, KILN_LOG_WARNING, "the model's own %d labels are left out, since output %s is %s",
               own->labels.count, output->name, shape_text_in(graph->sizes, &output->node->shape).text);
        continue;
      }
      if (!*labels && !(*labels = ARENA_NEW(arena, ClassNames, graph->outputs.count))) return error_status();
      TRY(copy_names(names, arena, &(*labels)[i]));
    }
  }
  return KILN_OK;
}

kiln_status build_attach_labels(Build *build) {
  Plan *plan = &build->plan;
  TRY(labels_assign(plan->graph, &build->options, &plan->arena, &plan->labels));
  return labels_assign_own(plan->graph, &build->metadata, build->options.callbacks, &plan->arena, &plan->labels);
}
