// Changes a Keras architecture in a way that leaves it JSON.
#ifndef KILN_TESTS_FUZZ_SUPPORT_ARCHITECTURE_MUTATION_H
#define KILN_TESTS_FUZZ_SUPPORT_ARCHITECTURE_MUTATION_H

#include "base/random.h"
#include "formats/json.h"

void mutate_architecture(Json *root, Random *random);

#endif
