// Finds a row of the library by any of its names.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "import/python/library/library.h"

static const LibraryRow *const tables[] = {library_builtins, library_elementwise, library_activations, library_creation,
                                           library_movement, library_reductions,  library_products,    library_windows,
                                           library_images,   library_selection,   library_control_flow};

// Other names of modules. While no row has a name, its shortest prefix that is listed here is rewritten.
static const struct {
  const char *modules, *same_as;
} synonyms[] = {
    {"tensorflow ktf tf.compat.v1 tf.compat.v2 tf.math tf.linalg K.tf", "tf"},
    {"tf.python.ops.math_ops tf.python.ops.gen_math_ops tf.python.ops.array_ops tf.python.ops.gen_array_ops", "tf"},
    {"tf.python.ops.nn_ops tf.python.ops.gen_nn_ops tf.python.ops.nn_impl tf.python.ops.nn", "tf.nn"},
    {"tf.python.ops.image_ops_impl", "tf.image"},
    {"tf.keras tf.python.keras tf_keras keras.src", "keras"},
    {"keras.backend keras.legacy.backend K.tensorflow_backend K.theano_backend backend k KB kb", "K"},
    {"keras.ops ops.numpy ops.nn ops.math ops.core ops.linalg", "ops"},
    {"keras.activations activations.activations", "activations"},
    {"keras.layers", "layers"},
    {"keras.applications", "applications"},
    {"imagenet_utils", "applications.imagenet_utils"},
    {"numpy", "np"},
};

static kiln_status visit_word(LibraryVisitor *visitor, void *context, const LibraryRow *row, const char *word,
                              const char *end) {
  const char *open = memchr(word, '{', (size_t)(end - word)), *close = open ? strchr(open, '}') : end;
  const char *choice = open ? open + 1 : end, *tail = open ? close + 1 : end;
  do {
    const int length = open ? (int)strcspn(choice, ",}") : 0;
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s%.*s%.*s", (int)((open ? open : end) - word), word, length, choice,
             (int)(end - tail), tail);
    TRY(visitor(context, name, row));
    choice += length + 1;
  } while (choice < close);
  return KILN_OK;
}

kiln_status library_visit(LibraryVisitor *visitor, void *context) {
  for (size_t i = 0; i < COUNT_OF(tables); i++)
    for (const LibraryRow *row = tables[i]; row->names; row++)
      for (const char *word = row->names, *end; *word; word = *end ? end + 1 : end) {
        end = word + strcspn(word, " ");
        TRY(visit_word(visitor, context, row, word, end));
      }
  return KILN_OK;
}

// Every evaluation shares this hash table, which has a fixed size so that filling it cannot fail for want of memory.
typedef struct Slot {
  char name[56];
  const LibraryRow *row;
} Slot;
static Slot slots[4096];
static kiln_status indexed;

static Slot *slot_for(const char *name) {
  for (uint64_t i = hash_bytes(name, strlen(name), 0);; i++) {
    Slot *slot = &slots[i % COUNT_OF(slots)];
    if (!slot->row || strcmp(slot->name, name) == 0) return slot;
  }
}

static kiln_status index_name(void *count, const char *name, const LibraryRow *row) {
  Slot *slot = slot_for(name);
  if (slot->row || ++*(size_t *)count > COUNT_OF(slots) / 2 || strlen(name) >= sizeof slot->name)
    return fail(KILN_ERROR_INTERNAL, "the library has %s twice, or has no room for it", name);
  memcpy(slot->name, name, strlen(name));
  slot->row = row;
  return KILN_OK;
}

static void index_names(void) { indexed = library_visit(index_name, &(size_t){0}); }

static bool rewrite_module(char name[MAX_NAME_BYTES]) {
  for (char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
    char module[MAX_NAME_BYTES], rewritten[MAX_NAME_BYTES];
    snprintf(module, sizeof module, "%.*s", (int)(dot - name), name);
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
      if (py_word_position(synonyms[i].modules, ' ', module) < 0) continue;
      if (snprintf(rewritten, sizeof rewritten, "%s%s", synonyms[i].same_as, dot) >= MAX_NAME_BYTES) return false;
      memcpy(name, rewritten, MAX_NAME_BYTES);
      return true;
    }
  }
  return false;
}

kiln_status library_find(Python *python, const char *name, const LibraryRow **row) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, index_names);
  TRY(indexed);
  char spelling[MAX_NAME_BYTES];
  if (snprintf(spelling, sizeof spelling, "%s", name) >= MAX_NAME_BYTES)
    return fail(KILN_ERROR_UNSUPPORTED, "nothing is named %s...", spelling);
  while (!(*row = slot_for(spelling)->row) && rewrite_module(spelling)) TRY(py_spend(python, 8));
  return py_spend(python, *row ? 0 : 4 + (int64_t)strlen(spelling));  // for the search among the synonyms
}
