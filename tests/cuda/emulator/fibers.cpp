// Runs a grid one block at a time. Each thread is a fiber that pauses at barriers and shuffles.
#include <setjmp.h>
#include <ucontext.h>

#include "device.h"

namespace {

enum Pause { FINISHED, BARRIER, SHUFFLE };
enum Status { FINE, MISALIGNED, DIVERGED, BAD_SHUFFLE };

struct Fiber {
  jmp_buf resume;
  Pause paused_at;
  unsigned long long offered;
  char stack[1 << 17];
};

Fiber fibers[THREADS];
jmp_buf scheduler;
void (*kernel)(const void*);
const void* words;
Status status;

void pause_at(Pause place) {
  fibers[threadIdx.x].paused_at = place;
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void live() {
  for (;;) {
    pause_at(FINISHED);
    kernel(words);
  }
}

// Only to get onto a new stack: swapcontext makes a system call on every switch.
void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
  makecontext(&context, live, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(Fiber& fiber) {
  if (!_setjmp(scheduler)) _longjmp(fiber.resume, 1);
}

// Threads take turns in alternating order, so that a missing barrier shows in either direction.
void run_block() {
  for (bool upwards = blockIdx.x % 2;; upwards = !upwards) {
    for (int turn = 0; turn < THREADS; ++turn) {
      threadIdx.x = upwards ? turn : THREADS - 1 - turn;
      resume(fibers[threadIdx.x]);
    }
    for (const Fiber& fiber : fibers)
      if (fiber.paused_at != fibers[0].paused_at) status = DIVERGED;
    if (status == DIVERGED || fibers[0].paused_at == FINISHED) return;
  }
}

}  // namespace

extern "C" {

Index threadIdx, blockIdx;

void __syncthreads() { pause_at(BARRIER); }

unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, int apart) {
  if (mask != 0xFFFFFFFF || apart >= 32) status = BAD_SHUFFLE;
  fibers[threadIdx.x].offered = bits;
  pause_at(SHUFFLE);
  bits = fibers[threadIdx.x ^ apart].offered;
  pause_at(SHUFFLE);
  return bits;
}

// Kernels are built with -fsanitize=alignment, which calls this.
void __ubsan_handle_type_mismatch_v1(void*, void*) { status = MISALIGNED; }

int run_grid(void (*entry)(const void*), unsigned blocks, const void* parameter) {
  static bool started;
  if (!started)
    for (threadIdx.x = 0; threadIdx.x < THREADS; ++threadIdx.x) start(fibers[threadIdx.x]);
  kernel = entry, words = parameter, status = FINE;
  for (blockIdx.x = 0; blockIdx.x < blocks && status == FINE; ++blockIdx.x) run_block();
  started = status != DIVERGED;
  return status;
}
}
