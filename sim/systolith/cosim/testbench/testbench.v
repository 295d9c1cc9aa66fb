`timescale 1ns / 1ns

// The accelerator with a memory, a bus monitor, and a register master that the host commands.
//
// The host sets the `host_` ports and toggles `host_request`. The operation then runs for at most
// `host_cycles`, without the host, and `reply_done` toggles at its end. The `host_` ports reach
// the design only through registers, so Verilator never evaluates its logic again on their account.
// design.py defines the macros that say which ports the design has.
module testbench (
    input clk,
`ifdef WAVES
    output recording,
`endif

    input host_request,
    input [2:0] host_operation,
    input [63:0] host_cycles,
    input [7:0] host_offset,
    input [31:0] host_value,
    input [31:0] host_size,
    input [31:0] host_bytes_per_cycle,
    input [31:0] host_latency,
    input [63:0] host_seed,

    output reg reply_done = 0,
    output reg [31:0] reply_value = 0,
    output reg [1:0] reply_response = 0,
    output reg [63:0] reply_cycles = 0,
    output [63:0] reply_job_cycles,
    output reply_irq,
    output [8*64-1:0] reply_fault
);
    localparam [2:0] RESET = 0, CONFIGURE = 1, WRITE = 2, READ = 3, WAIT = 4;

    reg rst = 1;
    wire irq, faulted, wrong_last, wrong_strobes, late_reads, early_writes;
    wire [9:0] stall, events;
    wire [1:0] vector_events;
    assign reply_irq = irq;

    wire [31:0] araddr, awaddr;
    wire [7:0] arlen, awlen;
    wire [2:0] arsize, awsize;
    wire [1:0] arburst, awburst, rresp, bresp;
    wire [`BUS_BITS-1:0] bus_rdata, bus_wdata;
    wire [`BUS_BITS/8-1:0] bus_wstrb;
    // The same, as wide as they can be, so that one layout of waves suits every design.
    wire [127:0] rdata = bus_rdata, wdata = bus_wdata;
    wire [15:0] wstrb = bus_wstrb;
`ifdef ID_BITS
    localparam ID_BITS = `ID_BITS;
    wire [ID_BITS-1:0] arid, rid, awid, bid;
`else
    localparam ID_BITS = 1;
    wire arid = 0, awid = 0;
    wire rid, bid;
`endif
    wire arvalid, arready, rlast, rvalid, rready, awvalid, awready, wlast, wvalid, wready;
    wire bvalid, bready;

    reg [7:0] lite_address = 0;
    reg [31:0] lite_wdata = 0;
    reg lite_awvalid = 0, lite_wvalid = 0, lite_bready = 0, lite_arvalid = 0, lite_rready = 0;
    wire lite_awready, lite_wready, lite_bvalid, lite_arready, lite_rvalid;
    wire [1:0] lite_bresp, lite_rresp;
    wire [31:0] lite_rdata;

    reg write_taken = 0, read_taken = 0, timeout = 0, restart_stalls = 0;

    // The cycles in which a job ran, which is how reports count them.
    wire busy;
    reg [63:0] job_cycles = 0;
    always @(posedge clk) if (busy && !rst) job_cycles <= job_cycles + 1;
    assign reply_job_cycles = job_cycles;

`ifndef RETIREMENT_PORT
    // Without the port, a job runs from the write that starts it to the interrupt.
    localparam [7:0] CONTROL = 8'h08;
    reg starting = 0, started = 0;
    always @(posedge clk) begin
        starting <= lite_awvalid && lite_awready && lite_address == CONTROL && lite_wdata[0];
        started <= !rst && (starting || busy);
    end
    assign busy = started && !irq;
`endif

`ifdef WAVES
    testbench_waves waves (
        .clk(clk), .rst(rst), .cycle(job_cycles), .events({vector_events, events}),
        .recording(recording)
    );
`endif

    wire drain_valid, drain_bank, load_valid, load_bank, vector_valid, vector_bank, reduction;
    wire [31:0] drain_address, load_address, vector_address;
    wire [63:0] drain_mask, load_mask, vector_mask;
    wire [511:0] drain_data, load_data, vector_data;

`ifndef VECTOR_UNIT
    assign {vector_events, vector_valid, reduction} = 0;
`endif

    systolith accelerator (
`ifdef RETIREMENT_PORT
        .busy(busy),
        .retire_drain_valid(drain_valid), .retire_drain_bank(drain_bank),
        .retire_drain_address(drain_address), .retire_drain_mask(drain_mask),
        .retire_drain_data(drain_data),
        .retire_load_valid(load_valid), .retire_load_bank(load_bank),
        .retire_load_address(load_address), .retire_load_mask(load_mask),
        .retire_load_data(load_data),
`ifdef VECTOR_UNIT
        .retire_vector_valid(vector_valid), .retire_vector_bank(vector_bank),
        .retire_vector_address(vector_address), .retire_vector_mask(vector_mask),
        .retire_vector_data(vector_data), .retire_vector_reduction(reduction),
`endif
`endif
`ifdef VECTOR_UNIT
        .vector_events(vector_events),
`endif
`ifdef ID_BITS
        .m_axi_arid(arid), .m_axi_rid(rid), .m_axi_awid(awid), .m_axi_bid(bid),
`endif
        .clk(clk), .rst(rst), .irq(irq), .events(events),
        .m_axi_araddr(araddr), .m_axi_arlen(arlen), .m_axi_arsize(arsize), .m_axi_arburst(arburst),
        .m_axi_arcache(), .m_axi_arprot(), .m_axi_awcache(), .m_axi_awprot(),
        .m_axi_arvalid(arvalid), .m_axi_arready(arready),
        .m_axi_rdata(bus_rdata), .m_axi_rresp(rresp), .m_axi_rlast(rlast),
        .m_axi_rvalid(rvalid), .m_axi_rready(rready),
        .m_axi_awaddr(awaddr), .m_axi_awlen(awlen), .m_axi_awsize(awsize), .m_axi_awburst(awburst),
        .m_axi_awvalid(awvalid), .m_axi_awready(awready),
        .m_axi_wdata(bus_wdata), .m_axi_wstrb(bus_wstrb), .m_axi_wlast(wlast),
        .m_axi_wvalid(wvalid), .m_axi_wready(wready),
        .m_axi_bresp(bresp), .m_axi_bvalid(bvalid), .m_axi_bready(bready),
        .s_axil_araddr(lite_address), .s_axil_arvalid(lite_arvalid), .s_axil_arready(lite_arready),
        .s_axil_rdata(lite_rdata), .s_axil_rresp(lite_rresp),
        .s_axil_rvalid(lite_rvalid), .s_axil_rready(lite_rready),
        .s_axil_awaddr(lite_address), .s_axil_awvalid(lite_awvalid), .s_axil_awready(lite_awready),
        .s_axil_wdata(lite_wdata), .s_axil_wstrb(4'hF),
        .s_axil_wvalid(lite_wvalid), .s_axil_wready(lite_wready),
        .s_axil_bresp(lite_bresp), .s_axil_bvalid(lite_bvalid), .s_axil_bready(lite_bready)
    );

    testbench_stalls stalls (
        .clk(clk), .restart(rst || restart_stalls), .seed(host_seed), .stall(stall),
        .late_reads(late_reads), .early_writes(early_writes)
    );

    testbench_events event_log (
        .clk(clk), .rst(rst), .cycle(reply_cycles), .events(events), .irq(irq),
        .vector_events(vector_events)
    );

    testbench_writes write_log (
        .clk(clk), .rst(rst), .flush(lite_arvalid), .cycle(job_cycles),
        .drain_valid(drain_valid), .drain_bank(drain_bank), .drain_address(drain_address),
        .drain_mask(drain_mask), .drain_data(drain_data),
        .load_valid(load_valid), .load_bank(load_bank), .load_address(load_address),
        .load_mask(load_mask), .load_data(load_data),
        .vector_valid(vector_valid && !reduction), .vector_bank(vector_bank),
        .vector_address(vector_address), .vector_mask(vector_mask), .vector_data(vector_data),
        .burst_valid(awvalid && awready), .awaddr(awaddr), .awlen(awlen),
        .beat_valid(wvalid && wready), .wstrb(wstrb), .wdata(wdata)
    );

    testbench_memory #(`BUS_BITS / 8, ID_BITS) memory (
        .clk(clk), .rst(rst),
        .size(host_size), .bytes_per_cycle(host_bytes_per_cycle), .latency(host_latency),
        .awaits_valid(host_seed[2:1] == 3), .stall_ar(stall[0]), .stall_r(stall[1]),
        .stall_aw(stall[2]), .stall_w(stall[3]), .stall_b(stall[4]),
        .late_reads(late_reads), .early_writes(early_writes),
        .arid(arid), .rid(rid), .awid(awid), .bid(bid),
        .araddr(araddr), .arlen(arlen), .arvalid(arvalid), .arready(arready),
        .rdata(bus_rdata), .rresp(rresp), .rlast(rlast), .rvalid(rvalid), .rready(rready),
        .awaddr(awaddr), .awlen(awlen), .awvalid(awvalid), .awready(awready),
        .wdata(bus_wdata), .wstrb(bus_wstrb), .wlast(wlast), .wvalid(wvalid), .wready(wready),
        .bresp(bresp), .bvalid(bvalid), .bready(bready),
        .wrong_last(wrong_last), .wrong_strobes(wrong_strobes)
    );

    testbench_monitor #(`BUS_BITS / 8, ID_BITS) monitor (
        .clk(clk), .rst(rst), .irq(irq), .arid(arid), .awid(awid),
        .araddr(araddr), .arlen(arlen), .arsize(arsize), .arburst(arburst),
        .arvalid(arvalid), .arready(arready), .rready(rready),
        .awaddr(awaddr), .awlen(awlen), .awsize(awsize), .awburst(awburst),
        .awvalid(awvalid), .awready(awready), .bready(bready),
        .wdata(bus_wdata), .wstrb(bus_wstrb), .wlast(wlast), .wvalid(wvalid), .wready(wready),
        .wrong_last(wrong_last), .wrong_strobes(wrong_strobes),
        .lite_awready(lite_awready), .lite_wready(lite_wready), .lite_arready(lite_arready),
        .lite_rdata(lite_rdata), .lite_rresp(lite_rresp),
        .lite_rvalid(lite_rvalid), .lite_rready(lite_rready),
        .lite_bresp(lite_bresp), .lite_bvalid(lite_bvalid), .lite_bready(lite_bready),
        .lite_read_taken(read_taken), .lite_write_taken(write_taken), .lite_timeout(timeout),
        .faulted(faulted), .fault(reply_fault)
    );

    reg [63:0] elapsed = 0;
    reg expired, finished;

    // With half the seeds, each register access follows close behind one that gets an error.
    localparam [7:0] NO_REGISTER = 8'hFC;
    reg [1:0] decoys, addresses = 0, words = 0, answers = 0;

    always @(posedge clk)
        if (host_request == !reply_done) begin
            elapsed = elapsed + 1;
            expired = elapsed >= host_cycles;
            finished = faulted;
            decoys = {1'b0, host_seed[3]};
            case (host_operation)
                WAIT: finished = faulted || expired || irq === 1'b1;
                RESET: begin
                    finished = expired;
                    rst <= !expired;
                    {lite_awvalid, lite_wvalid, lite_bready, lite_arvalid, lite_rready} <= 0;
                    {write_taken, read_taken, timeout, restart_stalls} <= 0;
                end
                CONFIGURE: begin
                    finished = restart_stalls;
                    restart_stalls <= !restart_stalls;
                end
                WRITE: begin
                    if (lite_awvalid && lite_awready) addresses = addresses + 1'b1;
                    if (lite_wvalid && lite_wready) words = words + 1'b1;
                    if (lite_bvalid && lite_bready) answers = answers + 1'b1;
                    finished = faulted || answers > decoys;
                    lite_address <= addresses < decoys ? NO_REGISTER : host_offset;
                    lite_wdata <= host_value;
                    lite_awvalid <= lite_awvalid && !lite_awready || addresses <= decoys && !stall[5];
                    lite_wvalid <= lite_wvalid && !lite_wready || words <= decoys && !stall[6];
                    lite_bready <= !stall[7] && !finished;
                    write_taken <= addresses > answers && words > answers;
                    if (finished) reply_response <= lite_bresp;
                    else if (expired) timeout <= 1;
                end
                READ: begin
                    if (lite_arvalid && lite_arready) addresses = addresses + 1'b1;
                    if (lite_rvalid && lite_rready) answers = answers + 1'b1;
                    finished = faulted || answers > decoys;
                    lite_address <= addresses < decoys ? NO_REGISTER : host_offset;
                    lite_arvalid <= lite_arvalid && !lite_arready || addresses <= decoys && !stall[8];
                    lite_rready <= !stall[9] && !finished;
                    read_taken <= addresses > answers;
                    if (finished) {reply_value, reply_response} <= {lite_rdata, lite_rresp};
                    else if (expired) timeout <= 1;
                end
                default: $stop;
            endcase
            reply_cycles <= reply_cycles + 1;
            if (finished) begin
                {elapsed, addresses, words, answers} = 0;
                reply_done <= !reply_done;
            end
        end
endmodule
