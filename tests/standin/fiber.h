// Fibers: stacks that take turns on one thread.
#ifndef KILN_STANDIN_FIBER_H
#define KILN_STANDIN_FIBER_H

#include <stddef.h>

#ifdef __x86_64__
typedef struct Fiber {
  void *stack_pointer;
} Fiber;
#else
#include <ucontext.h>
typedef ucontext_t Fiber;
#endif

// `body` must never return.
void fiber_prepare(Fiber *fiber, char *stack, size_t bytes, void (*body)(void));
void fiber_switch(Fiber *from, const Fiber *to);

#endif
