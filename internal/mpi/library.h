// MPI behind one interface for both families. Functions that return an int return MPI's error code.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "abi.h"

// Loads a library, and returns NULL or what is wrong. version takes ABI_MAX_TEXT bytes.
const char* library_load(const char* file, bool* is_open_mpi, char* version);
int library_init(int* rank, int* size);
int library_finalize(void);
void library_abort(int code);
void library_error_text(int code, char* text);

// Each starts a collective in place. Only one is under way at a time.
int library_broadcast(void* bytes, int count);
int library_gather(void* bytes, const int* counts, const int* offsets);
int library_greet_all(void* bytes);  // a byte to and from each rank
int library_sum(size_t floats, int count);

// Lets the collective progress, and says whether it has ended.
int library_poll(int* done);
