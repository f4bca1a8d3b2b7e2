// Numbers as text, for results with millions of them. The text is printf's, in a twentieth of its time.
#ifndef KILN_CLI_OUTPUT_DIGITS_H
#define KILN_CLI_OUTPUT_DIGITS_H

#include <stdint.h>

enum { DIGITS_ROOM = 32 };  // each function may write so many bytes, some of them past the end that it returns

// As "%.9g", which reads back exactly, and as "%llu". Neither ends the text with a zero.
char *write_float(char *text, float value);
char *write_unsigned(char *text, uint64_t value);

#endif
