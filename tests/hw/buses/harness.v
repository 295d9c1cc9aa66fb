`timescale 1ns / 1ns

// The accelerator with a clock and the co-simulation's monitor. The bus models drive the rest.
// ID_BITS is defined if the accelerator has ID ports.
module harness;
    reg clk = 0, rst = 1;
    always #5 clk = !clk;
    wire irq, faulted;
    wire [8*64-1:0] fault;

`ifdef ID_BITS
    localparam ID_BITS = `ID_BITS;
    wire [ID_BITS-1:0] m_axi_arid, m_axi_awid;
`else
    localparam ID_BITS = 1;  // The models insist on IDs.
    wire m_axi_arid = 0, m_axi_awid = 0;
`endif
    reg [ID_BITS-1:0] m_axi_rid = 0, m_axi_bid = 0;

    wire [31:0] m_axi_araddr, m_axi_awaddr;
    wire [7:0] m_axi_arlen, m_axi_awlen;
    wire [2:0] m_axi_arsize, m_axi_awsize;
    wire [1:0] m_axi_arburst, m_axi_awburst;
    wire [`BUS_BITS-1:0] m_axi_wdata;
    wire [`BUS_BITS/8-1:0] m_axi_wstrb;
    wire m_axi_arvalid, m_axi_rready, m_axi_awvalid, m_axi_wlast, m_axi_wvalid, m_axi_bready;
    reg [`BUS_BITS-1:0] m_axi_rdata;
    reg [1:0] m_axi_rresp, m_axi_bresp;
    reg m_axi_arready, m_axi_rlast, m_axi_rvalid, m_axi_awready, m_axi_wready, m_axi_bvalid;

    reg [7:0] s_axil_araddr, s_axil_awaddr;
    reg [31:0] s_axil_wdata;
    reg [3:0] s_axil_wstrb;
    reg s_axil_arvalid, s_axil_rready, s_axil_awvalid, s_axil_wvalid, s_axil_bready;
    wire [31:0] s_axil_rdata;
    wire [1:0] s_axil_rresp, s_axil_bresp;
    wire s_axil_arready, s_axil_rvalid, s_axil_awready, s_axil_wready, s_axil_bvalid;

    // AXI lets a payload be anything while it is not valid, so here it is X.
`define WHILE(valid, payload) (payload ^ {$bits(payload){valid ? 1'b0 : 1'bx}})
    systolith accelerator (
`ifdef ID_BITS
        .m_axi_arid(m_axi_arid), .m_axi_rid(`WHILE(m_axi_rvalid, m_axi_rid)),
        .m_axi_awid(m_axi_awid), .m_axi_bid(`WHILE(m_axi_bvalid, m_axi_bid)),
