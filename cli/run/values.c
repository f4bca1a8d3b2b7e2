// Each thread fills a buffer with the text of one block, and writes it when the blocks before it have been written.
#include "run/values.h"

#include <kiln/unstable/frames.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "output/digits.h"

enum { BLOCK_BYTES = 1 << 20, BLOCKS_PER_THREAD = 4, MOST_THREADS = 8 };

typedef struct Listing {
  const View *view;
  char *(*write_block)(const struct Listing *listing, int64_t first, int64_t end, char *text);
  size_t most_bytes;  // for a value and all that goes with it
  const char *prefix;
  const Words *labels;

  int64_t block;  // values
  _Atomic int64_t next;
  pthread_mutex_t lock;
  pthread_cond_t turn_passed;
  int64_t turn;
} Listing;

// ---- JSON

static char *write_json_value(const View *view, int64_t index, char *text) {
  if (view->type == KILN_FLOAT32 && fabsf(((const float *)view->data)[index]) < 1e9f)
    return write_float(text, ((const float *)view->data)[index]);
  const double value = view_element(view, index);
  if (!isfinite(value)) return stpcpy(text, "null");
  // A float that large is whole, and JSON has all its digits, as json_number does.
  if (view->type == KILN_FLOAT32 && fabs(value) < 1e15) return text + snprintf(text, DIGITS_ROOM, "%.0f", value);
  return view_write_element(view, index, text);
}

// One bracket for each axis along which a new array starts, or one has ended, at that index.
static char *write_brackets(const View *view, int64_t index, char bracket, char *text) {
  for (int axis = view->shape.rank - 1; axis >= 0 && index % view->shape.dims[axis] == 0; axis--) {
    *text++ = bracket;
    index /= view->shape.dims[axis];
  }
  return text;
}

static char *write_json_block(const Listing *listing, int64_t first, int64_t end, char *text) {
  const View *view = listing->view;
  const int64_t row = view->shape.dims[view->shape.rank - 1];
  for (int64_t i = first, column = first % row; i < end; i++) {
    if (i) text = mempcpy(text, ", ", 2);
    if (column == 0) text = write_brackets(view, i, '[', text);
    text = write_json_value(view, i, text);
    if (++column < row) continue;
    text = write_brackets(view, i + 1, ']', text);
    column = 0;
  }
  return text;
}

// ---- CSV

static char *write_csv_block(const Listing *listing, int64_t first, int64_t end, char *text) {
  const size_t prefix_bytes = strlen(listing->prefix), label_count = listing->labels->count;
  for (int64_t i = first; i < end; i++) {
    text = write_unsigned(mempcpy(text, listing->prefix, prefix_bytes), (uint64_t)i);
    *text++ = ',';
    if (label_count) text = stpcpy(text, listing->labels->items[(size_t)i % label_count]);
    *text++ = ',';
    text = view_write_element(listing->view, i, text);
    *text++ = '\n';
  }
  return text;
}

// ---- Blocks

static void print_blocks(void *user, int32_t thread) {
  (void)thread;
  Listing *listing = user;
  const int64_t count = listing->view->count;
  char *text = reallocate(NULL, (size_t)listing->block, listing->most_bytes);
  for (int64_t first; (first = atomic_fetch_add(&listing->next, listing->block)) < count;) {
    const int64_t end = count - first < listing->block ? count : first + listing->block;
    const size_t bytes = (size_t)(listing->write_block(listing, first, end, text) - text);
    pthread_mutex_lock(&listing->lock);
    while (listing->turn != first) pthread_cond_wait(&listing->turn_passed, &listing->lock);
    fwrite(text, 1, bytes, stdout);
    listing->turn = end;
    pthread_cond_broadcast(&listing->turn_passed);
    pthread_mutex_unlock(&listing->lock);
  }
  free(text);
}

static void print_listing(Listing *listing, int32_t threads) {
  const int64_t count = listing->view->count, block = (int64_t)(BLOCK_BYTES / listing->most_bytes) + 1;
  if (!count) return;
  listing->block = block < count ? block : count;
  listing->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  listing->turn_passed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  int64_t wanted = count / block / BLOCKS_PER_THREAD;
  if (wanted > threads) wanted = threads;
  if (wanted > MOST_THREADS) wanted = MOST_THREADS;
  if (wanted < 2 || kiln_run_on_threads((int32_t)wanted, print_blocks, listing) != KILN_OK) print_blocks(listing, 0);
}

void print_json_values(const View *view, int32_t threads) {
  print_listing(&(Listing){view, write_json_block, DIGITS_ROOM + 2 + 2 * KILN_MAX_RANK}, threads);
}

void print_csv_values(const View *view, const char *prefix, const Words *labels, int32_t threads) {
  size_t longest = 0;
  for (size_t i = 0; i < labels->count; i++)
    if (strlen(labels->items[i]) > longest) longest = strlen(labels->items[i]);
  print_listing(&(Listing){view, write_csv_block, strlen(prefix) + longest + 2 * (size_t)DIGITS_ROOM, prefix, labels},
                threads);
}
