// onesided: one-sided communication (RMA) over UCX, modelled on MPI windows.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Rules for all functions:
//
// - A call that can fail returns an onesided_status, and onesided_error_message() tells why.
//   A call that is refused sends nothing, and leaves the window usable.
// - A null pointer gives ONESIDED_ERR_ARGUMENT, unless the pointer is described as optional, or has
//   no items. `config`, `options` and an operation's `request` are always optional. The functions
//   that return void accept null. Any other pointer must be valid and aligned for its type; the
//   data of an operation may have any alignment.
// - Lengths are in bytes. A displacement is in the target's units, which are bytes by default.
// - Threads may share every handle but a request and a configuration. None may use a handle while
//   another frees it.
// - An options struct begins with its own size, so that later versions can add fields. Zero is
//   every other field's default:
//       onesided_wait_options options = {.struct_size = sizeof options, .timeout_ns = 1000000};

#ifndef ONESIDED_H
#define ONESIDED_H

// Generated from the Rust source by `make header`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Stands for every rank in `onesided_flush_with` and `onesided_drain`.
#define ONESIDED_ALL_RANKS 4294967295

// The number of notification counters that each rank has in each window.
#define ONESIDED_NOTIFY_COUNTERS 16

// Exposes memory and opens that of other processes, with no launcher and no collective call. A
// thread serves its peers, which may join, leave and die at any time. docs/agents.md says what a
// handle's secret protects.
typedef struct onesided_agent onesided_agent;

// Elements along one or more axes, dealt to the ranks of a group, which reach all of them with no
// epoch. Its calls count in elements and in row-major order, and keep no buffer past their return.
// One bad index refuses the whole call, and one that times out has written nothing. Buffers may lie
// in the array's own memory.
typedef struct onesided_array onesided_array;

// A checked list of transfers between one local buffer and one rank's memory. It may be issued
// any number of times, and freed while in flight.
typedef struct onesided_batch onesided_batch;

// A numbered list of blocks in any regions of one agent.
typedef struct onesided_blocks onesided_blocks;

// Settings for `onesided_init`. They win over the `ONESIDED_*` environment variables.
typedef struct onesided_config onesided_config;

// A region that an agent exposes.
typedef struct onesided_exposed onesided_exposed;

// A pattern of bytes in memory, like an MPI datatype without the element type. It never changes,
// and may be freed while layouts made from it, or operations that use it, live on.
typedef struct onesided_layout onesided_layout;

// Memory from `onesided_memory_allocate`.
typedef struct onesided_memory onesided_memory;

// The bytes by which others connect to an agent.
typedef struct onesided_metadata onesided_metadata;

// Bytes from another agent.
typedef struct onesided_notification onesided_notification;

// Another agent, with the regions that its metadata has named.
typedef struct onesided_peer onesided_peer;

// A region that was opened by its handle. Its operations are those of a window, less the rank, and
// need no epoch. Offsets count bytes. A request is complete when its operation has taken effect at
// the owner; without one, a flush tells.
typedef struct onesided_remote onesided_remote;

// Tells when one operation is complete here: its origin buffer may be reused, and its result has
// arrived. The call that reports this frees the request and sets the caller's pointer to null,
// which later tests and waits pass over. If that call fails, a null pointer still means that the
// buffers are released. One thread at a time may use a request.
typedef struct onesided_request onesided_request;

// Moves picked blocks between an agent and one peer, as one request. It can be posted again whenever
// it is over. Revoking one of its local regions fails it, and frees that memory.
typedef struct onesided_transfer onesided_transfer;

// Memory that each rank of a group exposes to the others.
typedef struct onesided_window onesided_window;

// A group of ranks on one runtime.
typedef struct onesided_world onesided_world;

// The outcome of a call: `ONESIDED_OK` or an `ONESIDED_ERR_*`. Later versions may add errors.
typedef int32_t onesided_status;

// Gathers `len` bytes from each rank into `all`, in rank order, as `MPI_Allgather` does.
// Returns 0 on success.
typedef int (*onesided_allgather_fn)(void *context, const void *mine, void *all, size_t len);

// A question that the runtime puts to the program during a wait.
typedef bool (*onesided_poll_fn)(void *context);

// How a thread waits: an `ONESIDED_WAIT_*`.
typedef uint32_t onesided_wait_mode;

// Options of one wait. A null pointer stands for the defaults.
typedef struct {
    // `sizeof(onesided_wait_options)`.
    size_t struct_size;
    // Nanoseconds after which the wait fails with `ONESIDED_ERR_TIMEOUT`; 0 for the setting
    // `ONESIDED_TIMEOUT`.
    uint64_t timeout_ns;
    // How to wait.
    onesided_wait_mode mode;
    // Zero.
    uint32_t reserved;
} onesided_wait_options;

// The type of the values that an accumulate or atomic works on, such as `ONESIDED_F64`.
typedef uint32_t onesided_element;

// How an accumulate combines the origin's value with the target's, such as `ONESIDED_SUM`.
typedef uint32_t onesided_op;

// How an array's elements are dealt to the ranks: an `ONESIDED_DISTRIBUTION_*`.
typedef uint32_t onesided_distribution;

// How a window will be used: 0, or `ONESIDED_HINT_*` joined by `|`.
typedef uint32_t onesided_hints;

// Options of a new window. A null pointer stands for the defaults.
typedef struct {
    // `sizeof(onesided_window_options)`.
    size_t struct_size;
    // Bytes per displacement in this rank's memory; 0 means 1.
    size_t unit;
    // How the window will be used.
    onesided_hints hints;
    // Zero.
    uint32_t reserved;
} onesided_window_options;

// How operations reach a peer: an `ONESIDED_ROUTE_*`. Later versions may add routes.
typedef uint32_t onesided_route;

// The kind of a window lock: an `ONESIDED_LOCK_*`.
typedef uint32_t onesided_lock_kind;

// Promises that save work in a synchronisation: 0, or `ONESIDED_ASSERT_*` joined by `|`.
typedef uint32_t onesided_assert;

// The bytes that one side of an operation covers, counted from its pointer or displacement.
typedef struct {
    // What is repeated; null for single bytes.
    const onesided_layout *layout;
    // How often, at steps of the layout's extent.
    size_t count;
    // Unless 0, only this many of the first bytes move.
    size_t limit;
} onesided_shape;

// Options of a new batch. A null pointer stands for the defaults.
typedef struct {
    // `sizeof(onesided_batch_options)`.
    size_t struct_size;
    // Bytes per step in the offsets and lengths of the entries; 0 means 1.
    size_t unit;
    // How many entries are handed to the network together; 0 lets the runtime choose.
    size_t post_size;
    // The length of every entry, in place of the array `lengths`; 0 leaves it to that.
    size_t length;
} onesided_batch_options;

