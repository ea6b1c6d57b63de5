/* libonesided_heap.so, which `onesided run --share-heap` loads ahead of all else.
 *
 * It hands large blocks to the shim's heap, which neighbours can map. Small ones, and those that the
 * heap cannot give, go to the allocator that the program would have had. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The heap allocates smaller blocks for itself, which must not come back to it. */
enum { LARGE = 8 << 10 };

/* From ../src/heap.rs. They are null in a process that has lost the shim from its LD_PRELOAD. */
#define FROM_SHIM __attribute__((weak))
FROM_SHIM void onesided_heap_start(void);
FROM_SHIM bool onesided_heap_holds(void *block);
FROM_SHIM void *onesided_heap_allocate(size_t size, size_t alignment, bool zeroed);
FROM_SHIM void *onesided_heap_resize(void *block, size_t size);
FROM_SHIM size_t onesided_heap_size(void *block);
FROM_SHIM void onesided_heap_free(void *block);

static struct {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    size_t (*malloc_usable_size)(void *);
    void (*free)(void *);
} next;

/* The first call comes before there is a second thread, since making one allocates. */
static enum { NEW, SEARCHING, READY } state;

static __attribute__((cold, noinline)) bool start(void) {
    if (state == SEARCHING) return false;
    state = SEARCHING;
#define FIND(name) next.name = (__typeof__(next.name))dlsym(RTLD_NEXT, #name)
    FIND(malloc), FIND(calloc), FIND(realloc), FIND(memalign), FIND(aligned_alloc);
    FIND(posix_memalign), FIND(malloc_usable_size), FIND(free);
    state = READY;
    if (onesided_heap_start) onesided_heap_start();
    return true;
}

/* False inside dlsym, which in older C libraries asks for a buffer that it can do without. */
static inline bool is_ready(void) { return state == READY || start(); }

static inline bool is_shared(void *block) { return onesided_heap_holds && onesided_heap_holds(block); }

/* Null if the request is for the next allocator, which also knows what to do about a bad alignment. */
static inline void *shared(size_t size, size_t alignment, bool zeroed) {
    if (size < LARGE || !onesided_heap_allocate || !alignment || alignment & (alignment - 1)) return NULL;
    int before = errno;
    void *block = onesided_heap_allocate(size, alignment, zeroed);
    errno = before;
    return block;
}

void *malloc(size_t size) { return is_ready() ? shared(size, 1, false) ?: next.malloc(size) : NULL; }

void *calloc(size_t count, size_t each) {
    size_t size;
    if (__builtin_mul_overflow(count, each, &size)) size = 0;
    return is_ready() ? shared(size, 1, true) ?: next.calloc(count, each) : NULL;
}

void *memalign(size_t alignment, size_t size) {
    return is_ready() ? shared(size, alignment, false) ?: next.memalign(alignment, size) : NULL;
}

void *aligned_alloc(size_t alignment, size_t size) {
    return is_ready() ? shared(size, alignment, false) ?: next.aligned_alloc(alignment, size) : NULL;
}

void *valloc(size_t size) { return memalign(getpagesize(), size); }

int posix_memalign(void **result, size_t alignment, size_t size) {
    if (!is_ready()) return ENOMEM;
    void *block = alignment >= sizeof(void *) ? shared(size, alignment, false) : NULL;
    if (!block) return next.posix_memalign(result, alignment, size);
    *result = block;
    return 0;
}

size_t malloc_usable_size(void *block) {
    if (is_shared(block)) return onesided_heap_size(block);
    return is_ready() ? next.malloc_usable_size(block) : 0;
}

void free(void *block) {
    if (is_shared(block)) {
        int before = errno;
        onesided_heap_free(block);
        errno = before;
    } else if (is_ready()) {
        next.free(block);
    }
}

/* Moves a block of `held` bytes from one allocator to the other, if `to` is not null. */
static void *move(void *block, size_t held, void *to, size_t size) {
    if (to) {
        memcpy(to, block, held < size ? held : size);
        free(block);
    }
    return to;
}

void *realloc(void *block, size_t size) {
    if (!block) return malloc(size);
    if (!is_shared(block)) {
        if (!is_ready()) return NULL;
        /* A large block is there because the heap had no room, and a copy would commit all of it. */
        size_t held = size < LARGE ? 0 : next.malloc_usable_size(block);
        void *to = held < 2 * LARGE ? shared(size, 1, false) : NULL;
        return move(block, held, to, size) ?: next.realloc(block, size);
    }
    if (size == 0) {
        free(block);
        return NULL;
    }
    int before = errno;
    void *resized = size < LARGE ? NULL : onesided_heap_resize(block, size);
    errno = before;
    return resized ?: move(block, onesided_heap_size(block), next.malloc(size), size);
}
