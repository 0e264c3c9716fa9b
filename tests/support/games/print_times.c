/* Prints what each time function returns, before and after a sleep of 100 ms. */
#include <stdio.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static long read_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void print_times(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    printf("%ld %ld %ld %ld\n", read_clock_ns(CLOCK_MONOTONIC), read_clock_ns(CLOCK_REALTIME),
           now.tv_sec * 1000000L + now.tv_usec, (long)time(NULL));
}

int main(void) {
    print_times();
    usleep(100000);
    print_times();
    return 0;
}
