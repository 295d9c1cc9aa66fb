/* usage: model PROGRAM plain|hooks|registers OUTPUT_BYTES... < inputs > outputs
   Runs a model with one input on each input in turn, or without OUTPUT_BYTES its self-test. The
   last two modes put a cache before the memory. Each run's cycles go to standard error. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "cache.h"
#include "systolith_model.h"

static uint8_t file[1 << 24];

static void check(systolith_result result) {
    if (result == SYSTOLITH_OK) return;
    fprintf(stderr, "%s\n", systolith_describe(result));
    exit(1);
}

int main(int argc, char **argv) {
    systolith_device board = board_open(0x80003000u, SYSTOLITH_MEMORY_BYTES), device = board;
    int hooks = !strcmp(argv[2], "hooks");
    if (strcmp(argv[2], "plain")) cache_open(&device, &board, 128, !hooks);
    systolith_program program;
    size_t size = fread(file, 1, sizeof file, fopen(argv[1], "rb"));
    check(systolith_load_cached(&program, &device, hooks ? &cache_hooks : NULL, file, size));
    if (argc == 3) check(systolith_model_self_test(&program));

    static SYSTOLITH_MODEL_INPUT_0_TYPE input[SYSTOLITH_MODEL_INPUT_0_ELEMENTS];
    const void *inputs[] = {input};
    while (fread(input, SYSTOLITH_MODEL_INPUT_0_BYTES, 1, stdin)) {
        check(systolith_model_run(&program, inputs, systolith_model_test_outputs));
        for (int k = 3; k < argc; k++)
            fwrite(systolith_model_test_outputs[k - 3], strtoul(argv[k], NULL, 0), 1, stdout);
        fprintf(stderr, "%llu\n", (unsigned long long)systolith_model_cycles());
    }
    return 0;
}
