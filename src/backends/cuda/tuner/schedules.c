// Chooses between running a variant's kernels in order and running its branches side by side, and how early they start.
//
// Branches fill a GPU that one small kernel cannot, but each fork and join costs time, so only a trial can tell. An
// untuned variant runs in order. These trials time the whole network, since they decide how its kernels overlap.
#include <string.h>

#include "backends/cuda/compile/launches.h"
#include "backends/cuda/compile/tactics/tactic.h"
#include "backends/cuda/kernels/embedded.h"
#include "backends/cuda/runtime/bind.h"
#include "backends/cuda/tuner/tuner.h"
#include "base/callbacks.h"
#include "base/numbers.h"

enum { MOST_ADJUSTED = 512 };

typedef enum Start { START_BY_PERIOD, START_EARLY, START_LATE } Start;

// How one launch departs from the rule for all.
typedef struct Adjustment {
  uint8_t start;      // a Start
  uint8_t occupancy;  // the most blocks on one multiprocessor, or 0 for as many as fit
} Adjustment;

// The cache stores these as they are.
typedef struct ScheduleChoice {
  uint32_t offer, late_period;
  Adjustment adjustments[MOST_ADJUSTED];
  uint64_t nanoseconds;
} ScheduleChoice;

typedef struct ScheduleTuner {
  const DeviceTuner *tuner;
  const Graph *graph;
  const Executable *executable;
  CudaProgram *program;  // with all the offers; it is loaded when the cache first lacks a choice
} ScheduleTuner;

static uint64_t offers_key(const Executable *executable, const Variant *offers, int32_t count) {
  const uint64_t context[] = {target_kind(&executable->target), embedded_backend_hash};
  uint64_t key = hash_bytes(&offers->typical, sizeof offers->typical, hash_bytes(context, sizeof context, 0));
  for (const Variant *offer = offers; offer < offers + count; offer++) {
    for (const Launch *launch = offer->launches; launch < offer->launches + offer->launch_count; launch++) {
      const uint64_t traits[] = {executable->modules[launch->module].key, (uint64_t)launch->blocks, offer->in_order};
      key = hash_bytes(traits, sizeof traits, key);
    }
  }
  return key;
}

static kiln_status load_offers(ScheduleTuner *own) {
  Writer bytes = {0};
  (void)executable_write(own->executable, &bytes);  // the reader reports a writer that failed
  TRY(cuda_program_read(own->graph, &bytes, &own->program));
  return cuda_program_load(own->program, own->tuner->device->index, NULL, own->tuner->callbacks);
}

static kiln_status time_launches(const CudaProgram *program, const Variant *variant, uint64_t *nanoseconds) {
  const double trial_seconds = 1.5e-3;
  Regions regions = {0};
  CudaGraph *graph = NULL;
  double seconds = 0;
  kiln_status status = regions_reserve(program, variant->bytes, &regions);
  if (status == KILN_OK) status = bind_variant(&(BindRequest){program, variant, &regions}, (Mirror){0}, &graph);
  if (status == KILN_OK) status = cuda_graph_best_time(graph, trial_seconds, &seconds);
  cuda_graph_free(graph);
  regions_free(&regions);
  *nanoseconds = (uint64_t)(seconds * 1e9);
  return status;
}

static kiln_status time_variant(const CudaProgram *program, const Variant *variant, uint64_t *nanoseconds) {
  if (!variant_is_dynamic(variant)) return time_launches(program, variant, nanoseconds);
  CudaProgram *bound;
  TRY(cuda_program_bind_variants(program, &variant->typical, NULL, &variant, 1, &bound));
  const kiln_status status = time_launches(bound, bound->executable.variants, nanoseconds);
  cuda_program_release(&bound->base);
  return status;
}

