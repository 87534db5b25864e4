// A program whose arguments are its script. This file has the ops that need no CUDA.
#include <nvtx3/nvToolsExt.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "driver/driver.h"
#include "workload/ops.h"

using namespace standin;

namespace workload {

void fail(int status, const std::string& message) {
    fprintf(stderr, "workload: %s\n", message.c_str());
    driver::mark_exit();
    exit(status);
}

Op::Op(const std::string& argument) : argument_(argument), fields_(1) {
    for (char letter : argument) {
        if (letter == ',') {
            fields_.emplace_back();
        } else {
            fields_.back() += letter;
        }
    }
}

const std::string& Op::text(size_t index) const {
    if (index >= fields_.size()) reject("a field is missing");
    return fields_[index];
}

uint64_t Op::number(size_t index) const {
    const std::string& digits = text(index);
    if (digits.empty() || digits.find_first_not_of("0123456789") != digits.npos) {
        reject("a field is not a number");
    }
    return strtoull(digits.c_str(), nullptr, 10);
}

std::string Op::rest() const {
    text(1);
    return argument_.substr(name().size() + 1);
}

void Op::reject(const char* why) const { fail(kUsageStatus, argument_ + ": " + why); }

namespace {

using Cursor = std::vector<Op>::const_iterator;

void die(const Op& op) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    const std::string& how = op.text(1);
    if (how == "kill") raise(SIGKILL);
    if (how == "segv") raise(SIGSEGV);
    if (how == "abort") abort();
    if (how == "_exit") _exit(0);
    op.reject("expected kill, segv, abort or _exit");
}

void touch(const Op& op) {
    int file = open(op.rest().c_str(), O_WRONLY | O_CREAT, 0666);
    if (file < 0) fail(kFailureStatus, "cannot create " + op.rest());
    close(file);
}

void await(const Op& op) {
    // Bounded, so that a failed test leaves no process behind.
    for (int waited = 0; access(op.rest().c_str(), F_OK) != 0; waited++) {
        if (waited == 120'000) fail(kFailureStatus, op.rest() + " never appeared");
        sleep_for(kMillisecond);
    }
}

void print(const Op& op) {
    puts(op.rest().c_str());
    fflush(stdout);
}

void name_thread(const Op& op) { pthread_setname_np(pthread_self(), op.rest().c_str()); }

void leave(const Op& op) {
    driver::mark_exit();
    exit(op.number(1));
}

nvtxRangeId_t g_range;

const std::vector<Action> kProcessActions = {
    {"push", [](const Op& op) { nvtxRangePushA(op.rest().c_str()); }},
    {"pop", [](const Op&) { nvtxRangePop(); }},
    {"start", [](const Op& op) { g_range = nvtxRangeStartA(op.rest().c_str()); }},
    {"end", [](const Op&) { nvtxRangeEnd(g_range); }},
    {"mark", [](const Op& op) { nvtxMarkA(op.rest().c_str()); }},
    {"sleep", [](const Op& op) { sleep_for(op.number(1) * kMillisecond); }},
    {"print", print},
    {"name-thread", name_thread},
    {"touch", touch},
    {"await", await},
    {"die", die},
    {"exit", leave},
};

const Action& action_for(const Op& op) {
    for (const auto* table : {&kProcessActions, &kCudaActions, &kLaunchActions, &kRivalActions, &kSharingActions}) {
        for (const Action& action : *table) {
            if (op.name() == action.name) return action;
        }
    }
    op.reject("unknown op");
}

bool opens_block(const Op& op) {
    return op.name() == "fork" || op.name() == "threads" || op.name() == "repeat" ||
           op.name() == "in-constructor";
}

Cursor matching_join(Cursor opener, Cursor end) {
    int depth = 0;
    for (Cursor op = opener; op != end; ++op) {
        depth += opens_block(*op) - (op->name() == "join");
        if (depth == 0) return op;
    }
    opener->reject("no matching join");
}

void run(Cursor begin, Cursor end);

void run_in_child(Cursor begin, Cursor end) {
    pid_t child = fork();
    if (child < 0) fail(kFailureStatus, "cannot fork");
    if (child == 0) {
        run(begin, end);
        exit(0);
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    if (WIFEXITED(status) && WEXITSTATUS(status) == kViolationStatus) _exit(kViolationStatus);
}

void run_in_constructor(Cursor begin, Cursor end) {
    static Cursor first, last;
    first = begin;
    last = end;
    driver::in_constructor = [] { run(first, last); };
    auto path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("constructor.so");
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) fail(kFailureStatus, dlerror());
    dlclose(library);
}

void run_block(const Op& opener, Cursor begin, Cursor end) {
    if (opener.name() == "in-constructor") return run_in_constructor(begin, end);
    if (opener.name() == "fork") return run_in_child(begin, end);
    std::vector<std::thread> threads;
    for (uint64_t left = opener.number(1); left > 0; left--) {
        if (opener.name() == "threads") {
            threads.emplace_back(run, begin, end);
        } else {
            run(begin, end);
        }
    }
    for (std::thread& thread : threads) thread.join();
}

// The ops that follow become the new program's arguments.
[[noreturn]] void replace_image(Cursor op, Cursor end) {
    std::vector<std::string> words{op->rest()};
    while (++op != end) words.push_back(op->name() + (op->field_count() ? "," + op->rest() : ""));
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execv(arguments[0], arguments.data());
    fail(kFailureStatus, "cannot execute " + words[0]);
}

void run(Cursor begin, Cursor end) {
    for (Cursor op = begin; op != end; ++op) {
        if (opens_block(*op)) {
            Cursor join = matching_join(op, end);
            run_block(*op, op + 1, join);
            op = join;
        } else if (op->name() == "exec") {
            replace_image(op, end);
        } else {
            action_for(*op).run(*op);
        }
    }
}

}  // namespace
}  // namespace workload

int main(int count, char** arguments) {
    const std::vector<workload::Op> ops(arguments + 1, arguments + count);
    workload::run(ops.begin(), ops.end());
}
