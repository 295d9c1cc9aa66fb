// The fastest way to run the testbench: a C++ loop, with no cocotb, VPI or public signal.
//
// usage: simulator SIZE BYTES_PER_CYCLE LATENCY LIMIT [OFFSET VALUE]... +image=DESCRIPTOR
// It writes the registers, waits for the interrupt, and prints the cycles and the seconds taken.

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "Vtop.h"
#include "verilated.h"

enum Operation { RESET, CONFIGURE, WRITE, READ, WAIT };

int main(int argc, char** argv) {
    VerilatedContext context;
    context.commandArgs(argc, argv);
    context.threads(1);
    Vtop top{&context, ""};
    const auto argument = [&](int index) { return std::strtoull(argv[index], nullptr, 10); };
    const auto operate = [&](Operation operation, uint64_t cycles) {
        top.host_operation = operation;
        top.host_cycles = cycles;
        top.host_request = !top.reply_done;
        while (top.reply_done != top.host_request) {
            for (int edge = 0; edge < EDGES_PER_CYCLE; ++edge) {
                top.clk = !top.clk;
                top.eval();
            }
        }
    };

    top.eval();
    top.host_size = argument(1);
    top.host_bytes_per_cycle = argument(2);
    top.host_latency = argument(3);
    top.host_seed = 0;
    operate(RESET, 8);
    for (int index = 5; index + 2 < argc; index += 2) {
        top.host_offset = argument(index);
        top.host_value = argument(index + 1);
        operate(WRITE, 2000);
    }

    const uint64_t first_cycle = top.reply_cycles;
    const auto start = std::chrono::steady_clock::now();
    operate(WAIT, argument(4));
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    if (!top.reply_irq) {
        std::puts("no interrupt came");
        return EXIT_FAILURE;
    }
    std::printf("%llu %.9f\n", (unsigned long long)(top.reply_cycles - first_cycle), seconds.count());
}