// What the peers that open a region may do to it: an `ONESIDED_ACCESS_*`.
typedef uint32_t onesided_access;

// A region, by the address that it has in its owner's process.
typedef struct {
    // Where it starts.
    size_t address;
    // Its size in bytes.
    size_t len;
} onesided_range;

// `count` blocks of `len` bytes, `stride` bytes apart.
typedef struct {
    // Where the first block starts, in its owner's process.
    size_t address;
    // The bytes in each block.
    size_t len;
    // The distance from the start of one block to that of the next.
    size_t stride;
    // How many blocks there are.
    size_t count;
} onesided_block_run;

// Which way a transfer goes: an `ONESIDED_DIRECTION_*`.
typedef uint32_t onesided_direction;

// The call succeeded.
#define ONESIDED_OK 0

// A rank is outside the group, or is listed twice.
#define ONESIDED_ERR_RANK 1

// An access reaches outside the target's memory, or its offset overflows.
#define ONESIDED_ERR_RANGE 2

// The call is not allowed in the window's current epoch.
#define ONESIDED_ERR_EPOCH 3

// The element type is unknown, or does not fit the operation or the layout.
#define ONESIDED_ERR_TYPE 4

// The reduction is unknown, or not defined for the element type.
#define ONESIDED_ERR_OP 5

// A layout overflows, nests too deeply, or differs in size from its counterpart.
#define ONESIDED_ERR_LAYOUT 6

// An attachment overlaps another, or a detached address is not attached.
#define ONESIDED_ERR_ATTACH 7

// This kind of window does not offer the call.
#define ONESIDED_ERR_WINDOW_KIND 8

// Any other bad argument, such as a null pointer.
#define ONESIDED_ERR_ARGUMENT 9

// A setting is not understood, or differs between ranks.
#define ONESIDED_ERR_SETTING 10

// The ranks could not find each other at start-up.
#define ONESIDED_ERR_BOOTSTRAP 11

// UCX is missing, or reported a failure.
#define ONESIDED_ERR_TRANSPORT 12

// Memory, shared memory or descriptors ran out.
#define ONESIDED_ERR_RESOURCE 13

// A rank that the call depends on has died. `onesided_error_rank` names it.
#define ONESIDED_ERR_PEER_FAILED 14

// A wait ran out of time. It cancelled nothing, and may be repeated.
#define ONESIDED_ERR_TIMEOUT 15

// The idle hook interrupted a wait. It cancelled nothing, and may be repeated.
#define ONESIDED_ERR_INTERRUPTED 16

// A peer speaks another wire version, or sent a malformed message.
#define ONESIDED_ERR_PROTOCOL 17

// A bug in the library. The state of the job is unknown.
#define ONESIDED_ERR_INTERNAL 18

// A write or an atomic was aimed at memory that may only be read.
#define ONESIDED_ERR_ACCESS 19

// A handle is truncated, corrupt or foreign, or its secret is wrong.
#define ONESIDED_ERR_HANDLE 20

// The owner has revoked the region.
#define ONESIDED_ERR_REVOKED 21

// The program has cancelled the transfer.
#define ONESIDED_ERR_CANCELLED 22

// Each rank owns one range or tile.
#define ONESIDED_DISTRIBUTION_BLOCK 0

// The ranks take turns along each axis.
#define ONESIDED_DISTRIBUTION_CYCLIC 1

// `int8_t`.
#define ONESIDED_I8 0

// `int16_t`.
#define ONESIDED_I16 1

// `int32_t`.
#define ONESIDED_I32 2

// `int64_t`.
#define ONESIDED_I64 3

// `__int128`.
#define ONESIDED_I128 4

// `uint8_t`, and plain bytes.
#define ONESIDED_U8 5

// `uint16_t`.
#define ONESIDED_U16 6

// `uint32_t`.
#define ONESIDED_U32 7

// `uint64_t`.
#define ONESIDED_U64 8

// `unsigned __int128`.
#define ONESIDED_U128 9

// `float`.
#define ONESIDED_F32 10

// `double`.
#define ONESIDED_F64 11

// `long double`.
#define ONESIDED_LONG_DOUBLE 12

// `float _Complex`.
#define ONESIDED_COMPLEX_F32 13

// `double _Complex`.
#define ONESIDED_COMPLEX_F64 14

// `long double _Complex`.
#define ONESIDED_COMPLEX_LONG_DOUBLE 15

// `bool`.
#define ONESIDED_BOOL 16

// `struct { float value; int index; }`.
#define ONESIDED_F32_INDEX 17

// `struct { double value; int index; }` without its tail padding: 12 bytes.
#define ONESIDED_F64_INDEX 18

// `struct { int16_t value; int index; }`. The hole between the two is never written.
#define ONESIDED_I16_INDEX 19

// `struct { int32_t value; int index; }`.
#define ONESIDED_I32_INDEX 20

// `struct { int64_t value; int index; }` without its tail padding: 12 bytes.
#define ONESIDED_I64_INDEX 21

// `struct { long double value; int index; }` without its tail padding: 20 bytes.
#define ONESIDED_LONG_DOUBLE_INDEX 22

// `struct { float value, index; }`.
#define ONESIDED_F32_PAIR 23

// `struct { double value, index; }`.
#define ONESIDED_F64_PAIR 24

// `_Float16`.
#define ONESIDED_F16 25

// bfloat16: the upper half of a `float`.
#define ONESIDED_BF16 26

// A float of 8 bits, in any format. Only `ONESIDED_REPLACE` and `ONESIDED_NO_OP` take it.
#define ONESIDED_F8 27

// Adds. Integers wrap.
#define ONESIDED_SUM 0

// Multiplies. Integers wrap.
#define ONESIDED_PRODUCT 1

// Keeps the smaller.
#define ONESIDED_MIN 2

// Keeps the larger.
#define ONESIDED_MAX 3

// Logical and.
#define ONESIDED_LOGICAL_AND 4

// Logical or.
#define ONESIDED_LOGICAL_OR 5

// True if exactly one is true.
#define ONESIDED_LOGICAL_XOR 6

// Bitwise and.
#define ONESIDED_BIT_AND 7

// Bitwise or.
#define ONESIDED_BIT_OR 8

// Bitwise exclusive or.
#define ONESIDED_BIT_XOR 9

// Keeps the smaller value with its index; of equal values, the smaller index.
#define ONESIDED_MIN_LOC 10

// Keeps the larger value with its index; of equal values, the smaller index.
#define ONESIDED_MAX_LOC 11

// Stores the origin's value.
#define ONESIDED_REPLACE 12

// Leaves the target as it is: an atomic read, in a fetching call.
#define ONESIDED_NO_OP 13

// A lock that any number of ranks may hold together.
#define ONESIDED_LOCK_SHARED 0

// A lock that excludes all others.
#define ONESIDED_LOCK_EXCLUSIVE 1

