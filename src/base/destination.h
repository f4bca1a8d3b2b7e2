// The one rule for which files Kiln may replace. Messages give the cause, and the caller adds the path.
#ifndef KILN_BASE_DESTINATION_H
#define KILN_BASE_DESTINATION_H

#include <kiln/unstable/files.h>

#include "base/sources.h"

// A GraphDef has no field for its maker, so Kiln ends one with `debug_info { files: "Kiln" }`, which changes nothing.
#define GRAPHDEF_MARK "\x2a\x06\x0a\x04Kiln"

// A file may give way to `product` when it is empty, of no known kind, or an earlier product of the same sort, and is
// none of the `sources`, which may be NULL.
kiln_status destination_check(const char *path, kiln_product product, const Sources *sources);

#endif
