// Draws the graph as a version history is drawn: a row of facts for each node, and beside the rows a lane for each
// value that is still needed. That stays narrow, and can be searched, however deep the network is.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "output/text.h"
#include "report/report.h"

enum { ROW_HEIGHT = 22, LANE_WIDTH = 14, MOST_LANES = 24 };

typedef struct Place {
  int32_t row;  // 0 for a constant, which is not drawn; the header has that row
  int32_t lane;
  int32_t last_use;  // the last node that reads it
  const kiln_step_info *step;
  const kiln_layer_error *error;
} Place;

typedef struct Drawing {
  GraphFacts facts;
  const kiln_node_info *nodes;
  Place *places;
  int32_t *order;  // of the drawn nodes
  int32_t count, lanes;
  double longest_step, largest_error;
} Drawing;

static void attach_measurements(Drawing *drawing) {
  const kiln_bench_result *timing = drawing->facts.timing;
  for (int32_t s = 0; timing && s < timing->step_count; s++) {
    const kiln_step_info *step = &timing->steps[s];
    for (int32_t i = 0; i < step->node_count; i++) drawing->places[step->nodes[i]].step = step;
    drawing->longest_step = fmax(drawing->longest_step, step->milliseconds);
  }
  const kiln_verification *verification = drawing->facts.verification;
  for (int32_t l = 0; verification && l < verification->layer_count; l++) {
    const kiln_layer_error *layer = &verification->layers[l];
    drawing->places[layer->node].error = layer;
    drawing->largest_error = fmax(drawing->largest_error, layer->error);
  }
}

// A node continues the leftmost lane that is free by then. Past MOST_LANES, values share the last.
static void assign_lanes(Drawing *drawing) {
  int32_t busy_until[MOST_LANES] = {0};
  for (int32_t i = 0; i < drawing->facts.summary->node_count; i++)
    for (int32_t k = 0; k < drawing->nodes[i].input_count; k++)
      drawing->places[drawing->nodes[i].inputs[k]].last_use = i;
  for (int32_t i = 0; i < drawing->facts.summary->node_count; i++) {
    if (strcmp(drawing->nodes[i].op, "constant") == 0) continue;
    Place *place = &drawing->places[i];
    drawing->order[drawing->count] = i;
    place->row = ++drawing->count;
    while (place->lane < MOST_LANES - 1 && busy_until[place->lane] > i) place->lane++;
    busy_until[place->lane] = place->last_use;
    if (place->lane >= drawing->lanes) drawing->lanes = place->lane + 1;
  }
}

static int lane_x(const Place *place) { return place->lane * LANE_WIDTH + LANE_WIDTH / 2; }
static int row_y(const Place *place) { return place->row * ROW_HEIGHT + ROW_HEIGHT / 2; }

static const char *lane_colour(const Place *place) {
  static const char *const colours[] = {"#ea580c", "#0284c7", "#16a34a", "#9333ea", "#ca8a04", "#db2777"};
  return colours[(size_t)place->lane % COUNT_OF(colours)];
}

static void draw_lanes(FILE *file, const Drawing *drawing) {
  fprintf(file, "<svg width=%d height=%d aria-hidden=true>\n", (drawing->lanes + 1) * LANE_WIDTH,
          (drawing->count + 1) * ROW_HEIGHT);
  for (int32_t row = 0; row < drawing->count; row++) {
    const kiln_node_info *node = &drawing->nodes[drawing->order[row]];
    const Place *to = &drawing->places[drawing->order[row]];
    const int bend = row_y(to) - ROW_HEIGHT / 2;
    for (int32_t k = 0; k < node->input_count; k++) {
      const Place *from = &drawing->places[node->inputs[k]];
      if (from->row)
        fprintf(file, "<path d=\"M%d %dV%dC%d %d %d %d %d %d\" stroke=\"%s\"/>", lane_x(from), row_y(from),
                row_y(to) - ROW_HEIGHT, lane_x(from), bend, lane_x(to), bend, lane_x(to), row_y(to), lane_colour(from));
    }
  }
  for (int32_t row = 0; row < drawing->count; row++) {
    const Place *place = &drawing->places[drawing->order[row]];
    fprintf(file, "<circle cx=%d cy=%d r=4 fill=\"%s\"/>", lane_x(place), row_y(place), lane_colour(place));
  }
  fputs("</svg>\n", file);
}

