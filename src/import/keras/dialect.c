// Tells which Keras saved a model, from its version or else from its layers.
#include "import/keras/dialect.h"

#include <stdlib.h>
#include <string.h>

enum { ASSUMED_MINOR = 15 };  // for JSON that has no version; it suits Keras 2 and 3 alike

// tf.keras added "-tf" to its version until it became the only Keras, at 2.4.
Dialect dialect_of(const char *version, const char *backend) {
  Dialect dialect = {.standalone = true, .theano = backend && strcmp(backend, "theano") == 0};
  if (!version) return dialect;
  char *rest;
  dialect.major = (int)strtol(version, &rest, 10);
  if (*rest == '.') dialect.minor = (int)strtol(rest + 1, &rest, 10);
  if (*rest == '.') dialect.patch = (int)strtol(rest + 1, &rest, 10);
  dialect.standalone = !strstr(version, "-tf") && dialect.minor < 4;
  return dialect;
}

void dialect_note_layer(Dialect *dialect, const Json *entry) {
  const Json *config = json_get(entry, "config");
  if (json_has(json_get(json_get(config, "kernel_initializer"), "config"), "dtype")) dialect->tensorflow_1 = true;
  if (json_is(json_get(entry, "class_name"), "InputLayer") && !json_has(config, "ragged")) dialect->lacks_ragged = true;
  dialect->says_th |= json_is(json_get(config, "dim_ordering"), "th");
  dialect->says_tf |= json_is(json_get(config, "dim_ordering"), "tf");
  // Keras 3 and the first releases of Keras 1 write architectures with no version, and so does a .keras file.
  if (!dialect->major && (json_has(config, "batch_shape") || json_has(entry, "module")))
    *dialect = (Dialect){3, ASSUMED_MINOR, .guessed = true};
  if (!dialect->major && (json_has(config, "init") || json_has(config, "border_mode"))) dialect->major = 1;
  // Only tf.keras has the second option, and Keras 3 has not the first.
  dialect->says_batch_shape |= json_has(config, "batch_shape");
  if (json_has(config, "batch_input_shape") && !dialect->says_batch_shape &&
      (dialect->guessed || (!dialect->major && json_has(config, "ragged"))))
    *dialect = (Dialect){2, ASSUMED_MINOR, .guessed = true};
}

void dialect_settle(Dialect *dialect) {
  if (!dialect->major) dialect->major = 2;
  if (dialect->major != 2) dialect->standalone = dialect->major == 1;
}

void dialect_note_weights(Dialect *dialect, const char *version) {
  const Dialect saver = dialect_of(version, NULL);
  if (!dialect->guessed || dialect->major != 3 || saver.major != 3) return;
  dialect->minor = saver.minor;
  dialect->patch = saver.patch;
  dialect->guessed = false;
}
