// Preloaded into the functions by clock.py. It adds to the wall clock the seconds stored in the file that
// BENCH_CLOCK_FILE names. Monotonic clocks, and so timeouts, are unchanged.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset_seconds;

__attribute__((constructor)) static void map_offset(void) {
    const char *path = getenv("BENCH_CLOCK_FILE");
    if (!path) return;
    int descriptor = open(path, O_RDONLY);
    void *address = mmap(NULL, sizeof(int64_t), PROT_READ, MAP_SHARED, descriptor, 0);
    if (address == MAP_FAILED) abort();
    close(descriptor);
    offset_seconds = address;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (status == 0 && clock == CLOCK_REALTIME && offset_seconds) time->tv_sec += *offset_seconds;
    return status;
}
