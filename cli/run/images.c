// Runs on image files, in constant memory. Each worker decodes a batch of files, and reports it when its turn comes.
//
// With many images, the batches take several single-threaded contexts in rotation, which beats sharing one run among
// threads. On the CPU there is one for each worker. On a GPU a few are enough to keep the link and the kernels busy.
#include <kiln/unstable/frames.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "output/text.h"
#include "run/batch.h"
#include "run/picture_files.h"
#include "run/run.h"

enum { MOST_WORKERS = 64, IMAGES_FOR_OWN_CONTEXT = 4, LEAST_BATCH = 8, WIDEST_NAME_COLUMN = 60 };
enum { WORKERS_PER_GPU_CONTEXT = 6 };
enum { BATCH_BYTES = 2 << 20 };  // a batch is not raised to LEAST_BATCH beyond what stays in the cache

typedef struct Job {
  Run *run;
  kiln_image_list files;
  size_t worker_count, batch;
  kiln_context *contexts[MOST_WORKERS];  // the first is the run's
  size_t context_count;
  bool on_gpu;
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
  Batch batch;
  kiln_buffer *outputs;
} Worker;

static Exit report(Worker *worker, kiln_status inferred) {
  Job *job = worker->job;
  const Batch *batch = &worker->batch;
  for (size_t i = 0; i < batch->problems.count; i++, job->skipped++) console_error("%s", batch->problems.items[i]);
  if (inferred == KILN_ERROR_SHAPE && job->own_sizes) {
    console_error("%s: %s", batch->paths[0], kiln_error_message());
    job->misfits++;
    return EXIT_OK;
  }
  if (inferred != KILN_OK) return run_failure(batch->paths[0]);
  return batch->count ? results_add(&job->run->results, worker->outputs, batch->count, (Origins){batch->paths})
                      : EXIT_OK;
}

// Waits until fewer than so many batches before the one that starts at `first` are still to be reported.
static void await_turn(Job *job, size_t first, size_t batches) {
  pthread_mutex_lock(&job->lock);
  while (job->turn + batches * job->batch <= first) pthread_cond_wait(&job->turn_passed, &job->lock);
  pthread_mutex_unlock(&job->lock);
}

// A context holds a batch's results until they are reported.
static void work(void *workers, int32_t index) {
  Worker *worker = (Worker *)workers + index;
  Job *job = worker->job;
  const int32_t output_count = job->run->results.output_count;
  while (!job->failed && !console_interrupted()) {
    const size_t first = atomic_fetch_add(&job->next_file, job->batch);
    if (first >= job->files.count) break;
    const size_t end = first + job->batch < job->files.count ? first + job->batch : job->files.count;
    const size_t context =
        job->context_count == job->worker_count ? (size_t)index : first / job->batch % job->context_count;
    batch_decode(&worker->batch, job->files.paths + first, end - first);
    await_turn(job, first, job->context_count);
    memset(worker->outputs, 0, (size_t)output_count * sizeof(kiln_buffer));
    const kiln_status inferred = batch_run(&worker->batch, job->contexts[context], worker->outputs, output_count);

    await_turn(job, first, 1);
    if (!job->failed && report(worker, inferred) != EXIT_OK) job->failed = true;
    console_progress("images", (int64_t)end, (int64_t)job->files.count);
    pthread_mutex_lock(&job->lock);
    job->turn = end;
    pthread_cond_broadcast(&job->turn_passed);
    pthread_mutex_unlock(&job->lock);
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
  kiln_preprocessor *preprocessor;
  if (kiln_preprocessor_create(run->engine, &preprocessor) != KILN_OK) return run_failure(run->arguments->model);
  const Exit status = job->batch ? EXIT_OK : choose_batch(job, preprocessor);
  batch_open(&worker->batch, preprocessor, job->batch, job->on_gpu);
  worker->outputs = allocate((size_t)run->results.output_count, sizeof(kiln_buffer));
  return status;
}

static Exit run_workers(Job *job) {
  Worker workers[MOST_WORKERS] = {{0}};
  Exit status = EXIT_OK;
  for (size_t i = 0; i < job->worker_count && status == EXIT_OK; i++) status = prepare_worker(job, &workers[i]);
  if (status == EXIT_OK) status = check(kiln_run_on_threads((int32_t)job->worker_count, work, workers));
  for (Worker *worker = workers; worker < workers + job->worker_count; worker++) {
    batch_close(&worker->batch);
    free(worker->outputs);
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
static Exit add_contexts(Job *job) {
  kiln_engine *engine = job->run->engine;
  if (kiln_engine_is_stateful(engine) || (job->on_gpu && engine_has_free_sizes(engine))) return EXIT_OK;
  const size_t wanted = job->on_gpu ? 1 + job->worker_count / WORKERS_PER_GPU_CONTEXT : job->worker_count;
  for (; job->context_count < wanted; job->context_count++) {
    const kiln_status status = kiln_context_create(engine, &job->contexts[job->context_count]);
    if (status != KILN_OK) return status == KILN_ERROR_MEMORY ? EXIT_OK : check(status);
  }
  return EXIT_OK;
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
  TRY(run_start(run));
  const kiln_tensor_info *first = kiln_engine_input(run->engine, 0);
  if (input && first && !input_names_match(input, first->name))
    return failure("%s: there is no input %s; %s takes %s", paths->items[0], input, run->arguments->model, first->name);
  job->contexts[job->context_count++] = run->context;
  job->on_gpu = strncmp(kiln_engine_device(run->engine), "cuda", 4) == 0;
  if (job->on_gpu) keep_freed_memory();
  if (many) TRY(add_contexts(job));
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
  for (size_t i = 1; i < job.context_count; i++) kiln_context_close(job.contexts[i]);
  kiln_image_list_free(&job.files);
  return console_interrupted() ? EXIT_FAILED : status;
}
