// With +writes=N, appends a record to writes.bin for each write that the design retires to its
// activation buffer, and for each address and beat that it puts on the bus. A record holds N bytes
// of data; writes.py has its layout.
module testbench_writes (
    input clk, rst,
    input flush,  // High while a register is read, which the host does before it reads the file.
    input [63:0] cycle,
    input drain_valid, drain_bank, input [31:0] drain_address,
    input [63:0] drain_mask, input [511:0] drain_data,
    input load_valid, load_bank, input [31:0] load_address,
    input [63:0] load_mask, input [511:0] load_data,
    input vector_valid, vector_bank, input [31:0] vector_address,
    input [63:0] vector_mask, input [511:0] vector_data,
    input burst_valid, input [31:0] awaddr, input [7:0] awlen,
    input beat_valid, input [15:0] wstrb, input [127:0] wdata
);
    localparam [15:0] DRAIN = 0, LOAD = 1, BURST = 2, BEAT = 3, VECTOR = 4;
    integer width;

`ifdef VERILATOR
    import "DPI-C" function void writes_append(bit [191:0] head, bit [511:0] data, int width);
    import "DPI-C" function void writes_flush();

    initial if (!$value$plusargs("writes=%d", width)) width = 0;
`else
    integer log, word;

    initial
        if ($value$plusargs("writes=%d", width)) log = $fopen("writes.bin", "ab");
        else width = 0;

    task writes_append(input [191:0] head, input [511:0] data, input integer width);
        begin
            $fwrite(log, "%u", head);
            for (word = 0; word < width / 16; word = word + 1) $fwrite(log, "%u", data[128*word+:128]);
        end
    endtask

    task writes_flush;
        $fflush(log);
    endtask
`endif

    always @(posedge clk)
        if (width != 0 && !rst) begin
            if (drain_valid)
                writes_append({15'd0, drain_bank, DRAIN, drain_address, drain_mask, cycle}, drain_data, width);
            if (load_valid)
                writes_append({15'd0, load_bank, LOAD, load_address, load_mask, cycle}, load_data, width);
            if (vector_valid)
                writes_append({15'd0, vector_bank, VECTOR, vector_address, vector_mask, cycle}, vector_data, width);
            if (burst_valid) writes_append({16'd0, BURST, awaddr, 56'd0, awlen, cycle}, 512'd0, width);
            if (beat_valid) writes_append({16'd0, BEAT, 80'd0, wstrb, cycle}, {384'd0, wdata}, width);
            if (flush) writes_flush;
        end
endmodule