// No conflicting lock is held or asked for; or, for start and post, the post has already happened.
#define ONESIDED_ASSERT_NO_CHECK 1

// This rank has not stored to its window since the last synchronisation.
#define ONESIDED_ASSERT_NO_STORE 2

// Nobody writes to this rank's window before the next synchronisation.
#define ONESIDED_ASSERT_NO_PUT 4

// The fence completes no operation. All ranks say so, or none.
#define ONESIDED_ASSERT_NO_PRECEDE 8

// The fence starts no epoch. All ranks say so, or none.
#define ONESIDED_ASSERT_NO_SUCCEED 16

// Accumulates from one origin need not apply in the order of issue.
#define ONESIDED_HINT_UNORDERED_ACCUMULATES 1

// Every accumulate is one aligned 4- or 8-byte integer with a sum, a bitwise reduction, replace,
// no-op or compare-and-swap. These then take no lock, and others are refused.
#define ONESIDED_HINT_SINGLE_WORD_ATOMICS 2

// The segments of a shared window are 64-byte aligned instead of contiguous.
#define ONESIDED_HINT_PADDED_SEGMENTS 4

// Waits as the setting `ONESIDED_WAIT` says.
#define ONESIDED_WAIT_DEFAULT 0

// Spins, then yields, then sleeps.
#define ONESIDED_WAIT_ADAPTIVE 1

// Keeps its core busy.
#define ONESIDED_WAIT_SPIN 2

// Sleeps at once.
#define ONESIDED_WAIT_BLOCK 3

// Loads and stores through shared memory.
#define ONESIDED_ROUTE_MAPPED 1

// UCX's put, get and atomics.
#define ONESIDED_ROUTE_RDMA 2

// Messages of many operations each, which the target applies.
#define ONESIDED_ROUTE_FRAMED 3

// Get, and notify.
#define ONESIDED_ACCESS_READ 1

// Put and accumulate too.
#define ONESIDED_ACCESS_READ_WRITE 2

// From the peer's blocks to the local ones.
#define ONESIDED_DIRECTION_READ 1

// From the local blocks to the peer's.
#define ONESIDED_DIRECTION_WRITE 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's latest failed call failed; empty if none has. The text stays valid until
// another call fails on this thread.
const char *onesided_error_message(void);

// The rank, as numbered in the whole job, that this thread's latest failed call found dead or
// waited for; -1 if the failure names none.
ptrdiff_t onesided_error_rank(void);

// Makes a configuration with nothing set.
onesided_status onesided_config_new(onesided_config **config);

// Sets an option as its environment variable would, such as `"ONESIDED_WAIT"` to `"spin"`.
onesided_status onesided_config_set(onesided_config *config, const char *name, const char *value);

// Frees a configuration.
void onesided_config_free(onesided_config *config);

// Joins the job that `mpirun` or `mpiexec` started, or starts a job of one rank. Collective.
// `config` is optional.
onesided_status onesided_init(const onesided_config *config, onesided_world **world);

// Starts a runtime among `size` processes that can already talk, such as the ranks of an MPI
// communicator. Collective. `allgather` runs only during this call. `config` is optional.
onesided_status onesided_init_with(const onesided_config *config,
                                   size_t rank,
                                   size_t size,
                                   onesided_allgather_fn allgather,
                                   void *context,
                                   onesided_world **world);

// Shuts the runtime down and, on success, frees `world`. Collective over the whole job.
onesided_status onesided_finalize(onesided_world *world);

// Ends the whole job with an exit status. Returns only if `world` is null. `message` is optional.
onesided_status onesided_abort(const onesided_world *world, int exit_status, const char *message);

// The caller's rank in the group.
onesided_status onesided_rank(const onesided_world *world, size_t *rank);

// The number of ranks in the group.
onesided_status onesided_size(const onesided_world *world, size_t *size);

// Makes the group whose rank `i` is `ranks[i]` of `world`. Each member calls it, and it waits for
// nobody. Groups of the same members whose collectives may run at once need different tags.
onesided_status onesided_subgroup(const onesided_world *world,
                                  const size_t *ranks,
                                  size_t count,
                                  uint64_t tag,
                                  onesided_world **subgroup);

// Frees the handle of a group, and waits for nobody. Windows over the group go on working.
void onesided_world_free(onesided_world *world);

// Moves the work of all windows forward, without blocking. The optional `progressed` tells
// whether there was any.
onesided_status onesided_progress(const onesided_world *world, bool *progressed);

// Drives progress until `done` returns true, asking it at least every millisecond. A timeout's
// message says that the call waited for `what`.
onesided_status onesided_wait_until(const onesided_world *world,
                                    const char *what,
                                    onesided_poll_fn done,
                                    void *context,
                                    const onesided_wait_options *options);

// Has every waiting thread of the program call `hook` at least every `period_ns` nanoseconds, with
// no lock held: to drive another library, or to look for a signal. If it returns false, the wait
// fails with `ONESIDED_ERR_INTERRUPTED`. A runtime takes one hook, and keeps it for good.
onesided_status onesided_set_idle_hook(const onesided_world *world,
                                       uint64_t period_ns,
                                       onesided_poll_fn hook,
                                       void *context);

// Returns once every rank of the group has called it.
onesided_status onesided_barrier(const onesided_world *world);

// Copies the `len` bytes of `root` to every rank. Collective: like the calls below, it fails on all
// ranks if one has a bad argument, or if their calls or arguments disagree. A call's input and
// output may overlap.
onesided_status onesided_broadcast(const onesided_world *world,
                                   void *data,
                                   size_t len,
                                   size_t root);

// Gathers `len` bytes from each rank into `all`, in rank order.
onesided_status onesided_allgather(const onesided_world *world,
                                   const void *mine,
                                   size_t len,
                                   void *all);

// Replaces the `len` bytes of `data`, on every rank, with the reduction of all ranks' elements.
// `ONESIDED_REPLACE` and `ONESIDED_NO_OP` are not reductions.
onesided_status onesided_allreduce(const onesided_world *world,
                                   void *data,
                                   size_t len,
                                   onesided_element element,
                                   onesided_op op);

// As `onesided_allreduce`, but only the data of `root` changes.
onesided_status onesided_reduce(const onesided_world *world,
                                void *data,
                                size_t len,
                                onesided_element element,
                                onesided_op op,
                                size_t root);

// As `onesided_allreduce`, over the ranks up to and including this one.
onesided_status onesided_scan(const onesided_world *world,
                              void *data,
                              size_t len,
                              onesided_element element,
                              onesided_op op);

// As `onesided_allgather`, but only `root` receives. On the others, `all` is not used.
onesided_status onesided_gather(const onesided_world *world,
                                const void *mine,
                                size_t len,
                                void *all,
                                size_t root);

