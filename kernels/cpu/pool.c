#include "pool.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

// Long enough to bridge the gap between two ops, short enough to leave a busy machine to others.
#define SPIN_NANOSECONDS 100000
#define CACHE_LINE 64

struct thread {
  struct pool* pool;
  void* scratch;
  pthread_t id;
};

// A place where threads sleep until a condition holds.
struct gate {
  pthread_cond_t changed;
  atomic_int sleepers;
};

struct pool {
  // A thread reads these only while it holds a task, and they change only while none is held.
  task_function* task;
  const void* job;
  long count;

  atomic_long unclaimed;
  atomic_long unfinished;
  atomic_bool closing;

  pthread_mutex_t lock;
  struct gate work;
  struct gate done;

  int started;  // threads[0] stands for the caller
  struct thread threads[];
};

// Denormals take a hundred times longer on many processors, and softmax tails are full of them.
#if defined(__x86_64__)
#define FLUSH_DENORMALS 0x8040
static uint64_t float_mode(void) {
  return _mm_getcsr();
}
static void set_float_mode(uint64_t mode) {
  _mm_setcsr(mode);
}
static void relax(void) {
  _mm_pause();
}
#elif defined(__aarch64__)
#define FLUSH_DENORMALS (1 << 24)
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
static void relax(void) {
  __asm__ volatile("yield");
}
#else
#define FLUSH_DENORMALS 0
static uint64_t float_mode(void) {
  return 0;
}
static void set_float_mode(uint64_t mode) {
  (void)mode;
}
static void relax(void) {}
#endif

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool has_work(struct pool* pool) {
  return pool->unclaimed > 0 || pool->closing;
}

static bool is_done(struct pool* pool) {
  return pool->unfinished == 0;
}

static bool spin_until(struct pool* pool, bool (*ready)(struct pool*)) {
  int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
  do {
    for (int i = 0; i < 32; i++) {
      if (ready(pool)) {
        return true;
      }
      relax();
    }
  } while (nanoseconds() < deadline);
  return false;
}

static void wait_until(struct pool* pool, struct gate* gate, bool (*ready)(struct pool*)) {
  if (ready(pool) || spin_until(pool, ready)) {
    return;
  }
  pthread_mutex_lock(&pool->lock);
  gate->sleepers++;
  while (!ready(pool)) {
    pthread_cond_wait(&gate->changed, &pool->lock);
  }
  gate->sleepers--;
  pthread_mutex_unlock(&pool->lock);
}

static void wake(struct pool* pool, struct gate* gate) {
  if (gate->sleepers > 0) {
    // Passing through the lock waits out a thread that has tested its condition but is not asleep yet.
    pthread_mutex_lock(&pool->lock);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&gate->changed);
  }
}

// Runs tasks until none is left to claim. Nobody waits for a thread that holds no task, so one that
// the system has put aside delays nothing.
static void drain(struct pool* pool, void* scratch) {
  long left = pool->unclaimed;
  while (left > 0) {
    if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) {
      continue;
    }
    pool->task(pool->job, pool->count - left, scratch);
    if (--pool->unfinished == 0) {
      wake(pool, &pool->done);
    }
    left = pool->unclaimed;
  }
}

static void* serve(void* argument) {
  struct thread* self = argument;
  set_float_mode(float_mode() | FLUSH_DENORMALS);
  while (!self->pool->closing) {
    wait_until(self->pool, &self->pool->work, has_work);
    drain(self->pool, self->scratch);
  }
  return NULL;
}

void cpu_pool_run(struct pool* pool, task_function* task, const void* job, long count) {
  uint64_t callers_mode = float_mode();
  set_float_mode(callers_mode | FLUSH_DENORMALS);
  if (count == 1) {
    task(job, 0, pool->threads[0].scratch);
  } else if (count > 1) {
    pool->task = task;
    pool->job = job;
    pool->count = count;
    pool->unfinished = count;
    pool->unclaimed = count;
    wake(pool, &pool->work);
    drain(pool, pool->threads[0].scratch);
    wait_until(pool, &pool->done, is_done);
  }
  set_float_mode(callers_mode);
}

// Starts a thread that leaves the process's signals to Go's threads. Faults still reach Go's handler.
static int spawn(struct thread* thread) {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  int error = pthread_create(&thread->id, NULL, serve, thread);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return error;
}

static int add_thread(struct pool* pool) {
  struct thread* thread = &pool->threads[pool->started];
  thread->pool = pool;
  int error = posix_memalign(&thread->scratch, CACHE_LINE, SCRATCH_BYTES);
  if (error != 0) {
    return error;
  }
  error = pool->started == 0 ? 0 : spawn(thread);
  if (error != 0) {
    free(thread->scratch);
    return error;
  }
  pool->started++;
  return 0;
}

struct pool* cpu_pool_open(int threads) {
  struct pool* pool = calloc(1, sizeof(struct pool) + threads * sizeof(struct thread));
  if (pool == NULL) {
    return NULL;
  }
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->work.changed, NULL);
  pthread_cond_init(&pool->done.changed, NULL);
  while (pool->started < threads) {
    int error = add_thread(pool);
    if (error != 0) {
      cpu_pool_close(pool);
      errno = error;
      return NULL;
    }
  }
  return pool;
}

void cpu_pool_close(struct pool* pool) {
  pool->closing = true;
  wake(pool, &pool->work);
  for (int i = 0; i < pool->started; i++) {
    if (i > 0) {
      pthread_join(pool->threads[i].id, NULL);
    }
    free(pool->threads[i].scratch);
  }
  pthread_cond_destroy(&pool->done.changed);
  pthread_cond_destroy(&pool->work.changed);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

int cpu_pool_threads(const struct pool* pool) {
  return pool->started;
}
