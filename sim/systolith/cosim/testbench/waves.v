// Says in which cycles waves are recorded. Plusargs bound them by cycles and by commands.
module testbench_waves (
    input clk, rst,
    input [63:0] cycle,
    input [11:0] events,  // With `vector_events` on top.
    output recording
);
    reg [63:0] first_cycle, last_cycle;
    reg by_command;
    initial begin
        if (!$value$plusargs("first_cycle=%d", first_cycle)) first_cycle = 0;
        if (!$value$plusargs("last_cycle=%d", last_cycle)) last_cycle = ~64'd0;
        by_command = $test$plusargs("by_command") != 0;
    end

    wire [5:0] begun, ended;
    testbench_commands #("load") load (clk, rst, events[0], events[5], begun[0], ended[0]);
    testbench_commands #("compute") compute (clk, rst, events[1], events[6], begun[1], ended[1]);
    testbench_commands #("drain") drain (clk, rst, events[2], events[7], begun[2], ended[2]);
    testbench_commands #("store") store (clk, rst, events[3], events[8], begun[3], ended[3]);
    testbench_commands #("weights") weights (clk, rst, events[4], events[9], begun[4], ended[4]);
    testbench_commands #("vector") vector (clk, rst, events[10], events[11], begun[5], ended[5]);

    assign recording = first_cycle <= cycle && cycle <= last_cycle
        && (!by_command || |begun && !(&ended));
endmodule

// Counts one unit's commands. +UNIT_start and +UNIT_stop give a range of them, counted from 0.
module testbench_commands #(parameter UNIT = "") (
    input clk, rst, starts, finishes,
    output begun, ended
);
    reg [63:0] started = 0, finished = 0, start, stop;
    initial begin
        if (!$value$plusargs({UNIT, "_start=%d"}, start)) start = 0;
        if (!$value$plusargs({UNIT, "_stop=%d"}, stop)) stop = 0;
    end

    wire starting = !rst && starts === 1'b1;
    always @(posedge clk) begin
        if (starting) started <= started + 1;
        if (!rst && finishes) finished <= finished + 1;
    end
    assign begun = start < stop && started + {63'd0, starting} > start;
    assign ended = finished >= stop;
endmodule