// As `onesided_gather`, with `lens[i]` bytes from rank `i`, which follow each other in `all`.
// Only `root` uses `lens`.
onesided_status onesided_gatherv(const onesided_world *world,
                                 const void *mine,
                                 size_t len,
                                 void *all,
                                 const size_t *lens,
                                 size_t root);

// As `onesided_gatherv`, to every rank.
onesided_status onesided_allgatherv(const onesided_world *world,
                                    const void *mine,
                                    size_t len,
                                    void *all,
                                    const size_t *lens);

// Sends the `i`th `len` bytes of `data` to rank `i`, and receives that rank's into the `i`th `len`
// bytes of `result`.
onesided_status onesided_alltoall(const onesided_world *world,
                                  const void *data,
                                  size_t len,
                                  void *result);

// Sends `lens[i]` bytes to rank `i`, and receives `result_lens[i]` from it. The parts follow each
// other in both buffers.
onesided_status onesided_alltoallv(const onesided_world *world,
                                   const void *data,
                                   const size_t *lens,
                                   void *result,
                                   const size_t *result_lens);

// Creates an array of zeros, with `shape[i]` elements along each of its `axes`. Collective, with
// the same arguments on every rank; it fails on all or on none.
onesided_status onesided_array_create(const onesided_world *world,
                                      size_t axes,
                                      const size_t *shape,
                                      onesided_element element,
                                      onesided_distribution distribution,
                                      onesided_array **array);

// Frees the array and, on success, its handle. Collective.
onesided_status onesided_array_free(onesided_array *array);

// Finds the rank that owns the element at `index`, and the element's offset in that rank's part.
// Both outputs are optional.
onesided_status onesided_array_locate(const onesided_array *array,
                                      size_t index,
                                      size_t *rank,
                                      size_t *offset);

// Finds this rank's part, which along axis `i` has `counts[i]` indices, `steps[i]` apart from
// `starts[i]` on. All outputs are optional. Put an `onesided_array_sync` between loads or stores
// there and the operations that they would race with.
onesided_status onesided_array_local(const onesided_array *array,
                                     void **base,
                                     size_t *starts,
                                     size_t *counts,
                                     size_t *steps);

// Reads the tile that has `counts[i]` indices from `starts[i]` on along axis `i`, whoever owns it,
// and waits for it.
onesided_status onesided_array_get(const onesided_array *array,
                                   const size_t *starts,
                                   const size_t *counts,
                                   void *result);

// Writes a tile. It is visible after `onesided_array_flush` or `onesided_array_sync`.
onesided_status onesided_array_put(const onesided_array *array,
                                   const size_t *starts,
                                   const size_t *counts,
                                   const void *data);

// As `onesided_array_put`, but combines each element atomically with the one that is there.
onesided_status onesided_array_accumulate(const onesided_array *array,
                                          const size_t *starts,
                                          const size_t *counts,
                                          const void *data,
                                          onesided_op op);

// Reads the element at each of `count` indices, and waits for them.
onesided_status onesided_array_gather(const onesided_array *array,
                                      const size_t *indices,
                                      size_t count,
                                      void *result);

// Combines each of `count` values into the element at its index, atomically and in order.
onesided_status onesided_array_scatter(const onesided_array *array,
                                       const size_t *indices,
                                       size_t count,
                                       const void *values,
                                       onesided_op op);

// Waits until this rank's writes are visible to all.
onesided_status onesided_array_flush(const onesided_array *array);

// Waits until every rank has called it, and all their writes and stores are visible. Collective.
onesided_status onesided_array_sync(const onesided_array *array);

// Creates a window over `len` new, zeroed, 64-byte aligned bytes: the fastest kind. Collective;
// `len` may differ between ranks, and be 0. Like all creations, it fails on all ranks or on none.
onesided_status onesided_window_allocate(const onesided_world *world,
                                         size_t len,
                                         const onesided_window_options *options,
                                         onesided_window **window);

// As `onesided_window_allocate`, among ranks of one host that load from and store to each other's
// memory. The segments follow each other in rank order; `onesided_window_segment_of` finds them.
onesided_status onesided_window_allocate_shared(const onesided_world *world,
                                                size_t len,
                                                const onesided_window_options *options,
                                                onesided_window **window);

// Creates a window over the caller's memory, which must stay valid until the window is freed.
// Collective.
onesided_status onesided_window_expose(const onesided_world *world,
                                       void *base,
                                       size_t len,
                                       const onesided_window_options *options,
                                       onesided_window **window);

// Creates a window without memory, for `onesided_window_attach`. A displacement in it is an
// address at the target. Collective.
onesided_status onesided_window_dynamic(const onesided_world *world,
                                        const onesided_window_options *options,
                                        onesided_window **window);

// Stands in for a creation that this rank cannot go through with: the other ranks' calls fail,
// and so does this one, with `ONESIDED_ERR_ARGUMENT` and the optional `reason` as the message.
onesided_status onesided_window_refuse(const onesided_world *world, const char *reason);

// Frees a window and the memory that it allocated. Collective, outside any epoch. After a failure
// the handle is still valid.
onesided_status onesided_window_free(onesided_window *window);

// Frees the handle alone, and waits for nobody: for a window with a dead rank. Its memory stays
// exposed until the process exits.
void onesided_window_abandon(onesided_window *window);

// The start of this rank's memory in the window.
onesided_status onesided_window_base(const onesided_window *window, void **base);

// The memory of `rank`: its bytes, its bytes per displacement, and its address in this process,
// which is null unless it can be loaded and stored directly. All outputs are optional.
onesided_status onesided_window_segment_of(const onesided_window *window,
                                           size_t rank,
                                           size_t *len,
                                           size_t *unit,
                                           void **base);

// Names the window in this rank's errors, watchdog reports and profile. The name is copied. Local.
onesided_status onesided_window_set_name(const onesided_window *window, const char *name);

// The route that this window takes to `rank`.
onesided_status onesided_window_route_to(const onesided_window *window,
                                         size_t rank,
                                         onesided_route *route);

// Exposes memory in a dynamic window. It must stay valid until it is detached. Local.
onesided_status onesided_window_attach(const onesided_window *window, void *base, size_t len);

// Withdraws the memory that was attached at `base`. Local.
onesided_status onesided_window_detach(const onesided_window *window, const void *base);

// Allocates `len` zeroed, 64-byte aligned bytes at `*base` that other ranks of the host can map,
// so that a window created over them is as fast as an allocated one. Local.
onesided_status onesided_memory_allocate(const onesided_world *world,
                                         size_t len,
                                         void **base,
                                         onesided_memory **memory);

// Frees memory. Free the windows over it first.
void onesided_memory_free(onesided_memory *memory);

// Starts an epoch of access to `rank`, which takes no part. A remote lock may be taken as late as
// the first operation needs it.
onesided_status onesided_lock(const onesided_window *window,
                              onesided_lock_kind kind,
                              size_t rank,
                              onesided_assert asserts);

