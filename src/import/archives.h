// Models as they are downloaded: an archive with one model inside, of any format.
#ifndef KILN_IMPORT_ARCHIVES_H
#define KILN_IMPORT_ARCHIVES_H

#include "import/importer.h"

// False for the archives that are a format of their own, as a .keras file is.
bool is_archive_of_files(const char *path);
// Unpacks the archive at the importer's path, has `import` read the model in it, and removes the files again.
kiln_status import_from_archive(Importer *importer, kiln_status (*import)(Importer *importer));

#endif
