// YAML as PyYAML writes it, read by libyaml into the values of formats/json.h. Tags never construct anything.
#ifndef KILN_FORMATS_YAML_DOCUMENT_H
#define KILN_FORMATS_YAML_DOCUMENT_H

#include "formats/json.h"

// Reads the first document. Release it with json_free.
kiln_status yaml_to_json(Span text, Json **root);

#endif
