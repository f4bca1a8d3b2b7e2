// Runs on image files, in constant memory. Workers decode batches of files, run them, and report them in order.
//
// With many images, the batches share several single-threaded contexts, which beats sharing one run among
// threads. On the CPU there is one for each worker. On a GPU a few are enough to keep the link and the kernels busy.
#include <kiln/unstable/frames.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "output/text.h"
#include "run/batch.h"
#include "run/picture_files.h"
#include "run/run.h"
#include "run/stages.h"

enum { MOST_WORKERS = 64, IMAGES_FOR_OWN_CONTEXT = 4, LEAST_BATCH = 8, WIDEST_NAME_COLUMN = 60 };
enum { WORKERS_PER_GPU_CONTEXT = 5, LEAST_GPU_BATCH = 32, GPU_BATCH_BYTES = 32 << 20 };
enum { BATCH_BYTES = 2 << 20 };  // a batch is not raised to LEAST_BATCH beyond what stays in the cache

typedef struct Slot {
  Batch batch;
  kiln_buffer *outputs;  // they lie in the context that ran it
  kiln_status status;
  char *message;  // of a failure, which another thread may report
} Slot;

typedef struct Job {
  Run *run;
  kiln_image_list files;
  size_t worker_count, batch;
  Slot *slots;
  kiln_context *contexts[MOST_WORKERS];  // the first is the run's
  bool on_gpu;
  bool own_sizes;           // each picture runs alone, at its own size
  size_t skipped, misfits;  // files that could not be read, and pictures of a size that the network cannot take
} Job;

static size_t end_of_batch(const Job *job, size_t batch) {
  return (batch + 1) * job->batch < job->files.count ? (batch + 1) * job->batch : job->files.count;
}

// The others go on without one that there is no memory for.
static bool add_context(void *user, size_t context) {
  Job *job = user;
  return kiln_context_create(job->run->engine, &job->contexts[context]) == KILN_OK;
}

static void decode(void *user, size_t slot, size_t batch) {
  const Job *job = user;
  const size_t first = batch * job->batch;
  batch_decode(&job->slots[slot].batch, job->files.paths + first, end_of_batch(job, batch) - first);
}

static void infer(void *user, size_t index, size_t context) {
  const Job *job = user;
  Slot *slot = &job->slots[index];
  const int32_t count = job->run->results.output_count;
  memset(slot->outputs, 0, (size_t)count * sizeof(kiln_buffer));
  slot->status = batch_run(&slot->batch, job->contexts[context], slot->outputs, count);
  free(slot->message);
  slot->message = slot->status == KILN_OK ? NULL : format_text("%s: %s", slot->batch.paths[0], kiln_error_message());
}

static bool report(void *user, size_t index, size_t number) {
  Job *job = user;
  const Slot *slot = &job->slots[index];
  const Batch *batch = &slot->batch;
  for (size_t i = 0; i < batch->problems.count; i++, job->skipped++) console_error("%s", batch->problems.items[i]);
  const bool is_misfit = slot->status == KILN_ERROR_SHAPE && job->own_sizes;
  job->misfits += is_misfit;
  if (slot->message)
    console_error("%s", slot->message);
  else if (batch->count &&
           results_add(&job->run->results, slot->outputs, batch->count, (Origins){batch->paths}) != EXIT_OK)
    return false;
  console_progress("images", (int64_t)end_of_batch(job, number), (int64_t)job->files.count);
  return !slot->message || is_misfit;
}

static Exit choose_batch(Job *job, const kiln_preprocessor *preprocessor) {
  const kiln_tensor_info *input = kiln_engine_input(job->run->engine, 0);
  const kiln_buffer one = kiln_preprocessor_input(preprocessor, 1);
  job->batch = input->shape.dims[0] == KILN_FREE ? 1 : (size_t)(input->shape.dims[0] / one.shape.dims[0]);
  job->own_sizes = engine_has_free_sizes(job->run->engine) && job->batch == 1;
  if (!input->batched || job->own_sizes) return EXIT_OK;
  const size_t share = (job->files.count + job->worker_count - 1) / job->worker_count;
  while (job->batch < (job->on_gpu ? LEAST_GPU_BATCH : LEAST_BATCH) && job->batch * IMAGES_FOR_OWN_CONTEXT < share &&
         2 * job->batch * one.bytes <= (job->on_gpu ? GPU_BATCH_BYTES : BATCH_BYTES))
    job->batch *= 2;
  if (job->files.count == 1) return EXIT_OK;
  int32_t tuned[MOST_BATCHES + 1];
  TRY(engine_batches(job->run->engine, tuned));
  // A GPU is not what takes the time here, so half a batch does as well, with half the decoded pictures in memory.
  for (const int32_t *size = tuned; *size; size++)
    if ((size_t)*size > job->batch * (job->on_gpu ? 2 : 1) && (size_t)*size <= job->files.count)
      job->batch = (size_t)*size;
  return EXIT_OK;
}

