// Finds the lifetimes of buffers, merges those of steps that work in place, and hands them to the memory planner.
#include "lower/buffers.h"

#include "base/numbers.h"
#include "lower/memory_planner.h"

// What is known of a tensor that owns a buffer.
typedef struct Owner {
  int32_t last_step, last_reads;  // the last step that touches the buffer, and how often that step reads it
  struct Owner *donor;            // the one whose buffer it takes over, if any
  Lifetime *lifetime;
} Owner;

typedef struct Assignment {
  const Aliases *aliases;
  const BufferUses *uses;
  const double *size_values;
  Owner *owners;  // by node index
  Lifetime *lifetimes;
  size_t lifetime_count;
  Lifetime **lifetime_of;  // by use
  Lifetime *scratch;       // the latest
} Assignment;

static Owner *owner_of(const Assignment *assignment, const Node *node) {
  return &assignment->owners[aliases_placement(assignment->aliases, node).owner->index];
}

static void note_use(const Assignment *assignment, const BufferUse *use) {
  Owner *owner = owner_of(assignment, use->node);
  if (use->step > owner->last_step) *owner = (Owner){use->step};
  owner->last_reads += use->step == owner->last_step && !use->writes;
}

// The input must die in this step. A second read in the same step could come after the write, and so could a read of
// another tensor in its buffer. The two must also have each element at the same place.
static bool is_safe_in_place(const Assignment *assignment, const BufferUse *write) {
  const Aliases *aliases = assignment->aliases;
  const Node *input = write->overwrites, *output = write->node;
  const Placement placement = aliases_placement(aliases, output);
  const Owner *owner = owner_of(assignment, input);
  return owner->last_step == write->step && owner->last_reads == 1 && aliases_is_alone(aliases, input) &&
         placement.owner == output && placement.pitch == aliases_placement(aliases, input).pitch &&
         input->type == output->type && shape_equal(&input->shape, &output->shape);
}

// The first owner of the buffer. The links on the way are shortened, so that a long chain of steps stays cheap.
static Owner *first_owner(Owner *owner) {
  for (; owner->donor; owner = owner->donor)
    if (owner->donor->donor) owner->donor = owner->donor->donor;
  return owner;
}

static Lifetime *begin_lifetime(Assignment *assignment, size_t bytes, int32_t step) {
  Lifetime *lifetime = &assignment->lifetimes[assignment->lifetime_count++];
  *lifetime = (Lifetime){bytes, step, step};
  return lifetime;
}

static Lifetime *extend_lifetime(Assignment *assignment, const BufferUse *use) {
  if (!use->node) {
    if (!use->resumes) assignment->scratch = begin_lifetime(assignment, use->scratch_bytes, use->step);
    assignment->scratch->last_step = use->step;
    return assignment->scratch;
  }
  const Node *whole = aliases_placement(assignment->aliases, use->node).owner;
  Owner *owner = first_owner(owner_of(assignment, whole));
  if (!owner->lifetime) {
    const size_t bytes =
        placement_span_bytes(aliases_placement(assignment->aliases, whole), whole, assignment->size_values);
    owner->lifetime = begin_lifetime(assignment, bytes, use->step);
  }
  owner->lifetime->first_step = (int32_t)min64(owner->lifetime->first_step, use->step);
  owner->lifetime->last_step = (int32_t)max64(owner->lifetime->last_step, use->step);
  return owner->lifetime;
}

static void find_lifetimes(Assignment *assignment) {
  const BufferUse *uses = assignment->uses->items;
  const size_t count = assignment->uses->count;
  for (size_t i = 0; i < count; i++)
    if (uses[i].node) note_use(assignment, &uses[i]);
  for (size_t i = 0; i < count; i++)
    if (uses[i].overwrites && is_safe_in_place(assignment, &uses[i]))
      owner_of(assignment, uses[i].node)->donor = owner_of(assignment, uses[i].overwrites);
  for (size_t i = 0; i < count; i++) assignment->lifetime_of[i] = extend_lifetime(assignment, &uses[i]);
}

static kiln_status assign(Assignment *assignment, const BufferPolicy *policy, size_t *bytes) {
  find_lifetimes(assignment);
  for (size_t i = 0; i < assignment->lifetime_count; i++) {
    Lifetime *lifetime = &assignment->lifetimes[i];
    lifetime->last_step += policy->linger;
    lifetime->bytes += policy->size_values && !lifetime->bytes;  // at other sizes it needs a place of its own
    if (policy->guard_bytes) *lifetime = (Lifetime){lifetime->bytes + policy->guard_bytes};
  }
  TRY(plan_memory(assignment->lifetimes, assignment->lifetime_count, policy->alignment, bytes));
  for (size_t i = 0; i < assignment->uses->count; i++) {
    BufferUse *use = &assignment->uses->items[i];
    use->offset = assignment->lifetime_of[i]->offset;
    if (use->node)
      use->offset += placement_offset_bytes(aliases_placement(assignment->aliases, use->node), policy->size_values);
  }
  return KILN_OK;
}

kiln_status buffers_assign(const Aliases *aliases, const BufferPolicy *policy, BufferUses *uses, size_t *bytes) {
  Arena arena = {0};
  Assignment assignment = {aliases,
                           uses,
                           policy->size_values,
                           ARENA_NEW(&arena, Owner, aliases->uses->graph->nodes.count),
                           ARENA_NEW(&arena, Lifetime, uses->count),
                           .lifetime_of = ARENA_NEW(&arena, Lifetime *, uses->count)};
  const kiln_status status = assignment.owners && assignment.lifetimes && assignment.lifetime_of
                                 ? assign(&assignment, policy, bytes)
                                 : error_status();
  arena_free(&arena);
  return status;
}
