// Every entry point that driver.c does not define succeeds and does nothing.
#include "driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define IGNORE(member, symbol, need, parameters) \
  __attribute__((weak)) int symbol parameters { return 0; }
DRIVER_FUNCTIONS(IGNORE)
NVRTC_FUNCTIONS(IGNORE)
