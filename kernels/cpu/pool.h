// The threads that run a kernel's tasks.
#pragma once

// Each thread has this much private memory, aligned to a cache line, which a task may use as it likes.
#define SCRATCH_BYTES (512 * 1024)

struct pool;

typedef void task_function(const void* job, long index, void* scratch);

// Returns a pool in which the caller is one of the threads, or NULL with errno set.
struct pool* cpu_pool_open(int threads);
void cpu_pool_close(struct pool* pool);
int cpu_pool_threads(const struct pool* pool);

// Calls task for each index below count, with denormals flushed to zero, and waits for all of them.
void cpu_pool_run(struct pool* pool, task_function* task, const void* job, long count);
