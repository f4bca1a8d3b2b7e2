// Base64, in either alphabet.
#ifndef KILN_FORMATS_BASE64_H
#define KILN_FORMATS_BASE64_H

#include "base/bytes.h"

// Appends the bytes that `text` stands for, passing over line ends. False at any other foreign character.
bool base64_decode(const char *text, Writer *bytes);

#endif
