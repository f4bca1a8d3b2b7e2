// Buffer assignment: from what each step touches, the lifetime of every buffer and then its offset in one block.
#ifndef KILN_LOWER_BUFFERS_H
#define KILN_LOWER_BUFFERS_H

#include "lower/aliases.h"

// One tensor that a step reads or writes, or memory that is the step's own while it runs.
typedef struct BufferUse {
  int32_t step;      // steps run in the order of their numbers; the uses may be listed in any order
  const Node *node;  // NULL for scratch memory
  bool writes;
  // For a write, perhaps a tensor of the same shape of which the step reads each element before it writes that element.
  // The step then works in place if nothing else needs that tensor.
  const Node *overwrites;
  bool resumes;  // for scratch memory: it is that of the use of scratch memory that was listed last, as that left it
  size_t scratch_bytes;
  size_t offset;  // the answer: the first element's place in the block, in bytes
} BufferUse;
typedef LIST(BufferUse) BufferUses;

typedef struct BufferPolicy {
  size_t alignment;
  int32_t linger;             // a buffer is kept for so many steps after its last use
  size_t guard_bytes;         // for tests: unless 0, no two buffers share memory, and so many unused bytes follow each
  const double *size_values;  // at which free sizes are measured; NULL if there are none
} BufferPolicy;

// Sets each use's offset, and the size of the block. A buffer that no use names gets no memory, so a backend that keeps
// its ports elsewhere leaves them out. One that keeps them here writes inputs at step 0 and reads outputs after all.
kiln_status buffers_assign(const Aliases *aliases, const BufferPolicy *policy, BufferUses *uses, size_t *bytes);

#endif
