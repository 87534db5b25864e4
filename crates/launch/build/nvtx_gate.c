// What NVTX loads in place of the recorder, to keep a fork out of NVTX's start.
//
// A child that is forked while another thread is starting NVTX waits for ever for that thread. Loading
// the recorder takes most of a millisecond. This file has no dependency and loads in a small part of
// that; it then holds back every fork until the recorder has filled NVTX's tables.
//
// Its name is the recorder's with SUFFIX added. It names no symbol version, so any glibc loads it.

#define SUFFIX ".nvtx"
#define RTLD_LAZY 1
#define MAX_PATH 4096
// A thread may fork while it holds the loader's lock, so the wait has an end.
#define PAUSE_MICROSECONDS 100
#define MOST_PAUSES 10000

typedef int Entry(void*);

extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* owner);
extern void* dlopen(const char* path, int flags);
extern void* dlsym(void* library, const char* name);
extern char* getenv(const char* name);
extern int usleep(unsigned microseconds);

// How many threads are in an entry point. The load counts as one until the first of them takes over.
static int starting = 1;
static int just_loaded = 1;

static void wait_for_start(void) {
    int pauses = 0;
    while (__atomic_load_n(&starting, __ATOMIC_ACQUIRE) > 0 && pauses++ < MOST_PAUSES) usleep(PAUSE_MICROSECONDS);
    // NVTX has a few instructions left after an entry point returns.
    if (pauses > 0) usleep(PAUSE_MICROSECONDS);
}

static void forget_other_threads(void) { starting = just_loaded = 0; }

__attribute__((constructor)) static void hold_forks(void) {
    __register_atfork(wait_for_start, 0, forget_other_threads, 0);
}

static Entry* find(const char* name) {
    const char* own = getenv("NVTX_INJECTION64_PATH");
    char path[MAX_PATH];
    unsigned long length = 0;
    for (; own && own[length] && length < sizeof path; length++) path[length] = own[length];
    if (length < sizeof SUFFIX) return 0;
    path[length - (sizeof SUFFIX - 1)] = 0;
    void* recorder = dlopen(path, RTLD_LAZY);
    return recorder ? (Entry*)dlsym(recorder, name) : 0;
}

static int pass_on(const char* name, void* argument) {
    if (!__atomic_exchange_n(&just_loaded, 0, __ATOMIC_ACQ_REL)) __atomic_add_fetch(&starting, 1, __ATOMIC_ACQ_REL);
    Entry* entry = find(name);
    int result = entry ? entry(argument) : 0;
    __atomic_sub_fetch(&starting, 1, __ATOMIC_ACQ_REL);
    return result;
}

int InitializeInjectionNvtx2(void* get_table) { return pass_on("InitializeInjectionNvtx2", get_table); }

int InitializeInjectionNvtxExtension(void* extension) {
    return pass_on("InitializeInjectionNvtxExtension", extension);
}