static void put_cell(FILE *file, const char *class_name, const char *text) {
  fprintf(file, "<td class=\"%s\"", class_name);
  if (strlen(text) > 40) {
    fputs(" title=\"", file);
    put_html(file, text);
    fputc('"', file);
  }
  fputc('>', file);
  put_html(file, text);
}

// A node that other layers were folded into gives the last one's value.
static void put_layer(FILE *file, const kiln_node_info *node) {
  const bool folded = node->result_of && strcmp(node->result_of, node->layer) != 0;
  char *text = format_text("%s%s%s", node->layer, folded && *node->layer ? " → " : "", folded ? node->result_of : "");
  put_cell(file, "", text);
  free(text);
}

// A step's kernel and time stand beside its last node.
static void put_step(FILE *file, const Drawing *drawing, int32_t index) {
  const kiln_step_info *step = drawing->places[index].step;
  bool last = step != NULL;
  for (int32_t i = 0; step && i < step->node_count; i++) last = last && step->nodes[i] <= index;
  put_cell(file, "r", step ? count_as_text(step - drawing->facts.timing->steps + 1).text : "");
  put_cell(file, "", last ? step->tactic : "");
  put_html_bar(file, last ? step->milliseconds / drawing->longest_step : 0,
               last ? figure_as_text(step->milliseconds).text : "");
}

static void put_error(FILE *file, const Drawing *drawing, const kiln_layer_error *error) {
  const kiln_verification *verification = drawing->facts.verification;
  put_html_bar(file, error ? error->error / drawing->largest_error : 0, error ? error_as_text(error->error).text : "");
  put_cell(file, "bad",
           error && error - verification->layers == verification->first_wrong_layer ? "first out of tolerance" : "");
}

static void put_rows(FILE *file, const Drawing *drawing) {
  const bool timed = drawing->facts.timing != NULL, verified = drawing->facts.verification != NULL;
  fprintf(file, "<table class=nodes style=\"--row:%dpx\">\n<tr><th>layer<th>op<th>shape<th>type<th class=r>FLOPs%s%s\n",
          ROW_HEIGHT, timed ? "<th class=r>step<th>kernel<th class=r>ms" : "", verified ? "<th class=r>error<th>" : "");
  bool band = false;
  for (int32_t row = 0; row < drawing->count; row++) {
    const int32_t index = drawing->order[row];
    const kiln_node_info *node = &drawing->nodes[index];
    const Place *place = &drawing->places[index];
    if (row && (!timed || place->step != drawing->places[drawing->order[row - 1]].step)) band = !band;
    fputs(band ? "<tr class=band>" : "<tr>", file);
    put_layer(file, node);
    put_cell(file, "", node->op);
    put_cell(file, "", named_shape_as_text(&node->shape, node->size_names).text);
    put_cell(file, "", kiln_type_name(node->type));
    put_cell(file, "r", node->flops > 0 ? amount_as_text(node->flops, "").text : "");
    if (timed) put_step(file, drawing, index);
    if (verified) put_error(file, drawing, place->error);
    fputc('\n', file);
  }
  fputs("</table>\n", file);
}

void report_graph(Report *report, const char *title, GraphFacts facts) {
  const size_t count = (size_t)facts.summary->node_count;
  if (count == 0) return;
  Drawing drawing = {facts, facts.summary->nodes, allocate(count, sizeof(Place)), allocate(count, sizeof(int32_t))};
  attach_measurements(&drawing);
  assign_lanes(&drawing);
  FILE *file = report->document.file;
  fputs("<details open><summary>", file);
  put_html(file, title);
  fputs("</summary>\n<div class=graph>", file);
  draw_lanes(file, &drawing);
  put_rows(file, &drawing);
  fputs("</div></details>\n", file);
  free(drawing.places);
  free(drawing.order);
}
