// Switches stacks. swapcontext makes a system call each time, so x86-64 has its own few instructions.
#include "standin/fiber.h"

#ifdef __x86_64__

enum { SAVED_REGISTERS = 6 };

__asm__(
    ".pushsection .text\n.globl fiber_switch\n.hidden fiber_switch\n.type fiber_switch, @function\n"
    "fiber_switch:\n"
    "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, (%rdi)\n"
    "  mov (%rsi), %rsp\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "  ret\n"
    ".popsection");

// The stack looks as if `body` had called fiber_switch before its first instruction.
void fiber_prepare(Fiber *fiber, char *stack, size_t bytes, void (*body)(void)) {
  void (**top)(void) = (void (**)(void))(stack + bytes);
  top[-1] = NULL;
  top[-2] = body;
  fiber->stack_pointer = (void *)(top - 2 - SAVED_REGISTERS);
}

#else

void fiber_prepare(Fiber *fiber, char *stack, size_t bytes, void (*body)(void)) {
  getcontext(fiber);
  fiber->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
  makecontext(fiber, body, 0);
}

void fiber_switch(Fiber *from, const Fiber *to) { swapcontext(from, to); }

#endif