`endif
        .clk(clk), .rst(rst), .irq(irq),
        .m_axi_araddr(m_axi_araddr), .m_axi_arlen(m_axi_arlen), .m_axi_arsize(m_axi_arsize),
        .m_axi_arburst(m_axi_arburst), .m_axi_arvalid(m_axi_arvalid), .m_axi_arready(m_axi_arready),
        .m_axi_rdata(`WHILE(m_axi_rvalid, m_axi_rdata)),
        .m_axi_rresp(`WHILE(m_axi_rvalid, m_axi_rresp)),
        .m_axi_rlast(`WHILE(m_axi_rvalid, m_axi_rlast)),
        .m_axi_rvalid(m_axi_rvalid), .m_axi_rready(m_axi_rready),
        .m_axi_awaddr(m_axi_awaddr), .m_axi_awlen(m_axi_awlen), .m_axi_awsize(m_axi_awsize),
        .m_axi_awburst(m_axi_awburst), .m_axi_awvalid(m_axi_awvalid), .m_axi_awready(m_axi_awready),
        .m_axi_wdata(m_axi_wdata), .m_axi_wstrb(m_axi_wstrb), .m_axi_wlast(m_axi_wlast),
        .m_axi_wvalid(m_axi_wvalid), .m_axi_wready(m_axi_wready),
        .m_axi_bresp(`WHILE(m_axi_bvalid, m_axi_bresp)),
        .m_axi_bvalid(m_axi_bvalid), .m_axi_bready(m_axi_bready),
        .s_axil_araddr(`WHILE(s_axil_arvalid, s_axil_araddr)),
        .s_axil_arvalid(s_axil_arvalid), .s_axil_arready(s_axil_arready),
        .s_axil_rdata(s_axil_rdata), .s_axil_rresp(s_axil_rresp),
        .s_axil_rvalid(s_axil_rvalid), .s_axil_rready(s_axil_rready),
        .s_axil_awaddr(`WHILE(s_axil_awvalid, s_axil_awaddr)),
        .s_axil_awvalid(s_axil_awvalid), .s_axil_awready(s_axil_awready),
        .s_axil_wdata(`WHILE(s_axil_wvalid, s_axil_wdata)),
        .s_axil_wstrb(`WHILE(s_axil_wvalid, s_axil_wstrb)),
        .s_axil_wvalid(s_axil_wvalid), .s_axil_wready(s_axil_wready),
        .s_axil_bresp(s_axil_bresp), .s_axil_bvalid(s_axil_bvalid), .s_axil_bready(s_axil_bready)
    );
`undef WHILE

    // What has been asked and not yet answered.
    integer lite_reads, lite_addresses, lite_data, open_reads, open_writes;
    wire lite_answer = s_axil_bvalid && s_axil_bready;
    always @(posedge clk)
        if (rst) {lite_reads, lite_addresses, lite_data, open_reads, open_writes} <= 0;
        else begin
            lite_reads <= lite_reads + (s_axil_arvalid && s_axil_arready)
                - (s_axil_rvalid && s_axil_rready);
            lite_addresses <= lite_addresses + (s_axil_awvalid && s_axil_awready) - lite_answer;
            lite_data <= lite_data + (s_axil_wvalid && s_axil_wready) - lite_answer;
            open_reads <= open_reads + (m_axi_arvalid && m_axi_arready)
                - (m_axi_rvalid && m_axi_rready && m_axi_rlast);
            open_writes <= open_writes + (m_axi_awvalid && m_axi_awready)
                - (m_axi_bvalid && m_axi_bready);
        end

    // The memory model checks wlast by itself, and every burst is aligned.
    testbench_monitor #(`BUS_BITS / 8, ID_BITS) monitor (
        .clk(clk), .rst(rst), .irq(irq), .arid(m_axi_arid), .awid(m_axi_awid),
        .araddr(m_axi_araddr), .arlen(m_axi_arlen), .arsize(m_axi_arsize), .arburst(m_axi_arburst),
        .arvalid(m_axi_arvalid), .arready(m_axi_arready), .rready(m_axi_rready),
        .awaddr(m_axi_awaddr), .awlen(m_axi_awlen), .awsize(m_axi_awsize), .awburst(m_axi_awburst),
        .awvalid(m_axi_awvalid), .awready(m_axi_awready), .bready(m_axi_bready),
        .wdata(m_axi_wdata), .wstrb(m_axi_wstrb), .wlast(m_axi_wlast),
        .wvalid(m_axi_wvalid), .wready(m_axi_wready),
        .wrong_last(1'b0), .wrong_strobes(1'b0),
        .lite_awready(s_axil_awready), .lite_wready(s_axil_wready), .lite_arready(s_axil_arready),
        .lite_rdata(s_axil_rdata), .lite_rresp(s_axil_rresp),
        .lite_rvalid(s_axil_rvalid), .lite_rready(s_axil_rready),
        .lite_bresp(s_axil_bresp), .lite_bvalid(s_axil_bvalid), .lite_bready(s_axil_bready),
        .lite_read_taken(lite_reads > 0), .lite_write_taken(lite_addresses > 0 && lite_data > 0),
        .lite_timeout(1'b0), .faulted(faulted), .fault(fault)
    );
endmodule
