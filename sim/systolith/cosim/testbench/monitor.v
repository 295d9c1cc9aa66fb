// Checks the design against AXI's rules. `fault` holds the text of the first broken one until reset.
module testbench_monitor #(parameter BEAT = 16, ID_BITS = 1) (  // A beat has BEAT bytes.
    input clk, rst, irq,
    input [ID_BITS-1:0] arid, awid,
    input [31:0] araddr, input [7:0] arlen, input [2:0] arsize, input [1:0] arburst,
    input arvalid, arready, rready,
    input [31:0] awaddr, input [7:0] awlen, input [2:0] awsize, input [1:0] awburst,
    input awvalid, awready, bready,
    input [8*BEAT-1:0] wdata, input [BEAT-1:0] wstrb, input wlast, wvalid, wready,
    input wrong_last, wrong_strobes,

    input lite_awready, lite_wready, lite_arready,
    input [31:0] lite_rdata, input [1:0] lite_rresp, input lite_rvalid, lite_rready,
    input [1:0] lite_bresp, input lite_bvalid, lite_bready,
    input lite_read_taken, lite_write_taken, lite_timeout,

    output reg faulted = 0,
    output reg [8*64-1:0] fault = 0
);
    localparam [1:0] INCR = 1;
    localparam [2:0] FULL_WIDTH = $clog2(BEAT);

    // The messages are formatted only when they are needed, not passed around in every cycle.
`define FAULT(condition, message) \
    if (condition) if (!found) begin found = 1; $sformat message; end

    reg found = 0;
    reg [8*64-1:0] text;

    reg ar_waits = 0, aw_waits = 0, w_waits = 0, r_waits = 0, b_waits = 0;
    reg [44:0] ar_before, aw_before;
    reg [8*BEAT-1:0] wdata_before;
    reg [BEAT:0] w_before;
    reg [33:0] r_before;
    reg [1:0] b_before;
    integer lane;

    // AXI keeps only the bursts of one ID in order. The design relies on that order, and the
    // memory here would hide it if the design used a second ID.
    reg has_read = 0, has_written = 0;
    reg [ID_BITS-1:0] read_id, write_id;

    always @(posedge clk)
        if (rst) begin
            {found, ar_waits, aw_waits, w_waits, r_waits, b_waits, has_read, has_written} = 0;
            faulted <= 0;
            fault <= 0;
        end else if (!found) begin
`ifndef VERILATOR
            `FAULT(^irq === 1'bx, (text, "irq is X"))
            `FAULT(^{arvalid, rready, awvalid, wvalid, bready} === 1'bx,
                   (text, "a valid or ready signal of m_axi is X"))
            `FAULT(^{lite_awready, lite_wready, lite_arready, lite_rvalid, lite_bvalid} === 1'bx,
                   (text, "a valid or ready signal of s_axil is X"))
            `FAULT(arvalid && ^{araddr, arlen, arsize, arburst} === 1'bx,
                   (text, "a read burst has X in its address or shape"))
            `FAULT(awvalid && ^{awaddr, awlen, awsize, awburst} === 1'bx,
                   (text, "a write burst has X in its address or shape"))
            `FAULT(arvalid && ^arid === 1'bx || awvalid && ^awid === 1'bx,
                   (text, "a burst has X in its ID"))
            `FAULT(wvalid && ^{wstrb, wlast} === 1'bx, (text, "wstrb or wlast is X"))
            if (wvalid && ^wdata === 1'bx)
                for (lane = 0; lane < BEAT; lane = lane + 1)
                    `FAULT(wstrb[lane] && ^wdata[8*lane+:8] === 1'bx,
                           (text, "byte %0d of wdata is X", lane))
            `FAULT(lite_rvalid && ^{lite_rdata, lite_rresp} === 1'bx,
                   (text, "a register read returned X"))
            `FAULT(lite_bvalid && ^lite_bresp === 1'bx, (text, "a register write returned X"))
`endif
            if (ar_waits)
                `FAULT(!arvalid || {araddr, arlen, arsize, arburst} !== ar_before,
                       (text, "the read address channel changed before arready"))
            if (aw_waits)
                `FAULT(!awvalid || {awaddr, awlen, awsize, awburst} !== aw_before,
                       (text, "the write address channel changed before awready"))
            if (w_waits)
                `FAULT(!wvalid || wdata !== wdata_before || {wstrb, wlast} !== w_before,
                       (text, "the write data channel changed before wready"))
            if (r_waits)
                `FAULT(!lite_rvalid || {lite_rdata, lite_rresp} !== r_before,
                       (text, "a register's read data changed before rready"))
            if (b_waits)
                `FAULT(!lite_bvalid || lite_bresp !== b_before,
                       (text, "a register's write response changed before bready"))

            if (arvalid) begin
                `FAULT(arburst != INCR || arsize != FULL_WIDTH,
                       (text, "the read at 0x%h is not INCR with %0d-byte beats", araddr, BEAT))
                `FAULT(araddr[11:FULL_WIDTH] + arlen >= 4096 / BEAT,
                       (text, "the read at 0x%h crosses a 4 KiB boundary", araddr))
                `FAULT(has_read && arid != read_id,
                       (text, "the read at 0x%h has another ID than earlier reads", araddr))
                {has_read, read_id} = {1'b1, arid};
            end
            if (awvalid) begin
                `FAULT(awburst != INCR || awsize != FULL_WIDTH,
                       (text, "the write at 0x%h is not INCR with %0d-byte beats", awaddr, BEAT))
                `FAULT(awaddr[11:FULL_WIDTH] + awlen >= 4096 / BEAT,
                       (text, "the write at 0x%h crosses a 4 KiB boundary", awaddr))
                `FAULT(has_written && awid != write_id,
                       (text, "the write at 0x%h has another ID than earlier writes", awaddr))
                {has_written, write_id} = {1'b1, awid};
            end
            `FAULT(wrong_last, (text, "wlast does not mark the last beat of a burst"))
            `FAULT(wrong_strobes, (text, "wstrb has bytes below an unaligned address"))
            `FAULT(lite_rvalid && !lite_read_taken, (text, "register data came without a read"))
            `FAULT(lite_bvalid && !lite_write_taken, (text, "a response came without a write"))
            `FAULT(lite_timeout, (text, "a register access got no answer"))

            ar_waits = arvalid && !arready;
            aw_waits = awvalid && !awready;
            w_waits = wvalid && !wready;
            r_waits = lite_rvalid && !lite_rready;
            b_waits = lite_bvalid && !lite_bready;
            if (ar_waits) ar_before = {araddr, arlen, arsize, arburst};
            if (aw_waits) aw_before = {awaddr, awlen, awsize, awburst};
            if (w_waits) begin
                wdata_before = wdata;
                w_before = {wstrb, wlast};
            end
            if (r_waits) r_before = {lite_rdata, lite_rresp};
            if (b_waits) b_before = lite_bresp;

            if (found) begin
                faulted <= 1;
                fault <= text;
            end
        end
`undef FAULT
endmodule
