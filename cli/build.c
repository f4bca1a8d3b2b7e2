// kiln build: a model in, a plan out.
#include <sys/stat.h>

#include "commands.h"
#include "model.h"
#include "output/text.h"

static Exit summarise(const kiln_engine *engine, const char *path) {
  kiln_summary *summary;
  TRY(check(kiln_inspect_engine(engine, &summary)));
  if (summary->preprocessing) console_log(KILN_LOG_NOTICE, "images: %s", summary->preprocessing);
  kiln_summary_free(summary);
  struct stat plan;
  if (stat(path, &plan) == 0)
    console_log(KILN_LOG_NOTICE, "wrote %s: %s for %s, %s", path, precision_name(kiln_engine_precision(engine)),
                kiln_engine_device(engine), amount_as_text((double)plan.st_size, "B").text);
  return EXIT_OK;
}

Exit command_build(const Arguments *arguments) {
  const char *path = text_of(arguments, FLAG_OUTPUT);
  if (!path) return misuse("name the plan to write: kiln build %s -o model.plan", arguments->model);
  Settings settings;
  settings_from_flags(arguments, &settings);
  kiln_engine *engine;
  TRY(check(kiln_build(arguments->model, &settings.options, &engine)));
  Exit status = check(kiln_engine_save(engine, path));
  if (status == EXIT_OK) status = summarise(engine, path);
  kiln_engine_close(engine);
  return status;
}
