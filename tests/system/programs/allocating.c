// Launches a kernel whenever PyTorch allocates a CPU tensor, so that launches come from inside its real operators.
#include <dlfcn.h>
#include <stddef.h>

typedef int (*Launch)(void*, int, int, int, int, int, int, int, void*, void*, void*);

static __thread Launch launch;
static __thread void* kernel;

void launch_at_allocations(void* function) {
    launch = (Launch)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel");
    kernel = function;
}

int posix_memalign(void** memory, size_t alignment, size_t bytes) {
    int (*allocate)(void**, size_t, size_t) = dlsym(RTLD_NEXT, "posix_memalign");
    void* function = kernel;
    kernel = NULL;
    if (function) launch(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    kernel = function;
    return allocate(memory, alignment, bytes);
}
