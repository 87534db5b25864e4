/* glibc exports the stat functions only from 2.33, so the library carries its own. On the 64-bit
 * machines that CUDA runs on, the kernel's struct stat is glibc's.
 *
 * They are weak because an older glibc supplies them too, from libc_nonshared.a. */
#include <sys/syscall.h>

#define AT_FDCWD (-100)
#define AT_SYMLINK_NOFOLLOW 0x100
#define OURS __attribute__((weak, visibility("hidden")))

long syscall(long number, ...);

OURS int fstatat64(int folder, const char *path, void *facts, int flags) {
    return (int)syscall(SYS_newfstatat, (long)folder, path, facts, (long)flags);
}

OURS int stat64(const char *path, void *facts) {
    return fstatat64(AT_FDCWD, path, facts, 0);
}

OURS int lstat64(const char *path, void *facts) {
    return fstatat64(AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW);
}

OURS int fstat64(int file, void *facts) {
    return (int)syscall(SYS_fstat, (long)file, facts);
}
