/* Starts programs on the Systolith accelerator. C99, with no allocation and no operating system. */

#ifndef SYSTOLITH_H
#define SYSTOLITH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    SYSTOLITH_OK = 0,
    SYSTOLITH_BUSY,
    SYSTOLITH_FAILED,
    SYSTOLITH_NOT_STARTED,
    SYSTOLITH_BAD_PROGRAM,
    SYSTOLITH_WRONG_VERSION,
    SYSTOLITH_WRONG_DEVICE,
    SYSTOLITH_WRONG_CONFIGURATION,
    SYSTOLITH_BAD_MEMORY,
    SYSTOLITH_NO_SUCH_SEGMENT,
    SYSTOLITH_WRONG_MODEL,
    SYSTOLITH_NO_CALLBACK,
    SYSTOLITH_BAD_INPUT,
    SYSTOLITH_MISMATCH
} systolith_result;

/* The caller fills this in. `read` and `write` access a register. They must keep their order with
   accesses to `memory`, by a fence on a processor that needs one. */
typedef struct {
    void *context;
    uint32_t (*read)(void *context, uint32_t offset);
    void (*write)(void *context, uint32_t offset, uint32_t value);
    uint8_t *memory;      /* The program's memory, as the processor sees it. */
    uint32_t bus_address; /* The same as the accelerator sees it: a multiple of 4096. */
    uint32_t memory_bytes;
} systolith_device;

/* For a processor whose data cache the accelerator does not see. Each hook gets the device's
   context and a range of its memory, and acts on every line that holds a byte of that range. Either
   may be NULL. The memory must share no line with other data.

   Without these hooks, the device's own functions may do the work on all of the memory: `write`
   cleans before it writes the register, and `read` invalidates after it has read. */
typedef struct {
    void (*clean)(void *context, void *start, size_t bytes);      /* Writes dirty lines back. */
    void (*invalidate)(void *context, void *start, size_t bytes); /* Discards lines. */
} systolith_cache;

/* A program in a device's memory. It refers to the device, the cache and the file's bytes. */
typedef struct {
    const systolith_device *device;
    const uint8_t *segment_table;
    uint32_t segments;
    uint32_t memory_bytes;
    const systolith_cache *cache;
    uint32_t checksum;
} systolith_program;

/* Checks the bytes of a program.bin, and that the device is the one that it was compiled for.
   Only then copies the commands and weights into the device's memory. */
systolith_result systolith_load(systolith_program *program, const systolith_device *device,
                                const void *file, size_t file_bytes);

/* The same, with hooks for a cache. */
systolith_result systolith_load_cached(systolith_program *program, const systolith_device *device,
                                       const systolith_cache *cache, const void *file,
                                       size_t file_bytes);

/* These copy to and from the program's memory between segments, and call the cache's hooks. */
systolith_result systolith_write(const systolith_program *program, uint32_t address,
                                 const void *data, size_t bytes);
systolith_result systolith_read(const systolith_program *program, uint32_t address, void *data,
                                size_t bytes);

/* Starts a segment, whose inputs the caller has put in memory. A run may overwrite them. */
systolith_result systolith_start(const systolith_program *program, uint32_t segment);

/* SYSTOLITH_BUSY until the segment ends; then its result, once, and the interrupt is cleared.
   Call it in a loop, or on the interrupt. After SYSTOLITH_FAILED, the `fault` register says why. */
systolith_result systolith_poll(const systolith_device *device);

/* Starts a segment, polls until it ends, and adds the accelerator's cycles to `*cycles`. */
systolith_result systolith_run(const systolith_program *program, uint32_t segment,
                               uint64_t *cycles);

/* Stops a segment early. `systolith_poll` gives SYSTOLITH_FAILED once the bus is idle. */
void systolith_abort(const systolith_device *device);

const char *systolith_describe(systolith_result result);

#ifdef __cplusplus
}
#endif

#endif