static void apply_choice(const Executable *executable, const ScheduleChoice *choice, Variant *variant) {
  stagger_launches(variant, (int32_t)choice->late_period);
  for (int32_t i = 0; i < variant->launch_count && i < MOST_ADJUSTED; i++) {
    const Adjustment adjustment = choice->adjustments[i];
    Launch *launch = &variant->launches[i];
    // One block more would not fit, with the bytes that the driver reserves for each.
    const int32_t padded = executable->target.multiprocessor_shared_bytes / (adjustment.occupancy + 1);
    if (adjustment.start != START_BY_PERIOD) launch->early = adjustment.start == START_EARLY;
    launch->shared_bytes =
        (int32_t)max64(executable->modules[launch->module].shared_bytes, adjustment.occupancy ? padded : 0);
  }
}

// A launch alone, or with the later launches of its kernel.
typedef struct LaunchSet {
  int32_t first;
  bool with_repeats;
} LaunchSet;

static kiln_status try_adjustment(const ScheduleTuner *own, Variant *variant, LaunchSet set, Adjustment adjustment,
                                  ScheduleChoice *best) {
  const uint64_t noise_divisor = 400;
  ScheduleChoice trial = *best;
  for (int32_t i = set.first; i < (set.with_repeats ? variant->launch_count : set.first + 1); i++)
    if (variant->launches[i].module == variant->launches[set.first].module) trial.adjustments[i] = adjustment;
  apply_choice(own->executable, &trial, variant);
  TRY(time_variant(own->program, variant, &trial.nanoseconds));
  if (trial.nanoseconds + trial.nanoseconds / noise_divisor >= best->nanoseconds) return KILN_OK;
  report(own->tuner->callbacks, KILN_LOG_DEBUG, "schedule for batch %d, launch %d, early %d, occupancy %d: %.2f us",
         variant->batch, set.first, variant->launches[set.first].early, adjustment.occupancy,
         (double)trial.nanoseconds / 1e3);
  *best = trial;
  return KILN_OK;
}

// Blocks that start early go wherever there is room, so a small grid may crowd onto the few multiprocessors that its
// predecessor leaves idle. Asking for more shared memory than a block needs spreads them out.
static kiln_status adjust_set(const ScheduleTuner *own, Variant *variant, LaunchSet set, ScheduleChoice *best) {
  const int32_t highest_occupancy = 3;
  const Target *target = &own->executable->target;
  const Launch *launch = &variant->launches[set.first];
  const Adjustment *current = &best->adjustments[set.first];
  const int32_t even = (int32_t)divide_up(launch->blocks, target->multiprocessors);
  const int32_t usual =
      resident_blocks(target, launch->threads, 1, own->executable->modules[launch->module].shared_bytes);
  for (int32_t occupancy = even; occupancy <= highest_occupancy && occupancy <= even + 1 && occupancy < usual;
       occupancy++)
    TRY(try_adjustment(own, variant, set, (Adjustment){current->start, (uint8_t)occupancy}, best));
  apply_choice(own->executable, best, variant);
  const Start other = launch->early ? START_LATE : START_EARLY;
  TRY(try_adjustment(own, variant, set, (Adjustment){other, current->occupancy}, best));
  // The period may give the repeats either start.
  if (!set.with_repeats || current->start != START_BY_PERIOD) return KILN_OK;
  return try_adjustment(own, variant, set,
                        (Adjustment){other == START_LATE ? START_EARLY : START_LATE, current->occupancy}, best);
}

static int32_t count_launches(const Variant *variant, int32_t end, int32_t module) {
  int32_t count = 0;
  for (int32_t i = 0; i < end; i++) count += variant->launches[i].module == module;
  return count;
}

