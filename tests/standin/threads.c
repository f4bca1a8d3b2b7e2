// Runs a grid: one block at a time, with a fiber for each of its threads.
//
// A warp runs all the way to the next barrier before another starts, and a lane to the next exchange. So a missing
// barrier reads poison or stale data, either in this order or in reverse.
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/half.h"
#include "standin/fiber.h"
#include "standin/standin.h"

// The odd size keeps the stacks' tops in different sets of the cache.
enum { MAX_THREADS = 1024, STACK_BYTES = (256 << 10) + 320, SHARED_ALIGNMENT = 1024 };

typedef enum State { RUNNING, AT_EXCHANGE, AT_BARRIER, FINISHED } State;

typedef struct AsyncCopy {
  void *to;
  const void *from;
  unsigned bytes;
  int group;
} AsyncCopy;

typedef struct Thread {
  Fiber fiber;
  State state;
  bool waited;  // for its inputs
  AsyncCopy *copies;
  size_t copy_count, copy_capacity;
  int groups;  // of copies, ended so far
} Thread;

static struct {
  const Grid *grid;
  Fiber scheduler;
  Thread threads[MAX_THREADS], *current;
  char *stacks;
  Guarded shared;
  Offer offers[2][WARP_LANES];  // lanes fill one set while others still read the set before
  int round;
  bool hiding, failed;
} run;

static _Thread_local bool in_kernel;

// ---- What kernels call

static void stop_hiding(void) {
  if (run.hiding) memory_hide_variables(false);
  run.hiding = false;
}

static unsigned long long load_constant(const unsigned long long *from) {
  if (run.hiding) memory_hide_variables(false);
  const unsigned long long bits = *from;
  if (run.hiding) memory_hide_variables(true);
  return bits;
}

static void suspend(State state) {
  run.current->state = state;
  fiber_switch(&run.current->fiber, &run.scheduler);
}

__attribute__((noreturn)) static void fault(const char *format, ...) {
  char message[160];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  refuse("block %u, thread %u: %s, in %s", standin_machine.block.x, standin_machine.thread.x, message, run.grid->name);
  run.failed = true;
  suspend(FINISHED);
  abort();
}

static void wait_for_inputs(void) {
  run.current->waited = true;
  stop_hiding();
}

static void barrier(void) { suspend(AT_BARRIER); }

static const Offer *exchange(const void *offer, unsigned bytes) {
  Offer *offers = run.offers[run.round];
  memcpy(&offers[standin_machine.thread.x % WARP_LANES], offer, bytes);
  suspend(AT_EXCHANGE);
  return offers;
}

void check_shared(const void *address, unsigned bytes) {
  const size_t offset = (uintptr_t)address - (uintptr_t)run.shared.data;
  if (offset >= run.shared.bytes || bytes > run.shared.bytes - offset || offset % bytes)
    fault("%u bytes at offset %td of shared memory are misaligned or outside it", bytes, (ptrdiff_t)offset);
}

// The target holds poison until the copy is waited for, since a real one may land at any time.
static void cp_async(void *to, const void *from, unsigned bytes) {
  Thread *thread = run.current;
  check_shared(to, bytes);
  if (from && ((uintptr_t)from % bytes || !memory_is_allocated(from, bytes)))
    fault("a copy's source, %p, is misaligned or outside device memory", from);
  if (from) (void)*(const volatile char *)from;  // in case it is hidden
  if (thread->copy_count == thread->copy_capacity) {
    AsyncCopy *grown = realloc(thread->copies, (2 * thread->copy_capacity + 16) * sizeof *grown);
    if (!grown) fault("the host is out of memory");
    thread->copies = grown;
    thread->copy_capacity = 2 * thread->copy_capacity + 16;
  }
  thread->copies[thread->copy_count++] = (AsyncCopy){to, from, bytes, thread->groups};
  memset(to, POISON, bytes);
}

static void cp_async_commit(void) { run.current->groups++; }

static void cp_async_wait(int groups_left) {
  Thread *thread = run.current;
  size_t kept = 0;
  for (size_t i = 0; i < thread->copy_count; i++) {
    const AsyncCopy copy = thread->copies[i];
    if (copy.group >= thread->groups - groups_left)
      thread->copies[kept++] = copy;
    else if (copy.from)
      memcpy(copy.to, copy.from, copy.bytes);
    else
      memset(copy.to, 0, copy.bytes);
  }
  thread->copy_count = kept;
}

Machine standin_machine = {.wait_for_inputs = wait_for_inputs,
                           .load_constant = load_constant,
                           .barrier = barrier,
                           .exchange = exchange,
                           .cp_async = cp_async,
                           .cp_async_commit = cp_async_commit,
                           .cp_async_wait = cp_async_wait,
                           .from_half = half_to_float,
                           .to_half = half_from_float,
                           .fma_half = fma_half,
                           .ldmatrix = ldmatrix,
                           .mma_sync = mma_sync,
                           .fault = fault};

