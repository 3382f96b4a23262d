"""The C that every kernel shares. A thread is a function that returns to sleep, and resumes.

Every element takes 8 bytes, as a double or an int64, and is rounded to its dtype when stored.
"""

OUT_OF_RANGE, DEADLOCK, NO_MEMORY, UNDECLARED = 1, 2, 3, 4
#: Fills undefined memory. As a double it is a NaN that no float32 widens to.
POISON = 0x7FF8DEADDEADDEAD

#: Needs the constants that `c_source` defines.
HEAD = """
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
typedef int64_t I;
typedef union { double f; I i; } Cell;
typedef struct { I arrived, phase; Cell partial, total; } Meeting;
typedef struct { I at[6], loop[LOOPS + 1], resume, phase; Cell *local, *shared; } Thread;
typedef struct {
  const I *parameter, *extent, *size;
  Cell **global;
  I *report, start[BUFFERS + 1], live, moved;
  Meeting *meetings;
  jmp_buf out;
} Launch;

static void fail(Launch *l, Thread *t, int status, I buffer, I address) {
  memcpy(l->report, t->at, sizeof t->at);
  l->report[6] = buffer; l->report[7] = address; l->report[8] = l->size[buffer];
  longjmp(l->out, status);
}
static inline I checked(Launch *l, Thread *t, I buffer, I address) {
  if (address < 0 || address >= l->size[buffer]) fail(l, t, OUT_OF_RANGE, buffer, address);
  return address;
}
static void poison(Cell *cells, I size) { while (size--) cells[size].i = POISON; }
static inline I quot(I a, I b) { if (!b) b = 1; return a / b - (a % b < 0); }
static inline I rest(I a, I b) { if (!b) b = 1; return a % b < 0 ? a % b + b : a % b; }
static inline I whole(double x) { return fabs(x) < 0x1p63 ? (I)x : INT64_MIN; }
static I power(I base, I exponent) {
  I result = 1;
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  for (; exponent; exponent >>= 1, base *= base) if (exponent & 1) result *= base;
  return result;
}
static double narrow(double x, int bits, int least, double most) {
  int e;
  if (!isfinite(x)) return x;
  frexp(x, &e);
  if (e < least) e = least;
  x = ldexp(nearbyint(ldexp(x, bits - e)), e - bits);
  return fabs(x) > most ? copysign(INFINITY, x) : x;
}
/* Where the threads that differ only along the dimensions in the mask `over` meet. */
static Meeting *meeting(Launch *l, Thread *t, I kind, int over) {
  I group = 0;
  for (int d = SPANS_GRID ? 5 : 2; d >= 0; d--)
    group = group * l->extent[d] + (over >> d & 1 ? 0 : t->at[d]);
  return l->meetings + kind * l->live + group;
}
static void join(Launch *l, Thread *t, Meeting *m, int over) {
  I members = 1;
  for (int d = 0; d < 6; d++) if (over >> d & 1) members *= l->extent[d];
  t->phase = m->phase;
  if (++m->arrived == members) { m->arrived = 0; m->phase++; m->total = m->partial; }
}
/* A phase barrier is a cell that counts all its arrivals so far. */
static I *counter(Launch *l, Thread *t, I buffer, I slot) {
  I *count = &t->shared[l->start[buffer] + checked(l, t, buffer, slot)].i;
  if (*count == POISON) fail(l, t, UNDECLARED, buffer, slot);
  return count;
}
#define SLEEP(n, condition) l->moved = 1; case n: if (condition) { t->resume = n; return; } \\
  l->moved = 1;
"""

#: Needs `step`, which runs one thread until it sleeps or ends.
TAIL = """
static void wave(Launch *l, Thread *threads, int backwards) {
  for (Thread *asleep = threads; asleep;) {
    asleep = 0; l->moved = 0;
    for (I n = 0; n < l->live; n++) {
      Thread *t = threads + (backwards ? l->live - 1 - n : n);
      if (t->resume >= 0) step(l, t);
      if (t->resume >= 0) asleep = t;
    }
    if (asleep && !l->moved) fail(l, asleep, DEADLOCK, 0, 0);
  }
}
static int waves(Launch *l, Thread *threads, Cell *cells, I local, I shared, int backwards) {
  const I *e = l->extent, block = e[0] * e[1] * e[2], all = block * e[3] * e[4] * e[5];
  int status = setjmp(l->out);
  if (status) return status;
  for (I first = 0; first < all; first += l->live) {
    poison(cells + l->live * local, l->live / block * shared);
    for (I n = 0; n < l->live; n++) {
      Thread *t = threads + n;
      I id = first + n;
      for (int d = 0; d < 6; d++) { t->at[d] = id % e[d]; id /= e[d]; }
      t->resume = 0;
      t->local = cells + n * local;
      t->shared = cells + l->live * local + n / block * shared;
    }
    wave(l, threads, backwards);
  }
  return 0;
}
int launch(const I *parameter, const I *e, const I *size, Cell **global, I *report, int backwards) {
  Launch l = {parameter, e, size, global, report};
  I block = 1, used[3] = {0, 0, 0};
  double all = 1;
  for (int d = 0; d < 6; d++) { if (e[d] <= 0) return 0; all *= e[d]; if (d < 3) block *= e[d]; }
  for (int b = 0; b < BUFFERS; b++) { l.start[b] = used[SPACE[b]]; used[SPACE[b]] += size[b]; }
  double live = SPANS_GRID ? all : block;
  double each = sizeof(Thread) + MEETINGS * sizeof(Meeting) + 8.0 * used[1] + 8.0 * used[2] / block;
  if (all > 0x1p62 || live * each > 0x1p32) return NO_MEMORY;
  l.live = live;
  l.meetings = calloc(l.live * MEETINGS + 1, sizeof(Meeting));
  Thread *threads = calloc(l.live, sizeof(Thread));
  Cell *cells = calloc(l.live * used[1] + l.live / block * used[2] + 1, sizeof(Cell));
  int status = NO_MEMORY;
  if (l.meetings && threads && cells)
    status = waves(&l, threads, cells, used[1], used[2], backwards);
  free(l.meetings); free(threads); free(cells);
  return status;
}
"""
