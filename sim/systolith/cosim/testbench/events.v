// With +events, logs a line for each cycle in which the accelerator's event ports strobe or its
// interrupt rises: the cycle, and the bits of `events`, the interrupt and `vector_events`.
module testbench_events (
    input clk,
    input rst,
    input [63:0] cycle,
    input [9:0] events,
    input irq,
    input [1:0] vector_events
);
    integer log;
    initial begin
        log = 0;
        if ($test$plusargs("events")) log = $fopen("events.txt", "w");
    end

    reg earlier_irq = 0;
    wire interrupts = irq && !earlier_irq;
    wire [12:0] strobes = {vector_events, interrupts, events};

    always @(posedge clk) begin
        earlier_irq <= irq;
        if (log != 0 && !rst && strobes != 0 && ^{irq, strobes} !== 1'bx) begin
            $fwrite(log, "%0d %0d\n", cycle, strobes);
            if (interrupts) $fflush(log);
        end
    end
endmodule
