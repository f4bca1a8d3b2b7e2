// cmocka, made to live beside base/error.h, which has a `fail` of its own; and assertions about statuses.
#ifndef KILN_TESTS_SUPPORT_TESTING_H
#define KILN_TESTS_SUPPORT_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#pragma pop_macro("fail")

// It never returns, and abort() lets analysers know.
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__), abort())

#define TEST(name) static void name(void **unused_state __attribute__((unused)))

#define assert_ok(call)                                                            \
  do {                                                                             \
    if ((call) != KILN_OK) fail_msg("%s failed: %s", #call, kiln_error_message()); \
  } while (0)

// The call must fail with that status, and its message must hold `words`.
#define assert_fails(call, status, words)                                                                           \
  do {                                                                                                              \
    const kiln_status got_status = (call);                                                                          \
    if (got_status != (status) || !strstr(kiln_error_message(), (words)))                                           \
      fail_msg("%s gave status %d and \"%s\", not %s and \"%s\"", #call, got_status, kiln_error_message(), #status, \
               (words));                                                                                            \
  } while (0)

#define assert_at_most(value, limit)                                                                 \
  do {                                                                                               \
    const double got_value = (value);                                                                \
    if (!(got_value <= (limit))) fail_msg("%s is %g, above %g", #value, got_value, (double)(limit)); \
  } while (0)

#endif