// Completes the operations to `rank` and ends the epoch of `onesided_lock`.
onesided_status onesided_unlock(const onesided_window *window, size_t rank);

// Starts an epoch of shared access to every rank. Not collective.
onesided_status onesided_lock_all(const onesided_window *window, onesided_assert asserts);

// Completes all operations and ends the epoch of `onesided_lock_all`.
onesided_status onesided_unlock_all(const onesided_window *window);

// Waits until the operations to `rank` are complete here and visible there. Needs a lock.
onesided_status onesided_flush(const onesided_window *window, size_t rank);

// `onesided_flush` for every rank.
onesided_status onesided_flush_all(const onesided_window *window);

// Waits until the operations to `rank` are complete here: their origin buffers may be reused and
// their results have arrived. Needs a lock.
onesided_status onesided_flush_local(const onesided_window *window, size_t rank);

// `onesided_flush_local` for every rank.
onesided_status onesided_flush_local_all(const onesided_window *window);

// Any of the four flushes, with a wait mode and timeout of its own. `rank` may be
// `ONESIDED_ALL_RANKS`.
onesided_status onesided_flush_with(const onesided_window *window,
                                    size_t rank,
                                    bool local,
                                    const onesided_wait_options *options);

// As `onesided_flush_local`, in any epoch or none. `rank` may be `ONESIDED_ALL_RANKS`.
onesided_status onesided_drain(const onesided_window *window, size_t rank);

// Whether the runtime may still touch a buffer given to an operation on this window. Ask after a
// failed wait, before freeing such a buffer.
onesided_status onesided_holds_buffers(const onesided_window *window, bool *holds);

// Orders this rank's loads and stores of window memory with those of other ranks.
onesided_status onesided_sync(const onesided_window *window);

// Completes the operations of all ranks, and starts an epoch of access to all. Collective.
onesided_status onesided_fence(const onesided_window *window, onesided_assert asserts);

// Exposes this rank's memory to `count` ranks, until `onesided_wait`.
onesided_status onesided_post(const onesided_window *window,
                              const size_t *ranks,
                              size_t count,
                              onesided_assert asserts);

// Starts an epoch of access to `count` ranks, each of which calls `onesided_post`.
onesided_status onesided_start(const onesided_window *window,
                               const size_t *ranks,
                               size_t count,
                               onesided_assert asserts);

// Ends the epoch of `onesided_start`. Its operations are then complete here.
onesided_status onesided_complete(const onesided_window *window);

// Ends the epoch of `onesided_post`, once all its ranks have called `onesided_complete` and their
// operations are visible.
onesided_status onesided_wait(const onesided_window *window);

// As `onesided_wait` if that would not block; `done` tells whether the epoch has ended.
onesided_status onesided_test(const onesided_window *window, bool *done);

// Starts copying `len` bytes to `displacement` in the memory of `rank`. As in all operations,
// `request` is optional, and the buffers stay in use until the operation is complete here.
onesided_status onesided_put(const onesided_window *window,
                             const void *origin,
                             size_t len,
                             size_t rank,
                             size_t displacement,
                             onesided_request **request);

// `onesided_put` with shapes, which must all cover the same number of bytes.
onesided_status onesided_put_shaped(const onesided_window *window,
                                    const void *origin,
                                    const onesided_shape *origin_shape,
                                    size_t rank,
                                    size_t displacement,
                                    const onesided_shape *target_shape,
                                    onesided_request **request);

// Starts copying `len` bytes from `displacement` in the memory of `rank`.
onesided_status onesided_get(const onesided_window *window,
                             void *result,
                             size_t len,
                             size_t rank,
                             size_t displacement,
                             onesided_request **request);

// `onesided_get` with shapes, which must all cover the same number of bytes.
onesided_status onesided_get_shaped(const onesided_window *window,
                                    void *result,
                                    const onesided_shape *result_shape,
                                    size_t rank,
                                    size_t displacement,
                                    const onesided_shape *target_shape,
                                    onesided_request **request);

// Starts combining `len` bytes of elements into the memory of `rank`, each element atomically.
// Accumulates from one origin apply in order.
onesided_status onesided_accumulate(const onesided_window *window,
                                    const void *origin,
                                    size_t len,
                                    size_t rank,
                                    size_t displacement,
                                    onesided_element element,
                                    onesided_op op,
                                    onesided_request **request);

// `onesided_accumulate` with shapes, which must all cover the same number of bytes.
onesided_status onesided_accumulate_shaped(const onesided_window *window,
                                           const void *origin,
                                           const onesided_shape *origin_shape,
                                           size_t rank,
                                           size_t displacement,
                                           const onesided_shape *target_shape,
                                           onesided_element element,
                                           onesided_op op,
                                           onesided_request **request);

// As `onesided_accumulate`, and fetches the earlier values. `ONESIDED_NO_OP` ignores the origin.
onesided_status onesided_get_accumulate(const onesided_window *window,
                                        const void *origin,
                                        void *result,
                                        size_t len,
                                        size_t rank,
                                        size_t displacement,
                                        onesided_element element,
                                        onesided_op op,
                                        onesided_request **request);

// `onesided_get_accumulate` with shapes, which must all cover the same number of bytes.
onesided_status onesided_get_accumulate_shaped(const onesided_window *window,
                                               const void *origin,
                                               const onesided_shape *origin_shape,
                                               void *result,
                                               const onesided_shape *result_shape,
                                               size_t rank,
                                               size_t displacement,
                                               const onesided_shape *target_shape,
                                               onesided_element element,
                                               onesided_op op,
                                               onesided_request **request);

// `onesided_get_accumulate` of one element. `origin` may be reused at once, and `ONESIDED_NO_OP`
// ignores it. The result arrives by the next flush.
onesided_status onesided_fetch_and_op(const onesided_window *window,
                                      const void *origin,
                                      void *result,
                                      size_t rank,
                                      size_t displacement,
                                      onesided_element element,
                                      onesided_op op);

// Atomically stores `desired` if the target's element equals `expected`, and fetches the earlier
// value. The two inputs may be reused at once. The result arrives by the next flush.
onesided_status onesided_compare_and_swap(const onesided_window *window,
                                          const void *expected,
                                          const void *desired,
                                          void *result,
                                          size_t rank,
                                          size_t displacement,
                                          onesided_element element);

// As `onesided_put`, and adds 1 to a counter of the target once the data is visible there.
onesided_status onesided_put_notify(const onesided_window *window,
                                    const void *origin,
                                    size_t len,
                                    size_t rank,
                                    size_t displacement,
                                    size_t counter);

