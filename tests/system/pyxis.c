/* A stand-in for Pyxis, as a plugin of the real Slurm. Like the real one, it has `enroot start` make a
 * container that stops itself, and moves the task into it. The task keeps the job's variables. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <slurm/spank.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

SPANK_PLUGIN(pyxis, 1)

enum { IMAGE, MOUNTS, MAX_WORDS = 64 };
static char *given[2];

static int note(int which, const char *value, int remote) {
    (void)remote;
    given[which] = strdup(value);
    return 0;
}

struct spank_option spank_options[] = {
    {"container-image", "NAME", "the image", 1, IMAGE, note},
    {"container-mounts", "SRC:DST[:FLAGS][,...]", "the mounts", 1, MOUNTS, note},
    SPANK_OPTIONS_TABLE_END,
};

static char *setting(spank_t job, int which, const char *variable) {
    char value[4096];
    if (given[which]) return given[which];
    return spank_getenv(job, variable, value, sizeof value) == ESPANK_SUCCESS ? strdup(value) : NULL;
}

static char *enroot_mount(char *entry) {
    char *source = strsep(&entry, ":"), *target = entry ? strsep(&entry, ":") : source, *line;
    for (char *plus; entry && (plus = strchr(entry, '+'));) *plus = ',';
    if (asprintf(&line, "%s:%s:x-create=auto,rbind,%s", source, target, entry ? entry : "") < 0) abort();
    return line;
}

static int open_of(pid_t pid, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* The arguments are Enroot's path and its folder of containers. */
int slurm_spank_task_init(spank_t job, int count, char **arguments) {
    char *image = setting(job, IMAGE, "PYXIS_CONTAINER_IMAGE");
    char *mounts = setting(job, MOUNTS, "PYXIS_CONTAINER_MOUNTS");
    if (!image) return 0;
    if (count != 2) return -1;
    char *words[MAX_WORDS] = {arguments[0], "start"}, **word = words + 2;
    for (char *entry; (entry = strsep(&mounts, ","));) {
        if (word > words + MAX_WORDS - 8) return -1;
        *word++ = "--mount";
        *word++ = enroot_mount(entry);
    }
    memcpy(word, (char *[]){image, "sh", "-c", "kill -STOP $$"}, 4 * sizeof *word);

    prctl(PR_SET_DUMPABLE, 1);
    pid_t pid = fork();
    if (pid == 0) {
        clearenv();
        setenv("PATH", "/usr/bin:/bin", 1);
        setenv("ENROOT_DATA_PATH", arguments[1], 1);
        execv(words[0], words);
        _exit(127);
    }
    int status;
    if (waitpid(pid, &status, WUNTRACED) != pid || !WIFSTOPPED(status)) return -1;
    int user = open_of(pid, "ns/user"), mount = open_of(pid, "ns/mnt"), root = open_of(pid, "root");
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return setns(user, CLONE_NEWUSER) || setns(mount, CLONE_NEWNS) || fchdir(root) || chroot(".") ? -1 : 0;
}
