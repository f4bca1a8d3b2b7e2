// Prints, as JSON, what the process holds before and after many runs, and many opens: repeats PLAN RUNS OPENS.
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "endurance/exercise.h"

static long count_entries(const char *path) {
  DIR *folder = opendir(path);
  if (!folder) abort();
  long count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

// The number on the line that starts with `key`; with no key, the number of lines.
static long read_figure(const char *path, const char *key) {
  FILE *file = fopen(path, "r");
  if (!file) abort();
  long figure = 0;
  for (char line[8192]; fgets(line, sizeof line, file);) {
    if (!key) figure++;
    if (key && strncmp(line, key, strlen(key)) == 0) figure = strtol(line + strlen(key), NULL, 10);
  }
  fclose(file);
  return figure;
}

static long heap_bytes(void) {
#if __GLIBC_PREREQ(2, 33)
  const struct mallinfo2 heap = mallinfo2();
#else
  const struct mallinfo heap = mallinfo();
#endif
  return (long)heap.uordblks + (long)heap.hblkhd;
}

static void print_holdings(void) {
  printf("{\"descriptors\": %ld, \"threads\": %ld, \"mappings\": %ld, ", count_entries("/proc/self/fd"),
         read_figure("/proc/self/status", "Threads:"), read_figure("/proc/self/maps", NULL));
  printf("\"heap\": %ld, \"resident\": %ld}\n", heap_bytes(), read_figure("/proc/self/status", "RssAnon:") * 1024);
}

static Exercise open_plan(const char *path) {
  kiln_engine *engine;
  require(kiln_engine_open(path, &(kiln_open_options){sizeof(kiln_open_options), "cpu", 2}, &engine));
  const Exercise exercise = exercise_open(engine, 1, 0);
  kiln_engine_close(engine);  // its context keeps it
  return exercise;
}

static void open_many_times(const char *path, long count) {
  for (long i = 0; i < count; i++) {
    Exercise exercise = open_plan(path);
    exercise_run(&exercise);
    exercise_close(&exercise);
    kiln_engine *engine;
    if (kiln_engine_open("/proc/self/exe", NULL, &engine) != KILN_ERROR_FORMAT) abort();
  }
}

int main(int count, char **words) {
  enum { WARMING_OPENS = 20 };
  if (count != 4) {
    fprintf(stderr, "usage: repeats PLAN RUNS OPENS\n");
    return 2;
  }
  open_many_times(words[1], WARMING_OPENS);
  print_holdings();
  open_many_times(words[1], strtol(words[3], NULL, 10));
  print_holdings();

  Exercise exercise = open_plan(words[1]);
  const uint64_t want = exercise_run(&exercise);
  print_holdings();
  for (const long runs = strtol(words[2], NULL, 10); exercise.runs < runs;)
    if (exercise_run(&exercise) != want) abort();
  print_holdings();
  exercise_close(&exercise);
  return 0;
}