// `onesided_put_notify` with shapes, which must cover the same number of bytes.
onesided_status onesided_put_notify_shaped(const onesided_window *window,
                                           const void *origin,
                                           const onesided_shape *origin_shape,
                                           size_t rank,
                                           size_t displacement,
                                           const onesided_shape *target_shape,
                                           size_t counter);

// As `onesided_get`, and adds 1 to a counter of the target once it may overwrite what was read.
onesided_status onesided_get_notify(const onesided_window *window,
                                    void *result,
                                    size_t len,
                                    size_t rank,
                                    size_t displacement,
                                    size_t counter);

// Reads a counter of this rank. It starts at 0 and only grows.
onesided_status onesided_notifications(const onesided_window *window,
                                       size_t counter,
                                       uint64_t *value);

// Waits until a counter of this rank has reached `at_least`. `value` is optional.
onesided_status onesided_wait_notifications(const onesided_window *window,
                                            size_t counter,
                                            uint64_t at_least,
                                            uint64_t *value,
                                            const onesided_wait_options *options);

// Whether a request is null or was complete at issue, so that it needs no test, wait or freeing.
// It drives no progress.
bool onesided_request_is_done(const onesided_request *request);

// Tells whether a request is complete, without blocking.
onesided_status onesided_request_test(onesided_request **request, bool *done);

// Waits until a request is complete.
onesided_status onesided_request_wait(onesided_request **request,
                                      const onesided_wait_options *options);

// Waits for each of `count` requests in turn, and stops at the first failure.
onesided_status onesided_request_wait_all(onesided_request **requests,
                                          size_t count,
                                          const onesided_wait_options *options);

// Waits until one of `count` requests has ended, and returns its status. `index` is its position,
// or `count` if all are null or the wait itself failed.
onesided_status onesided_request_wait_any(onesided_request **requests,
                                          size_t count,
                                          size_t *index,
                                          const onesided_wait_options *options);

// Frees a request without waiting. The operation goes on, and a flush or the end of the epoch
// completes it.
void onesided_request_free(onesided_request *request);

// Prepares `count` transfers, of which entry `i` moves `lengths[i]` bytes between byte `local[i]`
// of a buffer of `local_len` bytes and byte `remote[i]` in the memory of `rank`. One bad entry
// refuses the whole batch, and the message gives its index. The arrays may be reused at once.
onesided_status onesided_batch_prepare(const onesided_window *window,
                                       size_t rank,
                                       size_t count,
                                       const size_t *local,
                                       const size_t *remote,
                                       const size_t *lengths,
                                       size_t local_len,
                                       const onesided_batch_options *options,
                                       onesided_batch **batch);

// Frees a batch.
void onesided_batch_free(onesided_batch *batch);

// Starts a put for each entry. Where entries overlap at the target, the later one wins, except on
// the `rdma` route, where either may.
onesided_status onesided_put_batch(const onesided_window *window,
                                   const onesided_batch *batch,
                                   const void *origin,
                                   onesided_request **request);

// Starts a get for each entry.
onesided_status onesided_get_batch(const onesided_window *window,
                                   const onesided_batch *batch,
                                   void *result,
                                   onesided_request **request);

// Starts an accumulate for each entry. Entries that overlap all apply, in order.
onesided_status onesided_accumulate_batch(const onesided_window *window,
                                          const onesided_batch *batch,
                                          const void *origin,
                                          onesided_element element,
                                          onesided_op op,
                                          onesided_request **request);

// Whether an accumulate of this element type may use this reduction. False if either is unknown.
bool onesided_element_supports(onesided_element element, onesided_op op);

// One block of `len` bytes.
onesided_status onesided_layout_bytes(size_t len, onesided_layout **layout);

// `count` blocks, `stride` bytes apart, each of `block_count` copies of `of`.
onesided_status onesided_layout_strided(size_t count,
                                        size_t block_count,
                                        ptrdiff_t stride,
                                        const onesided_layout *of,
                                        onesided_layout **layout);

// The box of `subsizes` at `starts` in a row-major array of `sizes` copies of `of`. Its extent is
// the whole array's.
onesided_status onesided_layout_subarray(size_t dimensions,
                                         const size_t *sizes,
                                         const size_t *subsizes,
                                         const size_t *starts,
                                         const onesided_layout *of,
                                         onesided_layout **layout);

// `count` blocks, of which block `i` is `counts[i]` copies of `of` at byte `offsets[i]`.
onesided_status onesided_layout_indexed(size_t count,
                                        const ptrdiff_t *offsets,
                                        const size_t *counts,
                                        const onesided_layout *of,
                                        onesided_layout **layout);

// `count` blocks, of which block `i` is `counts[i]` copies of `parts[i]` at byte `offsets[i]`.
onesided_status onesided_layout_composite(size_t count,
                                          const ptrdiff_t *offsets,
                                          const size_t *counts,
                                          const onesided_layout *const *parts,
                                          onesided_layout **layout);

// The bytes of `of`, with a new lower bound and extent: copies of it lie `extent` bytes apart.
onesided_status onesided_layout_resized(const onesided_layout *of,
                                        ptrdiff_t lower,
                                        ptrdiff_t extent,
                                        onesided_layout **layout);

// The bytes that a layout covers, the step between its copies, and the offsets of the first byte
// that it touches and of the byte after the last. All outputs are optional.
onesided_status onesided_layout_query(const onesided_layout *layout,
                                      size_t *size,
                                      ptrdiff_t *extent,
                                      ptrdiff_t *span_start,
                                      ptrdiff_t *span_end);

// Frees a layout.
void onesided_layout_free(onesided_layout *layout);

// The version of the library, such as `"0.1.0"`.
const char *onesided_version(void);

// Describes the runtime. `name` is `"ucx_version"`, `"ucx_path"`, `"transports"`, `"launcher"` or
// `"settings"`. The text stays valid until this thread calls this or `onesided_route_to` again.
onesided_status onesided_info(const onesided_world *world, const char *name, const char **value);

// Reads a counter of this rank by the name that `ONESIDED_STATS` prints, such as `"frames"`.
onesided_status onesided_stat(const onesided_world *world, const char *name, uint64_t *value);

// The route that an allocated window takes to `rank`, and why. Both outputs are optional. The
// text stays valid as that of `onesided_info` does.
onesided_status onesided_route_to(const onesided_world *world,
                                  size_t rank,
                                  onesided_route *route,
                                  const char **reason);

// Starts an agent. It listens, where `ONESIDED_LISTEN` says, from its first region on.
onesided_status onesided_agent_start(const onesided_config *config, onesided_agent **agent);

// Ends an agent: it closes every region that it has opened, as `onesided_remote_close` does, and
// revokes every one that it exposes. After a timeout it may be repeated. The handles are still to be
// freed.
onesided_status onesided_agent_close(const onesided_agent *agent,
                                     const onesided_wait_options *options);

