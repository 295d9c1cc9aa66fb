/* Runs the model once on its stored input, checks the outputs, and prints them with the cycles. */

#include <stdio.h>

#include "board.h"
#include "systolith_model.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define BARRIER() __asm__ volatile("" ::: "memory")

enum { SHOWN_VALUES = 16, END_OF_TRANSMISSION = 4, PAGE_BYTES = 4096 };

extern const uint8_t program_start[], program_end[];

/* These need no clearing. No cache line holds bytes of both, or of anything else. */
static uint8_t memory[(SYSTOLITH_MEMORY_BYTES / PAGE_BYTES + 1) * PAGE_BYTES]
    __attribute__((section(".noinit"), aligned(PAGE_BYTES)));
static volatile uint32_t filler[BOARD_L2_BYTES / 4]
    __attribute__((section(".noinit"), aligned(BOARD_L2_BYTES)));

static int put(char character, FILE *file) {
    if (character == '\n') put('\r', file);
    while (REGISTER(BOARD_UART_TXFULL)) continue;
    REGISTER(BOARD_UART_RXTX) = (uint8_t)character;
    return (uint8_t)character;
}

static FILE uart = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &uart;

static uint64_t now(void) {
    REGISTER(BOARD_TIMER0_UPTIME_LATCH) = 1;
    uint64_t high = REGISTER(BOARD_TIMER0_UPTIME_CYCLES);
    return high << 32 | REGISTER(BOARD_TIMER0_UPTIME_CYCLES + 4);
}

static uint32_t read_register(void *context, uint32_t offset) {
    (void)context;
    uint32_t value = REGISTER(BOARD_ACCELERATOR + offset);
    BARRIER();
    return value;
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    (void)context;
    BARRIER();
    REGISTER(BOARD_ACCELERATOR + offset) = value;
}

/* Cleans and invalidates both caches. The CPU's own writes through, and one instruction empties
   it. LiteX's L2 writes back and is direct-mapped, so reading `filler` replaces all its lines. */
static void flush(void *context, void *start, size_t bytes) {
    (void)context, (void)start, (void)bytes;
    __asm__ volatile(".word 0x500F" ::: "memory");
    for (size_t word = 0; word < BOARD_L2_BYTES / 4; word += 4) (void)filler[word];
    BARRIER();
}

/* board.h has BOARD_FOR_EACH_OUTPUT, which gives a macro the number of each. */
#define SHOW(k)                                                                           \
    {                                                                                     \
        const SYSTOLITH_MODEL_OUTPUT_##k##_TYPE *values = systolith_model_test_outputs[k]; \
        size_t count = SYSTOLITH_MODEL_OUTPUT_##k##_ELEMENTS, largest = 0;                \
        printf("Output %d:", k);                                                          \
        for (size_t at = 0; at < count; at++) {                                           \
            if (at < SHOWN_VALUES) printf(" %.10g", (double)values[at]);                  \
            if (values[at] > values[largest]) largest = at;                               \
        }                                                                                 \
        printf("%s (largest at %zu)\n", count > SHOWN_VALUES ? " ..." : "", largest);     \
    }

static systolith_result run(void) {
    static const systolith_cache cache = {.clean = flush, .invalidate = flush};
    const systolith_device device = {
        .read = read_register,
        .write = write_register,
        .memory = memory,
        .bus_address = (uint32_t)memory,
        .memory_bytes = sizeof memory,
    };
    systolith_program program;
    size_t bytes = (size_t)(program_end - program_start);

    uint64_t start = now();
    systolith_result result = systolith_load_cached(&program, &device, &cache, program_start, bytes);
    if (result == SYSTOLITH_OK) result = systolith_model_reset(&program);
    if (result != SYSTOLITH_OK) return result;
    uint64_t loaded = now();
    result = systolith_model_run(&program, systolith_model_test_inputs, systolith_model_test_outputs);
    uint64_t done = now();
    if (result != SYSTOLITH_OK) return result;

    BOARD_FOR_EACH_OUTPUT(SHOW)
    printf("Cycles: %llu to load, %llu to run, %llu of them on the accelerator\n", loaded - start,
           done - loaded, systolith_model_cycles());
    return systolith_model_check();
}

void trapped(uint32_t cause, uint32_t address) {
    printf("FAIL: the CPU trapped with cause %lu at %#lx\n%c", cause, address, END_OF_TRANSMISSION);
}

int main(void) {
    printf("Systolith runs %s\n", SYSTOLITH_MODEL_NAME);
    systolith_result result = run();
    if (result == SYSTOLITH_OK) printf("PASS: the outputs match the golden model's\n");
    else printf("%s: %s\n", result == SYSTOLITH_MISMATCH ? "MISMATCH" : "FAIL", systolith_describe(result));
    putchar(END_OF_TRANSMISSION);
    return 0;
}
