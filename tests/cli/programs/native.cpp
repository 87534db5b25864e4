// Launches from known lines: directly, on a coroutine's stack, and from libraries that are unloaded.
#include <cuda.h>
#include <dlfcn.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CALL(name, ...) reinterpret_cast<decltype(&name)>(dlsym(driver, #name))(__VA_ARGS__)

static void* driver;
static CUfunction kernel;
static volatile int after_the_call;

extern "C" __attribute__((noinline)) void launch() {
    CALL(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);  // launch
    after_the_call++;
}

namespace solver {
__attribute__((noinline)) void step(int count) {
    for (int left = count; left > 0; left--) launch();  // step
    after_the_call++;
}
}  // namespace solver

static void coroutine() { solver::step(1); }

static void on_another_stack() {
    static ucontext_t own, other;
    const size_t bytes = 1 << 20;
    getcontext(&other);
    other.uc_stack.ss_sp = memset(malloc(bytes), 0xa5, bytes);
    other.uc_stack.ss_size = bytes;
    other.uc_link = &own;
    makecontext(&other, coroutine, 0);
    swapcontext(&own, &other);
}

int main(int count, char** words) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUcontext context;
    CUmodule module;
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    CALL(cuModuleLoadData, &module, ".version 6.0\n.target sm_50\n.visible .entry scale() { ret; }");
    CALL(cuModuleGetFunction, &kernel, module, "scale");
    solver::step(3);  // main
    for (int place = 1; place < count; place++) {
        if (strcmp(words[place], "coroutine") == 0) {
            on_another_stack();
            continue;
        }
        void* library = dlopen(words[place], RTLD_NOW);
        reinterpret_cast<void (*)(void (*)())>(dlsym(library, "enter"))(launch);
        dlclose(library);
    }
    CALL(cuStreamSynchronize, nullptr);
}
