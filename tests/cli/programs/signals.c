// Counts each signal that it gets, until the file `end` appears. With an argument it leaves its process group.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t counts[NSIG];

static void count(int number) { counts[number]++; }

int main(int argc, char** argv) {
    (void)argv;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < NSIG; number++) sigaction(number, &(struct sigaction){.sa_handler = count}, NULL);
    if (argc > 1) setpgid(0, 0);
    printf("%d\n", getpid());
    fflush(stdout);
    while (access("end", F_OK) != 0) usleep(2000);
    for (int number = 1; number < NSIG; number++) {
        if (counts[number]) printf("%d %d\n", number, counts[number]);
    }
}