// In a network of short kernels, how each one starts is a good part of its time. A gain must stand out from the noise
// of the whole network's time, so a kernel's repeats are tried together, and one by one only in a short network.
static kiln_status adjust_launches(const ScheduleTuner *own, Variant *variant, ScheduleChoice *best) {
  const uint64_t longest_nanoseconds = 1000000, short_nanoseconds = 200000;
  // What suits one grid would cap the occupancy of a dynamic variant's larger ones.
  if (variant_is_dynamic(variant) || variant->launch_count > MOST_ADJUSTED || best->nanoseconds > longest_nanoseconds)
    return KILN_OK;
  for (int32_t i = 0; i < variant->launch_count; i++) {
    const int32_t module = variant->launches[i].module;
    if (!count_launches(variant, i, module) && count_launches(variant, variant->launch_count, module) > 1)
      TRY(adjust_set(own, variant, (LaunchSet){i, true}, best));
  }
  for (int32_t i = 0; i < variant->launch_count; i++)
    if (best->nanoseconds <= short_nanoseconds ||
        count_launches(variant, variant->launch_count, variant->launches[i].module) == 1)
      TRY(adjust_set(own, variant, (LaunchSet){i, false}, best));
  return KILN_OK;
}

static kiln_status measure(ScheduleTuner *own, int32_t first, int32_t count, ScheduleChoice *best) {
  static const uint32_t periods[] = {1, 2, 3, 0};
  if (!own->program) TRY(load_offers(own));
  const size_t period_count = own->executable->target.dependent_launch ? COUNT_OF(periods) : 1;
  *best = (ScheduleChoice){.nanoseconds = UINT64_MAX};
  for (uint32_t offer = 0; offer < (uint32_t)count; offer++) {
    Variant *variant = &own->program->executable.variants[first + (int32_t)offer];
    for (size_t i = 0; i < period_count; i++) {
      ScheduleChoice trial = {offer, periods[i]};
      apply_choice(own->executable, &trial, variant);
      TRY(time_variant(own->program, variant, &trial.nanoseconds));
      // A branching graph takes the host longer to launch, which back-to-back timing hides, so it must win clearly.
      const uint64_t margin = offer > best->offer ? trial.nanoseconds / 50 : 0;
      if (trial.nanoseconds + margin < best->nanoseconds) *best = trial;
      report(own->tuner->callbacks, KILN_LOG_DEBUG, "schedule for batch %d, branching %d, period %u: %.2f us",
             variant->batch, !variant->in_order, periods[i], (double)trial.nanoseconds / 1e3);
    }
  }
  if (period_count == 1) return KILN_OK;
  return adjust_launches(own, &own->program->executable.variants[first + (int32_t)best->offer], best);
}

static kiln_status choose(ScheduleTuner *own, int32_t first, int32_t count, Variant *chosen) {
  const Variant *offers = own->executable->variants + first;
  const uint64_t key = offers_key(own->executable, offers, count);
  Store *store = own->tuner->compiler->store;
  ScheduleChoice choice = {.offer = UINT32_MAX};
  Span value;
  if (store_find(store, key, &value) && value.size == sizeof choice) memcpy(&choice, value.data, sizeof choice);
  if (choice.offer >= (uint32_t)count) {
    TRY(measure(own, first, count, &choice));
    TRY(store_put(store, key, (Span){(const uint8_t *)&choice, sizeof choice}));
  }
  *chosen = offers[choice.offer];
  chosen->seconds = (double)choice.nanoseconds * 1e-9;
  apply_choice(own->executable, &choice, chosen);
  return KILN_OK;
}

static bool are_alternatives(const Variant *a, const Variant *b) {
  return a->batch == b->batch && !memcmp(&a->typical, &b->typical, sizeof a->typical);
}

kiln_status tune_schedules(const DeviceTuner *tuner, const Graph *graph, Executable *executable) {
  const Variant *offers = executable->variants;
  Variant *chosen = ARENA_NEW(&executable->arena, Variant, executable->variant_count);
  if (!chosen) return error_status();
  ScheduleTuner own = {tuner, graph, executable};
  kiln_status status = KILN_OK;
  int32_t count = 0;
  for (int32_t first = 0, end = 0; first < executable->variant_count && status == KILN_OK; first = end) {
    while (end < executable->variant_count && are_alternatives(&offers[end], &offers[first])) end++;
    if (choose(&own, first, end - first, &chosen[count++]) != KILN_OK)
      status = error_context("batch %d", offers[first].batch);
  }
  if (own.program) cuda_program_release(&own.program->base);
  executable->variants = chosen;
  executable->variant_count = count;
  return status;
}