// Lets go of an agent. It ends once its regions, exposed and opened, and their requests are freed.
// Only `onesided_agent_close` returns whether its operations have arrived.
void onesided_agent_free(onesided_agent *agent);

// Exposes `len` zeroed bytes from the runtime, which peers on this host reach by plain copies.
// `base` is optional.
onesided_status onesided_agent_allocate(const onesided_agent *agent,
                                        size_t len,
                                        onesided_access access,
                                        void **base,
                                        onesided_exposed **exposed);

// Exposes the program's own memory, which stays valid until the region has been revoked or freed.
// With `ONESIDED_ACCESS_READ` it need not be writable.
onesided_status onesided_agent_expose(const onesided_agent *agent,
                                      const void *base,
                                      size_t len,
                                      onesided_access access,
                                      onesided_exposed **exposed);

// The bytes that open a region, for whoever has them. They are at most 256, and stay valid until
// the region is freed.
onesided_status onesided_exposed_handle(const onesided_exposed *exposed,
                                        const void **handle,
                                        size_t *handle_len);

// Reads one of a region's `ONESIDED_NOTIFY_COUNTERS` counters. It starts at 0 and only grows.
onesided_status onesided_exposed_notifications(const onesided_exposed *exposed,
                                               size_t counter,
                                               uint64_t *value);

// Waits until a counter of a region has reached `at_least`. `value` is optional.
onesided_status onesided_exposed_wait_notifications(const onesided_exposed *exposed,
                                                    size_t counter,
                                                    uint64_t at_least,
                                                    uint64_t *value,
                                                    const onesided_wait_options *options);

// Takes a region from all peers. Once this has succeeded, none of them changes the memory, and their
// operations fail with `ONESIDED_ERR_REVOKED`. It waits for peers that may be in the middle of a
// copy, and may be repeated. Allocated memory stays valid.
onesided_status onesided_exposed_revoke(const onesided_exposed *exposed,
                                        const onesided_wait_options *options);

// Revokes a region and frees it, with its memory if that was allocated. After a failure it is
// still there.
onesided_status onesided_exposed_free(onesided_exposed *exposed);

// Opens the region of a handle. It waits for the owner's agent to answer. The message says if the
// handle is truncated, corrupt, foreign or stale.
onesided_status onesided_agent_open(const onesided_agent *agent,
                                    const void *handle,
                                    size_t handle_len,
                                    const onesided_wait_options *options,
                                    onesided_remote **remote);

// Takes no more operations on a region, and waits for those so far. Once it has succeeded, every
// write has arrived and no buffer is in use. After a timeout it may be repeated. The handle is still
// to be freed.
onesided_status onesided_remote_close(const onesided_remote *remote,
                                      const onesided_wait_options *options);

// Lets go of an opened region, without waiting. Its operations go on for as long as the agent does,
// so close it first if some have no request.
void onesided_remote_free(onesided_remote *remote);

// A region's size, what its owner allows, and the route of its puts and gets. Each is optional.
onesided_status onesided_remote_query(const onesided_remote *remote,
                                      size_t *len,
                                      onesided_access *access,
                                      onesided_route *route);

// Starts copying `len` bytes from `offset` in a region.
onesided_status onesided_remote_get(const onesided_remote *remote,
                                    void *result,
                                    size_t len,
                                    size_t offset,
                                    onesided_request **request);

// `onesided_remote_get` with shapes, which must cover the same number of bytes.
onesided_status onesided_remote_get_shaped(const onesided_remote *remote,
                                           void *result,
                                           const onesided_shape *result_shape,
                                           size_t offset,
                                           const onesided_shape *target_shape,
                                           onesided_request **request);

// Starts copying `len` bytes to `offset` in a region.
onesided_status onesided_remote_put(const onesided_remote *remote,
                                    const void *origin,
                                    size_t len,
                                    size_t offset,
                                    onesided_request **request);

// `onesided_remote_put` with shapes, which must cover the same number of bytes.
onesided_status onesided_remote_put_shaped(const onesided_remote *remote,
                                           const void *origin,
                                           const onesided_shape *origin_shape,
                                           size_t offset,
                                           const onesided_shape *target_shape,
                                           onesided_request **request);

// Starts combining `len` bytes into a region, atomically for each element.
onesided_status onesided_remote_accumulate(const onesided_remote *remote,
                                           const void *origin,
                                           size_t len,
                                           size_t offset,
                                           onesided_element element,
                                           onesided_op op,
                                           onesided_request **request);

// `onesided_remote_accumulate` with shapes, which must cover the same number of bytes.
onesided_status onesided_remote_accumulate_shaped(const onesided_remote *remote,
                                                  const void *origin,
                                                  const onesided_shape *origin_shape,
                                                  size_t offset,
                                                  const onesided_shape *target_shape,
                                                  onesided_element element,
                                                  onesided_op op,
                                                  onesided_request **request);

// As `onesided_remote_accumulate`, and fetches the old values into `result`.
onesided_status onesided_remote_get_accumulate(const onesided_remote *remote,
                                               const void *origin,
                                               void *result,
                                               size_t len,
                                               size_t offset,
                                               onesided_element element,
                                               onesided_op op,
                                               onesided_request **request);

// `onesided_remote_get_accumulate` with shapes, which must all cover the same number of bytes.
onesided_status onesided_remote_get_accumulate_shaped(const onesided_remote *remote,
                                                      const void *origin,
                                                      const onesided_shape *origin_shape,
                                                      void *result,
                                                      const onesided_shape *result_shape,
                                                      size_t offset,
                                                      const onesided_shape *target_shape,
                                                      onesided_element element,
                                                      onesided_op op,
                                                      onesided_request **request);

// As `onesided_fetch_and_op`. The result arrives by the next `onesided_remote_flush`.
onesided_status onesided_remote_fetch_and_op(const onesided_remote *remote,
                                             const void *origin,
                                             void *result,
                                             size_t offset,
                                             onesided_element element,
                                             onesided_op op);

// As `onesided_compare_and_swap`. The result arrives by the next `onesided_remote_flush`.
onesided_status onesided_remote_compare_and_swap(const onesided_remote *remote,
                                                 const void *expected,
                                                 const void *desired,
                                                 void *result,
                                                 size_t offset,
                                                 onesided_element element);

// As `onesided_batch_prepare`. The batch serves any region that is long enough.
onesided_status onesided_remote_prepare(const onesided_remote *remote,
                                        size_t count,
                                        const size_t *local,
                                        const size_t *offsets,
                                        const size_t *lengths,
                                        size_t local_len,
                                        const onesided_batch_options *options,
                                        onesided_batch **batch);

// Starts a get for each entry.
onesided_status onesided_remote_get_batch(const onesided_remote *remote,
                                          const onesided_batch *batch,
                                          void *result,
                                          onesided_request **request);

