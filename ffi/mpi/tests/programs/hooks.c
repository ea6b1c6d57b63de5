/* Loading UCX leaves earlier memory hooks working, and UCX hears of unmappings or keeps no cache.
 * With an argument the hook is the program's own, and otherwise Open MPI's. */
#include "check.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucm/api/ucm.h>
#include <unistd.h>

static void *volatile watched;
static volatile int host_heard, ucx_heard;

static void host_hears(void *base, size_t len, void *state, bool from_allocator) {
    (void)len, (void)state, (void)from_allocator;
    host_heard += base == watched;
}

static void ucx_hears(ucm_event_type_t type, ucm_event_t *event, void *state) {
    (void)type, (void)state;
    ucx_heard += event->vm_unmapped.address == watched;
}

static int own_munmap(void *base, size_t len) {
    host_heard += base == watched;
    return syscall(SYS_munmap, base, len);
}

/* Overwrites the start of munmap with a jump, as libfabric does. */
static void hook_munmap(void) {
#ifdef __x86_64__
    unsigned char jump[] = {0x48, 0xb8, [10] = 0xff, 0xe0};
    enum { TARGET = 2 };
#else
    unsigned char jump[16] = {0x50, 0, 0, 0x58, 0, 2, 0x1f, 0xd6};
    enum { TARGET = 8 };
#endif
    char *code = dlsym(RTLD_NEXT, "munmap");
    uintptr_t target = (uintptr_t)own_munmap, skew = (uintptr_t)code % sysconf(_SC_PAGESIZE);
    memcpy(jump + TARGET, &target, sizeof target);
    CHECK(mprotect(code - skew, skew + sizeof jump, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    memcpy(code, jump, sizeof jump);
    __builtin___clear_cache(code, code + sizeof jump);
}

int main(int argc, char **argv) {
    (void)argv;
    bool is_own = argc > 1;
    if (is_own) hook_munmap();
    start();
    MPI_Win win;
    allocate(8, 1, &win);
    CHECK(!getenv("UCX_MEM_EVENTS"));
    if (!is_own) {
        int (*listen)(void *, void *) = dlsym(RTLD_DEFAULT, "opal_mem_hooks_register_release");
        CHECK(listen && listen(host_hears, NULL) == 0);
    }

    /* A registration cache starts with this call, and UCX does without one if it fails. */
    void *ucm = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
    CHECK(ucm);
    __typeof__(ucm_set_event_handler) *subscribe = dlsym(ucm, "ucm_set_event_handler");
    bool has_cache = subscribe(UCM_EVENT_VM_UNMAPPED, 0, ucx_hears, NULL) == UCS_OK;
    CHECK(has_cache == !is_own);

    watched = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    host_heard = ucx_heard = 0;
    munmap(watched, 1 << 20);
    CHECK(host_heard == 1 && ucx_heard == has_cache);
    MPI_Win_free(&win);
    MPI_Finalize();
    return 0;
}
