// Forks while another thread makes the process's first NVTX call, and prints whether the child could use NVTX.
// `first_call MICROSECONDS` forks that long after the call began. With no argument it forks inside the recorder's start.
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static atomic_int may_fork;
static long delay = -1;

// The recorder calls this as it starts.
int mkdir(const char* path, mode_t mode) {
    if (delay < 0 && !atomic_exchange(&may_fork, 1)) usleep(200000);
    return syscall(SYS_mkdirat, AT_FDCWD, path, mode);
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// On one core, the threads would take turns and never race.
static void move_to_core(int place) {
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed) && place-- == 0) CPU_SET(core, &one);
    }
    sched_setaffinity(0, sizeof one, &one);
}

static void* first_call(void* unused) {
    move_to_core(1);
    usleep(1000);
    if (delay >= 0) may_fork = 1;
    nvtxMarkA("parent");
    return unused;
}

int main(int argc, char** argv) {
    if (argc > 1) delay = atol(argv[1]);
    pthread_t thread;
    pthread_create(&thread, NULL, first_call, NULL);
    move_to_core(0);
    while (!may_fork) continue;
    for (long began = microseconds(); microseconds() - began < delay;) continue;
    if (!fork()) {
        delay < 0 ? alarm(10) : ualarm(200000, 0);
        nvtxMarkA("child");
        _exit(0);
    }
    int status;
    wait(&status);
    pthread_join(thread, NULL);
    puts(status ? "hung" : "fine");
}
