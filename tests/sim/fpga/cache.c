/* The cache is as unhelpful as can be. It holds every line at all times, so it fetches one again
   as soon as that is invalidated. It evicts a dirty line only when a job has ended, over the job's
   results. A line is dirty if it differs from what was fetched. */

#include "cache.h"

#include <stdlib.h>
#include <string.h>

#include "systolith_registers.h"

static systolith_device behind;
static uint8_t *held, *fetched;
static uint32_t line;
static int automatic;

static void each_line(void *start, size_t bytes, int cleans) {
    size_t first = (size_t)((uint8_t *)start - held);
    if (first + bytes > behind.memory_bytes) abort();
    for (size_t at = first - first % line; at < first + bytes; at += line) {
        size_t size = behind.memory_bytes - at < line ? behind.memory_bytes - at : line;
        if (!cleans)
            memcpy(held + at, behind.memory + at, size);
        else if (memcmp(held + at, fetched + at, size))
            memcpy(behind.memory + at, held + at, size);
        memcpy(fetched + at, held + at, size);
    }
}

static void clean(void *context, void *start, size_t bytes) {
    if (context != &behind) abort();
    each_line(start, bytes, 1);
}

static void invalidate(void *context, void *start, size_t bytes) {
    if (context != &behind) abort();
    each_line(start, bytes, 0);
}

static uint32_t read_register(void *context, uint32_t offset) {
    uint32_t value = behind.read(behind.context, offset);
    int status = offset == SYSTOLITH_REG_STATUS;
    if (automatic && !(status && value & SYSTOLITH_STATUS_BUSY))
        invalidate(context, held, behind.memory_bytes);
    return value;
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    int ended = offset == SYSTOLITH_REG_CONTROL && value == SYSTOLITH_CONTROL_ACKNOWLEDGE;
    if (automatic || ended) clean(context, held, behind.memory_bytes);
    behind.write(behind.context, offset, value);
}

const systolith_cache cache_hooks = {clean, invalidate};

void cache_open(systolith_device *cached, const systolith_device *device, uint32_t line_bytes,
                int in_registers) {
    *cached = behind = *device;
    line = line_bytes, automatic = in_registers;
    held = realloc(held, behind.memory_bytes), fetched = realloc(fetched, behind.memory_bytes);
    invalidate(&behind, held, behind.memory_bytes);
    cached->context = &behind, cached->memory = held;
    cached->read = read_register, cached->write = write_register;
}
