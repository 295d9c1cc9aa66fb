// Clocks LiteX's simulated system, and copies its UART to standard output. It ends when the
// firmware does, or after as many cycles as its argument says.

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "Vsystem.h"

int main(int, char **arguments) {
    constexpr int END_OF_TRANSMISSION = 4;
    const auto soc = std::make_unique<Vsystem>();
    soc->serial_sink_valid = 0;
    soc->serial_source_ready = 1;
    for (auto left = std::strtoull(arguments[1], nullptr, 10); left; left--) {
        soc->sys_clk = 0;
        soc->eval();
        if (soc->serial_source_valid) {
            if (soc->serial_source_data == END_OF_TRANSMISSION) break;
            if (soc->serial_source_data != '\r') std::putchar(soc->serial_source_data);
            std::fflush(stdout);
        }
        soc->sys_clk = 1;
        soc->eval();
    }
    return 0;
}
