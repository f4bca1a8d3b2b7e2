// Messages, the progress bar and interrupts.
#include "console.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "output/text.h"

static const double first_draw_seconds = 0.4, redraw_seconds = 0.1;

static struct {
  kiln_level lowest_shown;
  bool has_bar, bar_is_drawn;
  double next_draw;
} console = {KILN_LOG_NOTICE};

static atomic_int caught_signal;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void on_signal(int number) { caught_signal = number; }

// A job in the background or under nohup has a signal ignored, and it must stay so.
static void catch_signal(int number, int options) {
  struct sigaction action;
  if (sigaction(number, NULL, &action) != 0 || action.sa_handler == SIG_IGN) return;
  action = (struct sigaction){.sa_handler = on_signal, .sa_flags = options};
  sigaction(number, &action, NULL);
}

void console_start(kiln_level lowest_shown) {
  const char *terminal = getenv("TERM");
  console.lowest_shown = lowest_shown;
  console.has_bar =
      lowest_shown <= KILN_LOG_NOTICE && isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
  console.next_draw = now() + first_draw_seconds;
  catch_signal(SIGINT, (int)SA_RESETHAND);
}

// These often come twice, as when `timeout` signals a program and then its group, so a second one does not end it.
void console_catch_endings(void) {
  catch_signal(SIGTERM, 0);
  catch_signal(SIGHUP, 0);
  catch_signal(SIGPIPE, 0);
}

void console_end_on_interrupt(void) {
  if (signal(SIGINT, SIG_DFL) == SIG_IGN) signal(SIGINT, SIG_IGN);
  console_finish();
}

void console_finish(void) {
  console_clear();
  if (!caught_signal) return;
  signal(caught_signal, SIG_DFL);
  raise(caught_signal);
}

bool console_interrupted(void) { return caught_signal != 0; }

void console_clear(void) {
  if (console.bar_is_drawn) fputs("\r\033[K", stderr);
  fflush(stderr);
  console.bar_is_drawn = false;
}

static void say(const char *prefix, const char *format, va_list arguments) {
  char *message = format_list(format, arguments);
  console_clear();
  fflush(stdout);
  fputs(prefix, stderr);
  put_lines(stderr, message);
  fputc('\n', stderr);
  free(message);
}

void console_log(kiln_level level, const char *format, ...) {
  if (level < console.lowest_shown) return;
  va_list arguments;
  va_start(arguments, format);
  say(level >= KILN_LOG_WARNING ? "kiln: warning: " : "kiln: ", format, arguments);
  va_end(arguments);
}

void console_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  say("kiln: error: ", format, arguments);
  va_end(arguments);
}

void console_progress(const char *stage, int64_t done, int64_t total) {
  static const char full[] = "##############################";
  enum { LENGTH = sizeof full - 1 };
  if (!console.has_bar || now() < console.next_draw) return;
  console.next_draw = now() + redraw_seconds;
  struct winsize window;
  const int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
  const int filled = total > 0 && done > 0 ? (int)(LENGTH * (done < total ? done : total) / total) : 0;
  char *line = total > 1 ? format_text("%-12s [%-*.*s] %s of %s", stage, LENGTH, filled, full, count_as_text(done).text,
                                       count_as_text(total).text)
                         : format_text("%s...", stage);
  // A line that wrapped could not be erased.
  if (strlen(line) >= (size_t)columns) line[columns - 1] = '\0';
  fputc('\r', stderr);
  put_plain(stderr, line);
  fputs("\033[K", stderr);
  fflush(stderr);
  console.bar_is_drawn = true;
  free(line);
}

static void on_log(void *user, kiln_level level, const char *message) {
  (void)user;
  console_log(level, "%s", message);
}

static void on_progress(void *user, const char *stage, int64_t done, int64_t total) {
  (void)user;
  console_progress(stage, done, total);
}

static int on_cancelled(void *user) {
  (void)user;
  return console_interrupted();
}

const kiln_callbacks console_callbacks = {sizeof(kiln_callbacks), NULL, on_log, on_progress, on_cancelled};
