#include "systolith.h"

#include <string.h>

#include "systolith_registers.h"

/* The words of program.bin: its header, an entry for each segment, and one for each block. */
enum { MAGIC, VERSION, CRC, IDENTITY, CONFIGURATION, MEMORY, SEGMENTS, BLOCKS, HEADER_WORDS };
enum { COMMANDS, COMMAND_BYTES, PROFILE, SEGMENT_WORDS };
enum { ADDRESS, LENGTH, BLOCK_WORDS };
enum { KNOWN_VERSION = 1 };

static const uint8_t *skip(const uint8_t *bytes, size_t words) { return bytes + 4 * words; }

static uint32_t word(const uint8_t *bytes, size_t index) {
    const uint8_t *at = skip(bytes, index);
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static uint32_t checksum(const uint8_t *bytes, const uint8_t *end) {
    uint32_t by_nibble[16], crc = 0xFFFFFFFFu;
    for (uint32_t nibble = 0; nibble < 16; nibble++) {
        uint32_t rest = nibble;
        for (int bit = 0; bit < 4; bit++) rest = rest >> 1 ^ (rest & 1 ? 0xEDB88320u : 0);
        by_nibble[nibble] = rest;
    }
    while (bytes < end) {
        crc ^= *bytes++;
        crc = crc >> 4 ^ by_nibble[crc & 15];
        crc = crc >> 4 ^ by_nibble[crc & 15];
    }
    return ~crc;
}

static uint32_t get(const systolith_device *device, uint32_t offset) {
    return device->read(device->context, offset);
}

static void set(const systolith_device *device, uint32_t offset, uint32_t value) {
    device->write(device->context, offset, value);
}

/* Commands nothing. But a device whose `write` cleans the cache does so now, before its next `read`
   can discard what the processor has written. */
static void publish(const systolith_device *device) { set(device, SYSTOLITH_REG_CONTROL, 0); }

static void clean(const systolith_program *program, uint32_t address, size_t bytes) {
    if (!program->cache)
        publish(program->device);
    else if (program->cache->clean)
        program->cache->clean(program->device->context, program->device->memory + address, bytes);
}

static void invalidate(const systolith_program *program, uint32_t address, size_t bytes) {
    if (program->cache && program->cache->invalidate)
        program->cache->invalidate(program->device->context, program->device->memory + address,
                                   bytes);
}

static int holds(const systolith_program *program, uint32_t address, size_t bytes) {
    return address <= program->memory_bytes && bytes <= program->memory_bytes - address;
}

static const uint8_t *block_entry(const uint8_t *file, size_t block) {
    size_t segments = word(file, SEGMENTS);
    return skip(file, HEADER_WORDS + SEGMENT_WORDS * segments + BLOCK_WORDS * block);
}

static systolith_result check_file(const uint8_t *file, size_t file_bytes) {
    if (file_bytes < 4 * HEADER_WORDS || memcmp(file, "SYLP", 4)) return SYSTOLITH_BAD_PROGRAM;
    if (word(file, VERSION) != KNOWN_VERSION) return SYSTOLITH_WRONG_VERSION;
    if (word(file, CRC) != checksum(skip(file, CRC + 1), file + file_bytes))
        return SYSTOLITH_BAD_PROGRAM;

    uint64_t segments = word(file, SEGMENTS), blocks = word(file, BLOCKS);
    uint64_t needed = 4 * (HEADER_WORDS + SEGMENT_WORDS * segments + BLOCK_WORDS * blocks);
    for (size_t block = 0; block < blocks && needed <= file_bytes; block++) {
        const uint8_t *entry = block_entry(file, block);
        uint64_t length = word(entry, LENGTH);
        if (word(entry, ADDRESS) + length > word(file, MEMORY)) return SYSTOLITH_BAD_PROGRAM;
        needed += length;
    }
    return needed == file_bytes ? SYSTOLITH_OK : SYSTOLITH_BAD_PROGRAM;
}

static systolith_result check_device(const systolith_device *device, const uint8_t *file) {
    uint64_t needed = word(file, MEMORY);
    if (get(device, SYSTOLITH_REG_IDENTITY) != SYSTOLITH_IDENTITY) return SYSTOLITH_WRONG_DEVICE;
    if (word(file, IDENTITY) != SYSTOLITH_IDENTITY) return SYSTOLITH_WRONG_VERSION;
    if (get(device, SYSTOLITH_REG_CONFIGURATION) != word(file, CONFIGURATION))
        return SYSTOLITH_WRONG_CONFIGURATION;
    if (needed > device->memory_bytes || device->bus_address % SYSTOLITH_BASE_ALIGNMENT ||
        device->bus_address + needed > (uint64_t)1 << 32)
        return SYSTOLITH_BAD_MEMORY;
    if (get(device, SYSTOLITH_REG_STATUS) & SYSTOLITH_STATUS_BUSY) return SYSTOLITH_BUSY;
    return SYSTOLITH_OK;
}

systolith_result systolith_load(systolith_program *program, const systolith_device *device,
                                const void *file, size_t file_bytes) {
    return systolith_load_cached(program, device, NULL, file, file_bytes);
}

systolith_result systolith_load_cached(systolith_program *program, const systolith_device *device,
                                       const systolith_cache *cache, const void *file,
                                       size_t file_bytes) {
    const uint8_t *bytes = (const uint8_t *)file;
    memset(program, 0, sizeof *program); /* So that a program that was refused cannot be run. */
    systolith_result result = check_file(bytes, file_bytes);
    if (result == SYSTOLITH_OK) result = check_device(device, bytes);
    if (result != SYSTOLITH_OK) return result;

    size_t blocks = word(bytes, BLOCKS);
    const uint8_t *data = block_entry(bytes, blocks);
    for (size_t block = 0; block < blocks; block++) {
        const uint8_t *entry = block_entry(bytes, block);
        memcpy(device->memory + word(entry, ADDRESS), data, word(entry, LENGTH));
        data += word(entry, LENGTH);
    }
    program->device = device;
    program->segment_table = skip(bytes, HEADER_WORDS);
    program->segments = word(bytes, SEGMENTS);
    program->memory_bytes = word(bytes, MEMORY);
    program->cache = cache;
    program->checksum = word(bytes, CRC);
    /* All of it, since a line that was dirty before could later fall on the accelerator's work. */
    clean(program, 0, program->memory_bytes);
    return SYSTOLITH_OK;
}

systolith_result systolith_write(const systolith_program *program, uint32_t address,
                                 const void *data, size_t bytes) {
    if (!holds(program, address, bytes)) return SYSTOLITH_BAD_MEMORY;
    if (!bytes) return SYSTOLITH_OK;
    /* A line at either end is written back whole, so the rest of it must not be stale. */
    invalidate(program, address, bytes);
    memcpy(program->device->memory + address, data, bytes);
    clean(program, address, bytes);
    return SYSTOLITH_OK;
}

systolith_result systolith_read(const systolith_program *program, uint32_t address, void *data,
                                size_t bytes) {
    if (!holds(program, address, bytes)) return SYSTOLITH_BAD_MEMORY;
    if (!bytes) return SYSTOLITH_OK;
    invalidate(program, address, bytes);
    memcpy(data, program->device->memory + address, bytes);
    return SYSTOLITH_OK;
}

systolith_result systolith_start(const systolith_program *program, uint32_t segment) {
    if (segment >= program->segments) return SYSTOLITH_NO_SUCH_SEGMENT;
    const systolith_device *device = program->device;
    publish(device);
    if (get(device, SYSTOLITH_REG_STATUS) & SYSTOLITH_STATUS_BUSY) return SYSTOLITH_BUSY;
    const uint8_t *entry = skip(program->segment_table, SEGMENT_WORDS * (size_t)segment);
    set(device, SYSTOLITH_REG_BASE, device->bus_address);
    set(device, SYSTOLITH_REG_SIZE, program->memory_bytes);
    set(device, SYSTOLITH_REG_COMMANDS, word(entry, COMMANDS));
    set(device, SYSTOLITH_REG_COMMAND_BYTES, word(entry, COMMAND_BYTES));
    set(device, SYSTOLITH_REG_PROFILE, word(entry, PROFILE));
    set(device, SYSTOLITH_REG_CONTROL, SYSTOLITH_CONTROL_START);
    return SYSTOLITH_OK;
}

systolith_result systolith_poll(const systolith_device *device) {
    uint32_t status = get(device, SYSTOLITH_REG_STATUS);
    if (status & SYSTOLITH_STATUS_BUSY) return SYSTOLITH_BUSY;
    if (!(status & SYSTOLITH_STATUS_DONE)) return SYSTOLITH_NOT_STARTED;
    set(device, SYSTOLITH_REG_CONTROL, SYSTOLITH_CONTROL_ACKNOWLEDGE);
    return status & SYSTOLITH_STATUS_FAILED ? SYSTOLITH_FAILED : SYSTOLITH_OK;
}

systolith_result systolith_run(const systolith_program *program, uint32_t segment,
                               uint64_t *cycles) {
    systolith_result result = systolith_start(program, segment);
    if (result != SYSTOLITH_OK) return result;
    do result = systolith_poll(program->device);
    while (result == SYSTOLITH_BUSY);
    *cycles += get(program->device, SYSTOLITH_REG_CYCLES);
    return result;
}

void systolith_abort(const systolith_device *device) {
    set(device, SYSTOLITH_REG_CONTROL, SYSTOLITH_CONTROL_ABORT);
}

const char *systolith_describe(systolith_result result) {
    switch (result) {
    case SYSTOLITH_OK: return "done";
    case SYSTOLITH_BUSY: return "the accelerator is busy";
    case SYSTOLITH_FAILED: return "the accelerator stopped with a fault";
    case SYSTOLITH_NOT_STARTED: return "no segment was started";
    case SYSTOLITH_BAD_PROGRAM: return "the file is not a program, or is damaged";
    case SYSTOLITH_WRONG_VERSION: return "the program was exported by another version";
    case SYSTOLITH_WRONG_DEVICE: return "the device is not this version of the accelerator";
    case SYSTOLITH_WRONG_CONFIGURATION: return "the program needs another hardware configuration";
    case SYSTOLITH_BAD_MEMORY: return "the memory is too small, misaligned or beyond 4 GiB";
    case SYSTOLITH_NO_SUCH_SEGMENT: return "the program has no such segment";
    case SYSTOLITH_WRONG_MODEL: return "the program is not loaded, or is another export's";
    case SYSTOLITH_NO_CALLBACK: return "a callback of the model is not set";
    case SYSTOLITH_BAD_INPUT: return "an index, a divisor or a position is out of range";
    case SYSTOLITH_MISMATCH: return "an output differs from the golden model's";
    }
    return "unknown result";
}
