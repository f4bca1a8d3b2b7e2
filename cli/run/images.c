// Runs on image files, in constant memory. Each worker decodes a batch of files, and reports it when its turn comes.
//
// With many images on the CPU, every worker also runs its batch on a single-threaded context of its own, which beats
// sharing one network among threads. Otherwise the workers use the one context, in their turn.
#include <kiln/unstable/frames.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "output/text.h"
#include "run/picture_files.h"
#include "run/run.h"

enum { MOST_WORKERS = 64, IMAGES_FOR_OWN_CONTEXT = 4, LEAST_BATCH = 8, WIDEST_NAME_COLUMN = 60 };
enum { BATCH_BYTES = 2 << 20 };  // a batch is not raised to LEAST_BATCH beyond what stays in the cache

typedef struct Job {
  Run *run;
  kiln_image_list files;
  size_t worker_count, batch;
  bool own_contexts;
  bool own_sizes;  // each picture runs alone, at its own size

  atomic_size_t next_file;
  atomic_bool failed;
  pthread_mutex_t lock;
  pthread_cond_t turn_passed;
  size_t turn;              // the first file that has not been reported
  size_t skipped, misfits;  // files that could not be read, and pictures of a size that the network cannot take
} Job;

typedef struct Worker {
  Job *job;
  kiln_preprocessor *preprocessor;
  kiln_context *context;  // may be NULL
  kiln_buffer *outputs;
  char *pixels;
  size_t sample_room;  // the bytes that `pixels` has for each picture of a batch
  const char **paths;  // of the batch's images
  int32_t count;
  Words problems;
} Worker;

// The first picture of a batch decides the sizes that are free.
static kiln_status preprocess(Worker *worker, const kiln_frame *image) {
  if (!worker->count) {
    const kiln_status status = kiln_preprocessor_fit(worker->preprocessor, image, NULL);
    if (status != KILN_OK) return status;
  }
  const size_t bytes = kiln_preprocessor_input(worker->preprocessor, 1).bytes;
  if (bytes > worker->sample_room) {
    worker->pixels = reallocate(worker->pixels, worker->job->batch, bytes);
    worker->sample_room = bytes;
  }
  return kiln_preprocessor_run(worker->preprocessor, image, NULL, 1,
                               (float *)(worker->pixels + bytes * (size_t)worker->count));
}

static void decode(Worker *worker, const char *path) {
  kiln_frame image = {0};
  if (kiln_image_read(path, &image) != KILN_OK)
    words_add(&worker->problems, "%s", kiln_error_message());
  else if (preprocess(worker, &image) != KILN_OK)
    words_add(&worker->problems, "%s: %s", path, kiln_error_message());
  else
    worker->paths[worker->count++] = path;
  kiln_image_free(&image);
}

static kiln_status infer(Worker *worker, kiln_context *context) {
  kiln_buffer input = kiln_preprocessor_input(worker->preprocessor, worker->count);
  input.data = worker->pixels;
  return worker->count ? kiln_context_run(context, &input, 1, worker->outputs, worker->job->run->results.output_count)
                       : KILN_OK;
}

static Exit report(Worker *worker, kiln_status inferred) {
  Job *job = worker->job;
  for (size_t i = 0; i < worker->problems.count; i++, job->skipped++) console_error("%s", worker->problems.items[i]);
  if (!worker->context) inferred = infer(worker, job->run->context);
  if (inferred == KILN_ERROR_SHAPE && job->own_sizes) {
    console_error("%s: %s", worker->paths[0], kiln_error_message());
    job->misfits++;
    return EXIT_OK;
  }
  if (inferred != KILN_OK) return run_failure(worker->paths[0]);
  return worker->count ? results_add(&job->run->results, worker->outputs, worker->count, (Origins){worker->paths})
                       : EXIT_OK;
}

