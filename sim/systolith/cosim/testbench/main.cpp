// Runs cocotb on Verilator. While the testbench is busy with a request, nothing that cocotb waits
// for can happen, so the clock runs in a plain loop with no VPI calls and no timing scheduler.

#include "Vtop.h"
#include "verilated.h"
#include "verilated_vpi.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

extern "C" void vlog_startup_routines_bootstrap();

// Gives cocotb each phase of one time step.
static void run_callbacks() {
    VerilatedVpi::callCbs(cbNextSimTime);
    VerilatedVpi::callTimedCbs();
    for (bool active = true; active;) {
        VerilatedVpi::doInertialPuts();
        active = VerilatedVpi::callValueCbs();
        active |= VerilatedVpi::callCbs(cbReadWriteSynch);
    }
    VerilatedVpi::callCbs(cbReadOnlySynch);
}

int main(int argc, char** argv) {
    VerilatedContext context;
    context.commandArgs(argc, argv);
    context.threads(1);
    context.fatalOnVpiError(false);  // cocotb probes for features that Verilator lacks.
    context.traceEverOn(VM_TRACE);
#if VM_COVERAGE
    context.coveragep()->forcePerInstance(true);
#endif
    Vtop top{&context, ""};
#if VM_TRACE
    VerilatedFstC waves;
    top.trace(&waves, 99);
#endif
    const auto step = [&](bool level) {
        top.clk = level;
        top.eval();
#if VM_TRACE
        if (top.recording) {
            if (!waves.isOpen()) waves.open("waves.fst");
            waves.dump(context.time());
        }
#endif
        context.timeInc(10 / EDGES_PER_CYCLE);
    };

    step(false);
    vlog_startup_routines_bootstrap();
    VerilatedVpi::callCbs(cbStartOfSimulation);
    for (run_callbacks(); !context.gotFinish(); run_callbacks()) {
        do {
            for (int edge = 0; edge < EDGES_PER_CYCLE; ++edge) step(!top.clk);
        } while (top.reply_done != top.host_request && !context.gotFinish());
    }

    top.final();
    VerilatedVpi::callCbs(cbEndOfSimulation);
#if VM_TRACE
    waves.close();
#endif
#if VM_COVERAGE
    context.coveragep()->write("coverage.dat");
#endif
    return context.gotError();
}