static Exit prepare_slot(Job *job, Slot *slot) {
  const Run *run = job->run;
  kiln_preprocessor *preprocessor;
  if (kiln_preprocessor_create(run->engine, &preprocessor) != KILN_OK) return run_failure(run->arguments->model);
  const Exit status = job->batch ? EXIT_OK : choose_batch(job, preprocessor);
  batch_open(&slot->batch, preprocessor, job->batch, job->on_gpu);
  slot->outputs = allocate((size_t)run->results.output_count, sizeof(kiln_buffer));
  return status;
}

// The spare slots let workers go on decoding while a slow batch keeps the later ones from being reported.
static Exit run_workers(Job *job, size_t contexts) {
  const size_t slots = job->worker_count + job->worker_count / 2;
  job->slots = allocate(slots, sizeof(Slot));
  Exit status = EXIT_OK;
  for (size_t i = 0; i < slots && status == EXIT_OK; i++) status = prepare_slot(job, &job->slots[i]);
  if (status == EXIT_OK)
    status = stages_run(&(Stages){job, (job->files.count + job->batch - 1) / job->batch, slots, job->worker_count,
                                  contexts, add_context, decode, infer, report});
  for (Slot *slot = job->slots; slot < job->slots + slots; slot++) {
    batch_close(&slot->batch);
    free(slot->outputs);
    free(slot->message);
  }
  free(job->slots);
  for (size_t i = 1; i < contexts; i++) kiln_context_close(job->contexts[i]);
  return status;
}

static size_t count_workers(const Job *job) {
  const int32_t threads = job->run->settings.options.threads;
  size_t count = (size_t)(threads ? threads : kiln_default_threads());
  if (count > job->files.count) count = job->files.count;
  return count < MOST_WORKERS ? count : MOST_WORKERS;
}

// A lone image gives its size to a model that leaves that free. Several leave it free, and each runs at its own.
static Exit offer_size(Run *run, const char *path) {
  kiln_frame image;
  TRY(check(kiln_image_read(path, &image)));
  run_offer_frame(run, &image);
  kiln_image_free(&image);
  return EXIT_OK;
}

// Recurrent state needs the images one after another, in one context.
static size_t count_contexts(const Job *job) {
  const kiln_engine *engine = job->run->engine;
  if (kiln_engine_is_stateful(engine) || (job->on_gpu && engine_has_free_sizes(engine))) return 1;
  return job->on_gpu ? 1 + job->worker_count / WORKERS_PER_GPU_CONTEXT : job->worker_count;
}

// A batch of decoded pictures is freed all at once. If that memory went back to the system, the next batch would spend
// a tenth of its time on page faults.
static void keep_freed_memory(void) {
#ifdef M_TRIM_THRESHOLD
  enum { KEPT_BYTES = 64 << 20, LARGEST_KEPT_BLOCK = 16 << 20 };
  mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
  mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK);
#endif
}

static Exit run_job(Job *job, const Words *paths, const char *input) {
  Run *run = job->run;
  for (size_t i = 0; i < paths->count; i++)
    TRY(picture_sources_add(&job->files, paths->items[i], run->results.pictures.folder));
  // Reading a lone file first also reports one that is no image, before anything is said of preprocessing.
  if (job->files.count == 1 && !(kiln_is_plan(run->arguments->model) && kiln_is_image_file(job->files.paths[0])))
    TRY(offer_size(run, job->files.paths[0]));
  for (size_t i = 0; i < job->files.count; i++) {
    const size_t width = plain_width(job->files.paths[i]);
    if (width > run->results.printer.origin_width && width <= WIDEST_NAME_COLUMN)
      run->results.printer.origin_width = width;
  }
  job->worker_count = count_workers(job);
  const bool many = job->worker_count > 1 && job->files.count >= IMAGES_FOR_OWN_CONTEXT * job->worker_count;
  if (many) run->settings.options.threads = 1;
  TRY(run_start(run, (int64_t)job->files.count));
  const kiln_tensor_info *first = kiln_engine_input(run->engine, 0);
  if (input && first && !input_names_match(input, first->name))
    return failure("%s: there is no input %s; %s takes %s", paths->items[0], input, run->arguments->model, first->name);
  job->contexts[0] = run->context;
  job->on_gpu = strncmp(kiln_engine_device(run->engine), "cuda", 4) == 0;
  if (job->on_gpu) keep_freed_memory();
  TRY(run_workers(job, many ? count_contexts(job) : 1));
  run->incomplete = job->skipped || job->misfits;
  if (job->misfits)
    console_error(
        "%zu of %zu images have a size that the network cannot take, and have no results; build with --fit "
        "pad:MULTIPLE to pad them, or with --shape to resize them",
        job->misfits, job->files.count);
  if (job->skipped && job->files.count > 1)
    console_error("%zu of %zu images could not be read, and have no results", job->skipped, job->files.count);
  return EXIT_OK;
}

Exit run_images(Run *run, const Words *paths, const char *input) {
  Job job = {run};
  const Exit status = run_job(&job, paths, input);
  kiln_image_list_free(&job.files);
  return console_interrupted() ? EXIT_FAILED : status;
}
