#undef _FORTIFY_SOURCE  // It forbids a jump to another stack.

#include "fused_cuda/fibers.h"

#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <stdexcept>

namespace mezzo::kernels::test {
namespace {

constexpr int kWarpFibers = 32;
constexpr int kMostFibers = 1024;

enum class Stop { end, shuffle, barrier };

struct Fiber {
  bool has_stack;
  std::jmp_buf place;
  Stop stop;
  const void* caller;
  int mask;
  float sent;
  float received;
  std::array<char, 1 << 17> stack;
};

std::array<Fiber, kMostFibers> fibers;
Fiber* running = nullptr;
std::jmp_buf scheduler;
const std::function<void()>* kernel_body = nullptr;

// swapcontext makes a system call, so it only starts a fiber.
void yield(Stop stop, const void* caller) {
  running->stop = stop;
  running->caller = caller;
  if (_setjmp(running->place) == 0) _longjmp(scheduler, 1);
}

void live() {
  for (;;) {
    (*kernel_body)();
    yield(Stop::end, nullptr);
  }
}

void resume() {
  if (_setjmp(scheduler) != 0) return;
  if (running->has_stack) _longjmp(running->place, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {running->stack.data(), 0, running->stack.size()};
  makecontext(&context, live, 0);
  running->has_stack = true;
  setcontext(&context);
}

void expect_same_stop(const Fiber& one, const Fiber& other) {
  if (one.stop == other.stop && one.caller == other.caller) return;
  for (Fiber& fiber : fibers) fiber.has_stack = false;
  throw std::logic_error("some threads miss a shuffle or a barrier");
}

void run_warp(int first, bool backwards, unsigned& thread_index) {
  Fiber* warp = &fibers[first];
  for (;;) {
    for (int i = 0; i < kWarpFibers; ++i) {
      thread_index = first + (backwards ? kWarpFibers - 1 - i : i);
      running = &fibers[thread_index];
      resume();
    }
    for (int i = 1; i < kWarpFibers; ++i) expect_same_stop(warp[i], warp[0]);
    if (warp->stop != Stop::shuffle) return;
    for (int i = 0; i < kWarpFibers; ++i) warp[i].received = warp[i ^ warp[i].mask].sent;
  }
}

}  // namespace

void run_block(int threads, bool backwards, unsigned& thread_index,
               const std::function<void()>& body) {
  kernel_body = &body;
  do {
    for (int i = 0; i < threads; i += kWarpFibers) {
      run_warp(backwards ? threads - kWarpFibers - i : i, backwards, thread_index);
    }
    for (int i = 0; i < threads; i += kWarpFibers) expect_same_stop(fibers[i], fibers[0]);
  } while (fibers[0].stop != Stop::end);
}

float shuffle_in_warp(float value, int mask) {
  running->sent = value;
  running->mask = mask;
  yield(Stop::shuffle, __builtin_return_address(0));
  return running->received;
}

void wait_for_block() { yield(Stop::barrier, __builtin_return_address(0)); }

}  // namespace mezzo::kernels::test
