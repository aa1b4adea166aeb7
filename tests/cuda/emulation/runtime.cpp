// Runs a CUDA kernel on the CPU, one block at a time, with a fibre for each thread.
//
// Kernels are compiled with -fsanitize=thread, which reports each access to memory, and linked with
// this file in place of the sanitiser. A race is found from the accesses between two barriers, so
// whether it is found does not depend on the order in which the fibres run.

#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <vector>

using u64 = unsigned long long;

struct Index {
  unsigned x, y;
};

struct Region {
  u64 start, end, is_writable;
};

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, NOBODY = -1, SEVERAL = -2;
constexpr size_t STACK_BYTES = 1 << 16;

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fibre {
  jmp_buf resume;
  State state;
  u64 offered, received;
  unsigned distance;
} fibres[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK_BYTES];

// Who has touched a byte of shared memory since the last barrier.
struct Use {
  unsigned writer = NOBODY, reader = NOBODY, barrier = 0;
  bool is_set = false;
};

jmp_buf scheduler;
unsigned thread, block_size, barriers;
Index block;
void (*enter)(const void*);
const char* fault;
Region argument, shared;
std::vector<Region> regions;
std::vector<Use> uses;

void pause(State state) {
  fibres[thread].state = state;
  if (!_setjmp(fibres[thread].resume)) _longjmp(scheduler, 1);
}

void fail(const char* why) {
  fault = why;
  _longjmp(scheduler, 1);
}

void run_fibre() {
  for (;;) {
    pause(DONE);
    enter((const void*)argument.start);
  }
}

void make_fibres() {
  for (thread = 0; thread < MOST_THREADS; ++thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, STACK_BYTES};
    makecontext(&context, run_fibre, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
}

unsigned count(unsigned first, unsigned end, State state) {
  unsigned found = 0;
  for (unsigned index = first; index < end; ++index) found += fibres[index].state == state;
  return found;
}

// Until every thread of the warp is at a barrier or done.
void run_warp(unsigned first) {
  for (;;) {
    for (thread = first; thread < first + WARP && !fault; ++thread) {
      if (!_setjmp(scheduler)) _longjmp(fibres[thread].resume, 1);
    }
    const unsigned shuffling = count(first, first + WARP, AT_SHUFFLE);
    if (fault || !shuffling) return;
    if (shuffling < WARP) return void(fault = "a shuffle that only part of a warp reaches");
    for (unsigned lane = first; lane < first + WARP; ++lane) {
      fibres[lane].received = fibres[lane ^ fibres[lane].distance].offered;
    }
  }
}

void run_block() {
  uses.assign(shared.end - shared.start, Use());
  for (barriers = 1;; ++barriers) {
    for (unsigned first = 0; first < block_size && !fault; first += WARP) run_warp(first);
    const unsigned waiting = count(0, block_size, AT_BARRIER);
    if (fault || !waiting) return;
    if (waiting < block_size) return void(fault = "a barrier that only part of a block reaches");
  }
}

void touch_shared(Use& use, bool is_write) {
  if (use.barrier != barriers) use = {NOBODY, NOBODY, barriers, use.is_set};
  const auto is_another = [](unsigned who) { return who != NOBODY && who != thread; };
  if (is_another(use.writer) || (is_write && is_another(use.reader)) || !(is_write || use.is_set)) {
    fail("a race in shared memory, or a read of what nobody wrote: a barrier is missing");
  }
  if (is_write) use.writer = thread, use.is_set = true;
  else use.reader = is_another(use.reader) ? SEVERAL : thread;
}

void touch(const void* pointer, size_t size, bool is_write) {
  const u64 start = (u64)pointer;
  const auto is_in = [&](Region region) { return region.start <= start && start + size <= region.end; };
  if (start - (u64)stacks[thread] < STACK_BYTES || (is_in(argument) && !is_write)) return;
  if (is_in(shared)) {
    for (size_t i = 0; i < size; ++i) touch_shared(uses[start - shared.start + i], is_write);
    return;
  }
  for (Region region : regions) {
    if (is_in(region)) return is_write && !region.is_writable ? fail("a write to an input") : void();
  }
  fail(is_write ? "a write out of bounds" : "a read out of bounds");
}

}  // namespace

extern "C" {

Index emulated_thread() { return {thread, 0}; }
Index emulated_block() { return block; }
Index emulated_block_size() { return {block_size, 1}; }
void __syncthreads() { pause(AT_BARRIER); }

u64 emulated_shuffle(unsigned mask, u64 bits, unsigned distance) {
  if (mask != 0xFFFFFFFF || distance >= WARP) fail("a shuffle that is not within a whole warp");
  fibres[thread].offered = bits, fibres[thread].distance = distance;
  pause(AT_SHUFFLE);
  return fibres[thread].received;
}

#define REPORT(bytes)                                             \
  void __tsan_read##bytes(void* at) { touch(at, bytes, false); } \
  void __tsan_write##bytes(void* at) { touch(at, bytes, true); }
REPORT(1) REPORT(2) REPORT(4) REPORT(8) REPORT(16)
void __tsan_read_range(void* at, size_t bytes) { touch(at, bytes, false); }
void __tsan_write_range(void* at, size_t bytes) { touch(at, bytes, true); }
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1(void*, void*) { fail("a misaligned access"); }

// Runs the blocks from `first_block` on. Returns the first fault, or null. `facts` are epilogue.h's.
const char* launch(void (*function)(const void*), const u64* facts, Index grid, unsigned threads,
                   const char* bytes, u64 byte_count, const Region* memory, u64 region_count,
                   u64 first_block) {
  if (byte_count != facts[0]) return "an argument of the wrong size";
  if (!threads || threads % WARP || threads > facts[1]) return "a block of the wrong size";
  if (!grid.x || !grid.y || grid.x > INT32_MAX || grid.y > 65535) return "a grid of the wrong size";
  if (fault || !enter) make_fibres();  // a fault leaves them in the middle of a kernel

  enter = function, block_size = threads, fault = nullptr;
  argument = {(u64)bytes, (u64)bytes + byte_count}, shared = {facts[2], facts[3]};
  regions.assign(memory, memory + region_count);
  for (block.y = grid.y; block.y-- && !fault;) {  // backwards: a GPU promises no order
    for (block.x = grid.x; block.x-- > first_block && !fault;) run_block();
  }
  return fault;
}
}