// Starts a put for each entry.
onesided_status onesided_remote_put_batch(const onesided_remote *remote,
                                          const onesided_batch *batch,
                                          const void *origin,
                                          onesided_request **request);

// Starts an accumulate for each entry. Entries that overlap all apply, in order.
onesided_status onesided_remote_accumulate_batch(const onesided_remote *remote,
                                                 const onesided_batch *batch,
                                                 const void *origin,
                                                 onesided_element element,
                                                 onesided_op op,
                                                 onesided_request **request);

// Adds 1 to a counter of a region, after the operations so far. An owner that sees the count sees
// what they wrote, and may overwrite what they read.
onesided_status onesided_remote_notify(const onesided_remote *remote, size_t counter);

// Waits until all operations and notifications so far have taken effect, and fails if some never
// will. Unless it times out, their buffers are free either way.
onesided_status onesided_remote_flush(const onesided_remote *remote,
                                      const onesided_wait_options *options);

// Describes an agent with `count` of its regions, or with all if `regions` is null. Metadata holds
// the secrets of those regions, and one that lets its holder notify the agent.
onesided_status onesided_agent_metadata(const onesided_agent *agent,
                                        const onesided_exposed *const *regions,
                                        size_t count,
                                        onesided_metadata **metadata);

// The bytes to send by any means. They stay valid until the metadata is freed.
onesided_status onesided_metadata_bytes(const onesided_metadata *metadata,
                                        const void **bytes,
                                        size_t *len);

// Frees metadata.
void onesided_metadata_free(onesided_metadata *metadata);

// Connects to the agent that the bytes of some metadata describe, and opens the regions that it has
// not revoked since. It waits for that agent to answer.
onesided_status onesided_agent_connect(const onesided_agent *agent,
                                       const void *metadata,
                                       size_t len,
                                       const onesided_wait_options *options,
                                       onesided_peer **peer);

// Adds the regions in later metadata of the same agent, and forgets those that it has revoked.
onesided_status onesided_peer_update(const onesided_peer *peer,
                                     const void *metadata,
                                     size_t len,
                                     const onesided_wait_options *options);

// The `ONESIDED_NAME` of a peer, which stays valid until that is freed, and whether it is still
// connected. Each is optional.
onesided_status onesided_peer_query(const onesided_peer *peer,
                                    const char **name,
                                    bool *is_connected);

// Lists up to `capacity` of a peer's regions, the lowest first, and says how many it has.
onesided_status onesided_peer_regions(const onesided_peer *peer,
                                      onesided_range *regions,
                                      size_t capacity,
                                      size_t *count);

// Sends a notification of at most 16 MiB, which arrives after those sent before. It waits only while
// the peer has yet to take its `ONESIDED_IN_FLIGHT` bytes of earlier ones. After a failure nothing
// has been sent.
onesided_status onesided_peer_notify(const onesided_peer *peer,
                                     const void *payload,
                                     size_t len,
                                     const onesided_wait_options *options);

// Waits until the notifications so far are in the peer's inbox.
onesided_status onesided_peer_flush(const onesided_peer *peer,
                                    const onesided_wait_options *options);

// Takes no more transfers or notifications for a peer, and waits for those so far. After a timeout it
// may be repeated. The handle is still to be freed.
onesided_status onesided_peer_close(const onesided_peer *peer,
                                    const onesided_wait_options *options);

// Closes a peer without waiting. What is under way fails with `ONESIDED_ERR_CANCELLED`.
onesided_status onesided_peer_abort(const onesided_peer *peer);

// Lets go of a peer. Its lists, transfers and notifications go on for as long as the agent does.
void onesided_peer_free(onesided_peer *peer);

// Takes the oldest notification that has come, or stores null. It does not block.
onesided_status onesided_agent_take_notification(const onesided_agent *agent,
                                                 onesided_notification **notification);

// As `onesided_agent_take_notification`, but waits until there is one.
onesided_status onesided_agent_wait_notification(const onesided_agent *agent,
                                                 const onesided_wait_options *options,
                                                 onesided_notification **notification);

// The name of a notification's sender, and its payload. Each is optional, and stays valid until the
// notification is freed.
onesided_status onesided_notification_query(const onesided_notification *notification,
                                            const char **sender,
                                            const void **payload,
                                            size_t *len);

// Frees a notification.
void onesided_notification_free(onesided_notification *notification);

// Checks a list of blocks in the regions that an agent exposes, for the local side of transfers.
onesided_status onesided_agent_blocks(const onesided_agent *agent,
                                      const onesided_block_run *runs,
                                      size_t count,
                                      onesided_blocks **blocks);

// Checks a list of blocks in a peer's regions, for the remote side of transfers.
onesided_status onesided_peer_blocks(const onesided_peer *peer,
                                     const onesided_block_run *runs,
                                     size_t count,
                                     onesided_blocks **blocks);

// Frees a list. The transfers that were made from it stay valid.
void onesided_blocks_free(onesided_blocks *blocks);

// Plans a copy between block `local_picks[i]` of `local` and block `remote_picks[i]` of `remote`, for
// every `i` below `count`. The two must be equally long.
onesided_status onesided_transfer_new(onesided_direction direction,
                                      const onesided_blocks *local,
                                      const size_t *local_picks,
                                      const onesided_blocks *remote,
                                      const size_t *remote_picks,
                                      size_t count,
                                      onesided_transfer **transfer);

// Starts a transfer, and waits for no peer. Unless `payload` is null, the peer gets it as a
// notification once all data has moved, and the transfer is over when that has arrived.
onesided_status onesided_transfer_post(const onesided_transfer *transfer,
                                       const void *payload,
                                       size_t len);

// Says whether a transfer has finished, and fails if that has. It does not block.
onesided_status onesided_transfer_test(const onesided_transfer *transfer, bool *done);

// Waits until a transfer has finished. A timeout cancels nothing.
onesided_status onesided_transfer_wait(const onesided_transfer *transfer,
                                       const onesided_wait_options *options);

// Stops a transfer. Once this has succeeded, its blocks are no longer touched on either side.
// `had_finished` is optional, and says whether all data had moved; only then is the peer notified.
// A stalled peer makes it time out for a write or on `rdma`, by default after two seconds.
onesided_status onesided_transfer_cancel(const onesided_transfer *transfer,
                                         const onesided_wait_options *options,
                                         bool *had_finished);

// A transfer's bytes, its pieces once neighbours are merged, and the nanoseconds that its latest
// posting took to post and to finish. The last is `UINT64_MAX` while it is under way. Each is optional.
onesided_status onesided_transfer_stats(const onesided_transfer *transfer,
                                        size_t *bytes,
                                        size_t *pieces,
                                        uint64_t *post_ns,
                                        uint64_t *finish_ns);

// Frees a transfer. That cancels nothing.
void onesided_transfer_free(onesided_transfer *transfer);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ONESIDED_H */
