// A library that native_leak.py calls. It loses a block in each call.
#include <stdlib.h>

void* workspace;

void normalize(void) { workspace = malloc(1024); }