static void work(void *workers, int32_t index) {
  Worker *worker = (Worker *)workers + index;
  Job *job = worker->job;
  while (!job->failed && !console_interrupted()) {
    const size_t first = atomic_fetch_add(&job->next_file, job->batch);
    if (first >= job->files.count) break;
    const size_t end = first + job->batch < job->files.count ? first + job->batch : job->files.count;
    worker->count = 0;
    for (size_t i = first; i < end; i++) decode(worker, job->files.paths[i]);
    const kiln_status inferred = worker->context ? infer(worker, worker->context) : KILN_OK;

    pthread_mutex_lock(&job->lock);
    while (job->turn != first) pthread_cond_wait(&job->turn_passed, &job->lock);
    if (!job->failed && report(worker, inferred) != EXIT_OK) job->failed = true;
    console_progress("images", (int64_t)end, (int64_t)job->files.count);
    job->turn = end;
    pthread_cond_broadcast(&job->turn_passed);
    pthread_mutex_unlock(&job->lock);
    words_free(&worker->problems);
  }
}

static Exit choose_batch(Job *job, const kiln_preprocessor *preprocessor) {
  const kiln_tensor_info *input = kiln_engine_input(job->run->engine, 0);
  const kiln_buffer one = kiln_preprocessor_input(preprocessor, 1);
  job->batch = input->shape.dims[0] == KILN_FREE ? 1 : (size_t)(input->shape.dims[0] / one.shape.dims[0]);
  job->own_sizes = engine_has_free_sizes(job->run->engine) && job->batch == 1;
  if (!input->batched || job->own_sizes) return EXIT_OK;
  const size_t share = (job->files.count + job->worker_count - 1) / job->worker_count;
  while (job->batch < LEAST_BATCH && job->batch * IMAGES_FOR_OWN_CONTEXT < share &&
         2 * job->batch * one.bytes <= BATCH_BYTES)
    job->batch *= 2;
  if (job->files.count == 1) return EXIT_OK;
  int32_t tuned[MOST_BATCHES + 1];
  TRY(engine_batches(job->run->engine, tuned));
  for (const int32_t *size = tuned; *size; size++)
    if ((size_t)*size > job->batch && (size_t)*size <= job->files.count) job->batch = (size_t)*size;
  return EXIT_OK;
}

static Exit prepare_worker(Job *job, Worker *worker) {
  const Run *run = job->run;
  worker->job = job;
  if (kiln_preprocessor_create(run->engine, &worker->preprocessor) != KILN_OK)
    return run_failure(run->arguments->model);
  if (!job->batch) TRY(choose_batch(job, worker->preprocessor));
  worker->paths = allocate(job->batch, sizeof(char *));
  worker->outputs = allocate((size_t)run->results.output_count, sizeof(kiln_buffer));
  return job->own_contexts ? check(kiln_context_create(run->engine, &worker->context)) : EXIT_OK;
}

static Exit run_workers(Job *job) {
  Worker workers[MOST_WORKERS] = {{0}};
  Exit status = EXIT_OK;
  for (size_t i = 0; i < job->worker_count && status == EXIT_OK; i++) status = prepare_worker(job, &workers[i]);
  if (status == EXIT_OK) status = check(kiln_run_on_threads((int32_t)job->worker_count, work, workers));
  for (Worker *worker = workers; worker < workers + job->worker_count; worker++) {
    kiln_preprocessor_close(worker->preprocessor);
    kiln_context_close(worker->context);
    free(worker->outputs);
    free(worker->pixels);
    free(worker->paths);
  }
  return job->failed ? EXIT_FAILED : status;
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
static Exit allow_own_contexts(Job *job) {
  kiln_summary *summary;
  TRY(check(kiln_inspect_engine(job->run->engine, &summary)));
  job->own_contexts = summary->state_count == 0 && strcmp(kiln_engine_device(job->run->engine), "cpu") == 0;
  kiln_summary_free(summary);
  return EXIT_OK;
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
  TRY(run_start(run));
  const kiln_tensor_info *first = kiln_engine_input(run->engine, 0);
  if (input && first && !input_names_match(input, first->name))
    return failure("%s: there is no input %s; %s takes %s", paths->items[0], input, run->arguments->model, first->name);
  if (many) TRY(allow_own_contexts(job));
  TRY(run_workers(job));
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
  Job job = {run, .lock = PTHREAD_MUTEX_INITIALIZER, .turn_passed = PTHREAD_COND_INITIALIZER};
  const Exit status = run_job(&job, paths, input);
  kiln_image_list_free(&job.files);
  return console_interrupted() ? EXIT_FAILED : status;
}
