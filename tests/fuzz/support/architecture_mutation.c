// Gives a layer another class or another option, or replaces, copies or removes any value.
#include "fuzz/support/architecture_mutation.h"

#include <json.h>
#include <stdlib.h>

#include "fuzz/support/mutation.h"
#include "import/keras/layer.h"

// A member of an object, or an item of an array.
typedef struct Place {
  Json *owner, *value;
  const char *key;
  size_t index;
} Place;

// One of the places that were seen, each as likely as any other.
typedef struct Draw {
  Random *random;
  bool only_layers;
  size_t seen;
  Place place;
} Draw;

static void draw_within(Draw *draw, Json *owner);

static void consider(Draw *draw, Place place) {
  if ((!draw->only_layers || json_has(place.value, "class_name")) && !random_below(draw->random, ++draw->seen))
    draw->place = place;
  draw_within(draw, place.value);
}

static void draw_within(Draw *draw, Json *owner) {
  for (size_t i = 0; i < json_count(owner); i++) consider(draw, (Place){owner, (Json *)json_at(owner, i), NULL, i});
  for (JsonMember member = json_first(owner); member.key; member = json_next(member))
    consider(draw, (Place){owner, (Json *)member.value, member.key});
}

static Place any_place(Json *root, Random *random, bool only_layers) {
  Draw draw = {random, only_layers};
  draw_within(&draw, root);
  return draw.place;
}

static char *any_word(const char *words, Random *random) {
  const char *word = words + random_below(random, strlen(words) + 1);
  while (word > words && word[-1] != ' ') word--;
  return strndup(word, strcspn(word, " "));
}

static Json *odd_value(Random *random) {
  char *text = any_word(
      "0 0 0 1 1 1 2 2 2 3 3 4 5 9 -1 -1 -1 -2 -3 -9 0.5 1e300 NaN 65536 2147483647 -2147483647 4611686018427387904 "
      "null null true true true false [] [] [] {} [0] [1] [2] [-1] [0,0] [1,2] [2,2] [3,1] [-1,-1] [1,2,3] [null] "
      "[null,0] "
      "[null,3] [null,0,2] [null,3,2] [2,3,4] [null,4,4,2] [null,1,1,1,1,1,1,2] [[1,0],[0,9]] \"\" \"same\" \"causal\" "
      "\"full\" \"th\" \"channels_first\" \"bicubic\" \"area\" \"concat\" \"cos\" \"softmax\" \"glu\" \"sparsemax\" "
      "\"bool\" "
      "\"int32\" \"uint8\"",
      random);
  Json *value = json_tokener_parse(text);
  free(text);
  return value;
}

static const LayerKind *any_kind(Random *random) {
  size_t count = 0;
  while (keras_kind_at(count)) count++;
  return keras_kind_at(random_below(random, count));
}

static void change_class(Json *layer, Random *random) {
  char *name = any_word(any_kind(random)->classes, random);
  json_object_object_add(layer, "class_name", json_object_new_string(name));
  free(name);
  Json *config = (Json *)json_get(layer, "config");
  // The options of the old class would have the layer refused before it is built.
  for (JsonMember option = json_first(config); option.key; option = json_next(option))
    if (!words_contain("name trainable layer cell", option.key)) json_object_object_add(config, option.key, NULL);
}

static void set_option(Json *layer, Random *random) {
  Json *config = (Json *)json_get(layer, "config");
  const char *class_name = json_text(json_get(layer, "class_name"));
  const LayerKind *kind = class_name ? keras_find_kind(&(KerasLayer){.class_name = class_name}) : NULL;
  if (json_kind(config) != JSON_OBJECT) return;
  char *option = any_word(kind ? kind->options : "batch_shape batch_input_shape dtype axis", random);
  json_object_object_add(config, option, odd_value(random));
  free(option);
}

static void put(Place place, Json *value) {
  if (place.key) {
    json_object_object_add(place.owner, place.key, value);
  } else {
    json_object_array_put_idx(place.owner, place.index, value);
  }
}

void mutate_architecture(Json *root, Random *random) {
  enum { CLASS, OPTION, OPTION_TOO, ODD_VALUE, ODD_VALUE_TOO, COPY, WRAP, REPEAT, REMOVE, CHANGE_COUNT };
  const size_t change = random_below(random, CHANGE_COUNT);
  Place place = any_place(root, random, change <= OPTION_TOO || change == WRAP);
  if (!place.owner) return;
  switch (change) {
    case CLASS: change_class(place.value, random); break;
    case OPTION:
    case OPTION_TOO: set_option(place.value, random); break;
    case COPY: put(place, json_tokener_parse(json_describe(any_place(root, random, false).value))); break;
    case WRAP:
      place = (Place){(Json *)json_get(place.value, "config"), .key = random_below(random, 2) ? "layer" : "activation"};
      if (json_kind(place.owner) == JSON_OBJECT)
        put(place, json_tokener_parse(json_describe(any_place(root, random, true).value)));
      break;
    case REPEAT:
      if (!place.key) json_object_array_add(place.owner, json_object_get(place.value));
      break;
    case REMOVE:
      if (place.key) json_object_object_del(place.owner, place.key);
      if (!place.key) put(place, NULL);
      break;
    default: put(place, odd_value(random));
  }
}
