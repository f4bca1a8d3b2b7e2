// kiln build: a model in, a plan out.
#include <sys/stat.h>

#include "commands.h"
#include "model.h"
#include "output/text.h"

Exit command_build(const Arguments *arguments) {
  const char *path = text_of(arguments, FLAG_OUTPUT);
  if (!path) return misuse("name the plan to write: kiln build %s -o model.plan", arguments->model);
  Settings settings;
  settings_from_flags(arguments, &settings);
  kiln_engine *engine;
  TRY(check(kiln_build(arguments->model, &settings.options, &engine)));
  const Exit status = check(kiln_engine_save(engine, path));
  struct stat plan;
  if (status == EXIT_OK && stat(path, &plan) == 0)
    console_log(KILN_LOG_NOTICE, "wrote %s: %s for %s, %s", path, precision_name(kiln_engine_precision(engine)),
                kiln_engine_device(engine), amount_as_text((double)plan.st_size, "B").text);
  kiln_engine_close(engine);
  return status;
}
