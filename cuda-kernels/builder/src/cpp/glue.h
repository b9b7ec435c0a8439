// The fixed part of the C++ that stands between one build's objects and Rust.
//
// nvcc's code tells the runtime the host address of each kernel and variable before `main`. The
// builder has it call the functions here instead, which note each address for Rust and pass the
// call on. That reaches every kernel, including those that no other code could name.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>

extern "C" {
void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
void __cudaRegisterFunction(void **, const char *, char *, const char *, int, void *, void *, void *, void *, int *);
void __cudaRegisterVar(void **, char *, char *, const char *, int, std::size_t, int, int);
}

namespace {

struct Symbol {
    const char *name;
    bool is_variable;
    std::size_t size;
    int is_constant;
};

// One source file. Its symbols are sorted by name, and each has an entry in `addresses`.
struct File {
    const Symbol *symbols;
    std::size_t count;
    const void **addresses;

    void note(const char *name, const void *address) const {
        const auto compare = [](const void *wanted, const void *symbol) {
            return std::strcmp(static_cast<const char *>(wanted), static_cast<const Symbol *>(symbol)->name);
        };
        if (const void *found = std::bsearch(name, symbols, count, sizeof(Symbol), compare)) {
            addresses[static_cast<const Symbol *>(found) - symbols] = address;
        }
    }

    // nvcc registers what one architecture has. The rest is registered here. Any address will do
    // as a key, so each symbol takes that of its own entry.
    void finish(void **handle) const {
        for (std::size_t i = 0; i < count; ++i) {
            if (addresses[i]) continue;
            const Symbol &symbol = symbols[i];
            char *key = reinterpret_cast<char *>(&addresses[i]), *name = const_cast<char *>(symbol.name);
            addresses[i] = key;
            if (symbol.is_variable) {
                __cudaRegisterVar(handle, key, name, name, 0, symbol.size, symbol.is_constant, 0);
            } else {
                __cudaRegisterFunction(handle, key, name, name, -1, nullptr, nullptr, nullptr, nullptr, nullptr);
            }
        }
        __cudaRegisterFatBinaryEnd(handle);
    }
};

// The form in which the runtime takes a fatbin.
struct FatbinWrapper {
    int magic, version;
    const void *fatbin, *unused;
};

// The status of the first launch that failed in the host function that this thread is running.
thread_local int failed_launch;

inline int note_launch(int status) {
    if (!failed_launch) failed_launch = status;
    return status;
}

using Thunk = void(void *stream, void *const *args, void *result);

inline int guard(Thunk *thunk, void *stream, void *const *args, void *result, const char **thrown) {
    thread_local char text[512];
    failed_launch = 0;
    try {
        thunk(stream, args, result);
    } catch (const std::exception &exception) {
        std::snprintf(text, sizeof text, "%s", exception.what());
        *thrown = text;
    } catch (...) {
        *thrown = "it is not a std::exception";
    }
    return failed_launch;
}

}  // namespace

struct Dim3 {
    unsigned x, y, z;
};

// For a file that nvcc compiled to an object. Naming its anchor makes the linker take that object.
#define OBJECT(unit)                                                                                       \
    extern "C" int unit##_anchor;                                                                          \
    int *unit##_keep = &unit##_anchor;                                                                     \
    extern "C" void unit##_register_function(void **handle, const char *host, char *device,                \
                                             const char *name, int limit, void *thread, void *block,       \
                                             void *block_size, void *grid_size, int *warp) {               \
        unit.note(name, host);                                                                             \
        __cudaRegisterFunction(handle, host, device, name, limit, thread, block, block_size, grid_size, warp); \
    }                                                                                                      \
    extern "C" void unit##_register_variable(void **handle, char *host, char *device, const char *name,    \
                                             int external, std::size_t size, int constant, int global) {   \
        unit.note(name, host);                                                                             \
        __cudaRegisterVar(handle, host, device, name, external, size, constant, global);                   \
    }                                                                                                      \
    extern "C" void unit##_register_end(void **handle) { unit.finish(handle); }

// For a file that has device code only. Rust holds its fatbin, and calls this before `main`.
#define FATBIN(unit)                                                 \
    extern "C" void unit##_register(const void *fatbin) {            \
        static FatbinWrapper wrapper;                                \
        static void **handle;                                        \
        if (handle) return;                                          \
        wrapper = {0x466243b1, 1, fatbin, nullptr};                  \
        handle = __cudaRegisterFatBinary(&wrapper);                  \
        unit.finish(handle);                                         \
        std::atexit([] { __cudaUnregisterFatBinary(handle); });      \
    }

// The objects launch through these, so a failure is known even if their own code clears it.
#define LAUNCH(ours, real)                                                                                   \
    extern "C" int real(const void *, Dim3, Dim3, void **, std::size_t, void *);                             \
    extern "C" int ours(const void *kernel, Dim3 grid, Dim3 block, void **args, std::size_t shared, void *stream) { \
        return note_launch(real(kernel, grid, block, args, shared, stream));                                 \
    }

#define LAUNCH_WITH_CONFIG(ours, real)                                         \
    extern "C" int real(const void *, const void *, void **);                  \
    extern "C" int ours(const void *config, const void *kernel, void **args) { \
        return note_launch(real(config, kernel, args));                        \
    }

#define GUARD(name)                                                                                       \
    extern "C" int name(Thunk *thunk, void *stream, void *const *args, void *result, const char **thrown) { \
        return guard(thunk, stream, args, result, thrown);                                                \
    }