// ---- Scheduling

static void thread_body(void) {
  run.grid->entry(run.grid->arguments);
  if (!run.current->waited) fault("it ended without calling wait_for_inputs");
  suspend(FINISHED);
}

static unsigned in_order(unsigned index, unsigned count) {
  return standin_controls.reverse ? count - 1 - index : index;
}

// Runs each lane that can go on, once, and counts the lanes in each state afterwards.
static void run_lanes(unsigned first, unsigned lanes, int *counts) {
  for (unsigned i = 0; i < lanes && !run.failed; i++) {
    const unsigned index = first + in_order(i, lanes);
    Thread *thread = run.current = &run.threads[index];
    standin_machine.thread.x = index;
    if (thread->state != FINISHED) fiber_switch(&run.scheduler, &thread->fiber);
    stop_hiding();
    counts[thread->state]++;
  }
}

// True when the warp stops at a barrier. A lane that has ended, or is missing, offers poison.
static bool run_warp(unsigned first, unsigned lanes) {
  for (;;) {
    int counts[FINISHED + 1] = {0};
    run_lanes(first, lanes, counts);
    if (run.failed || !counts[AT_EXCHANGE]) return counts[AT_BARRIER];
    if (counts[AT_BARRIER]) {
      refuse("block %u, warp %u: some lanes are at a barrier and others at a warp's instruction, in %s",
             standin_machine.block.x, first / WARP_LANES, run.grid->name);
      return run.failed = true;
    }
    for (unsigned lane = 0; lane < WARP_LANES; lane++)
      if (lane >= lanes || run.threads[first + lane].state == FINISHED)
        memset(&run.offers[run.round][lane], POISON, sizeof(Offer));
    run.round ^= 1;
  }
}

static void run_block(void) {
  const unsigned threads = run.grid->threads, warps = (threads + WARP_LANES - 1) / WARP_LANES;
  memset(run.shared.data, POISON, run.shared.bytes);
  for (unsigned i = 0; i < threads; i++) {
    Thread *thread = &run.threads[i];
    thread->state = RUNNING;
    thread->waited = false;
    thread->copy_count = 0;
    fiber_prepare(&thread->fiber, run.stacks + (size_t)i * STACK_BYTES, STACK_BYTES, thread_body);
  }
  for (bool at_barrier = true; at_barrier && !run.failed;) {
    at_barrier = false;
    for (unsigned i = 0; i < warps && !run.failed; i++) {
      const unsigned first = in_order(i, warps) * WARP_LANES;
      at_barrier |= run_warp(first, threads - first < WARP_LANES ? threads - first : WARP_LANES);
    }
  }
}

static void on_bad_access(int number, siginfo_t *about, void *context) {
  (void)context;
  if (!in_kernel) {
    signal(number, SIG_DFL);
    return;
  }
  if (run.hiding && memory_is_allocated(about->si_addr, 1)) fault("it used a tensor before wait_for_inputs");
  fault("an access to %p, outside its memory", about->si_addr);
}

static void run_blocks(const Grid *grid) {
  struct sigaction handler = {.sa_sigaction = on_bad_access, .sa_flags = SA_SIGINFO | SA_NODEFER}, previous;
  sigaction(SIGSEGV, &handler, &previous);
  in_kernel = true;
  // Until the very first thread waits for its inputs, it can reach only constants.
  memory_hide_variables(run.hiding = true);
  for (unsigned i = 0; i < grid->blocks && !run.failed; i++) {
    standin_machine.block.x = in_order(i, grid->blocks);
    run_block();
  }
  in_kernel = false;
  sigaction(SIGSEGV, &previous, NULL);
}

int grid_run(const Grid *grid) {
  if (!run.stacks) {
    void *stacks = mmap(NULL, (size_t)MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED) return DRIVER_ERROR_OUT_OF_MEMORY;
    run.stacks = stacks;
  }
  if (!guarded_create(grid->shared_bytes, SHARED_ALIGNMENT, &run.shared)) return DRIVER_ERROR_OUT_OF_MEMORY;
  run.grid = grid;
  run.failed = false;
  standin_machine.shared = run.shared.data;
  standin_machine.block_size = (Coordinates){grid->threads, 1, 1};
  standin_machine.grid_size = (Coordinates){grid->blocks, 1, 1};
  run_blocks(grid);
  if (!run.failed && !(guarded_is_intact(&run.shared) && memory_is_intact())) {
    refuse("a write just outside %s memory, in %s", guarded_is_intact(&run.shared) ? "device" : "shared", grid->name);
    run.failed = true;
  }
  guarded_destroy(&run.shared);
  return run.failed ? DRIVER_ERROR_LAUNCH_FAILED : DRIVER_SUCCESS;
}
