// An AXI4 memory with beats of BEAT bytes, whose size, bandwidth and latency are set at run time.
//
// Bursts wait in queues, each until the cycle in which its latency has passed. A beat costs BEAT
// of the bytes that accrue every cycle, and when both directions wait they take turns. All outputs
// are registers, so the design's logic settles once in a cycle. The contents are in the host's
// image file, XOR the poison byte (see image.py), which is read and written in lines of 16 bytes.
//
// AXI lets a read take its data at any time from its address to its answer, and a write land at
// any time from its data to its response. Reads here are as early and writes as late as that
// allows, which exposes a design that does not wait for a response. `late_reads` and
// `early_writes` go to the other extreme. Neither changes the timing of the bus.
module testbench_memory #(parameter BEAT = 16, ID_BITS = 1) (
    input clk, rst,
    input [31:0] size, bytes_per_cycle, latency,
    input awaits_valid,  // No ready is raised before its valid, as AXI allows.
    input stall_ar, stall_r, stall_aw, stall_w, stall_b,
    input late_reads, early_writes,

    // The monitor allows one ID in each direction, so the latest is that of every answer.
    input [ID_BITS-1:0] arid, awid, output reg [ID_BITS-1:0] rid = 0, bid = 0,
    input [31:0] araddr, input [7:0] arlen, input arvalid, output reg arready = 0,
    output reg [8*BEAT-1:0] rdata = 0, output reg [1:0] rresp = 0, output reg rlast = 0,
    output reg rvalid = 0, input rready,
    input [31:0] awaddr, input [7:0] awlen, input awvalid, output reg awready = 0,
    input [8*BEAT-1:0] wdata, input [BEAT-1:0] wstrb, input wlast, wvalid, output reg wready = 0,
    output reg [1:0] bresp = 0, output reg bvalid = 0, input bready,

    // The two rules that take a burst's address to check. The monitor has the others.
    output reg wrong_last = 0, wrong_strobes = 0
);
    localparam [1:0] OKAY = 0, DECERR = 3;
    localparam [127:0] POISON = {16{8'hA5}};
    localparam [3:0] BYTE_IN_BEAT = BEAT - 1, BEAT_IN_LINE = 16 - BEAT;  // Masks of an address.
    localparam BITS = 10, DEPTH = 1 << BITS;  // The bursts in flight in each direction.
    localparam BEAT_BITS = 12, BEATS = 1 << BEAT_BITS;  // The beats that wait in each direction.

    integer descriptor;
    reg [127:0] stored;

`ifdef VERILATOR
    import "DPI-C" function void image_load(int descriptor, int address, output bit [127:0] beat);
    import "DPI-C" function void image_store(int descriptor, int address, bit [127:0] beat);

    initial if (!$value$plusargs("image=%d", descriptor)) $stop;
`else
    reg [8*32-1:0] path;
    integer status;

    initial begin
        if (!$value$plusargs("image=%d", descriptor)) $stop;
        $sformat(path, "/dev/fd/%0d", descriptor);
        descriptor = $fopen(path, "r+b");
        if (descriptor == 0) $stop;
    end

    task image_load(input integer file, address, output [127:0] beat);
        begin
            status = $fseek(file, address, 0);
            status = $fscanf(file, "%u", beat);
            $fflush(file);  // Drops what was read ahead, since the host may change it.
        end
    endtask

    task image_store(input integer file, address, input [127:0] beat);
        begin
            status = $fseek(file, address, 0);
            $fwrite(file, "%u", beat);
            $fflush(file);
        end
    endtask
`endif

    reg [63:0] now = 0;
    reg [31:0] credit = 0, address;
    reg write_turn = 0, read_waits, write_waits;

    // A read is sampled between `read_in` and `read_sample`, and then awaits its turn on the bus.
    reg [31:0] read_address[0:DEPTH-1];
    reg [7:0] read_length[0:DEPTH-1];
    reg [63:0] read_due[0:DEPTH-1];
    reg [BITS-1:0] read_in = 0, read_sample = 0, read_out = 0;
    reg [7:0] read_beat = 0;

    reg [8*BEAT-1:0] sampled_data[0:BEATS-1];
    reg sampled_failed[0:BEATS-1], sampled_last[0:BEATS-1];
    reg [BEAT_BITS-1:0] sampled_in = 0, sampled_out = 0;

    // A write takes its data between `write_in` and `write_data`, and then awaits its response.
    reg [31:0] write_address[0:DEPTH-1];
    reg [7:0] write_length[0:DEPTH-1];
    reg [63:0] write_due[0:DEPTH-1];
    reg write_failed[0:DEPTH-1];
    reg [BITS-1:0] write_in = 0, write_data = 0, write_out = 0;
    reg [7:0] write_beat = 0;

    // The beats that have been written, but have yet to land in the image, each within its line.
    reg [31:0] posted_address[0:BEATS-1];
    reg [127:0] posted_data[0:BEATS-1];
    reg [15:0] posted_strobes[0:BEATS-1];
    reg [BITS-1:0] posted_burst[0:BEATS-1];
    reg [BEAT_BITS-1:0] posted_in = 0, posted_out = 0;

    // One beat may arrive before its address.
    reg held = 0, held_last;
    reg [8*BEAT-1:0] held_data;
    reg [BEAT-1:0] held_strobes;
    reg [127:0] mask;
    integer lane;

    task land_beat;
        begin
            address = posted_address[posted_out];
            if (address < size) begin
                stored = posted_data[posted_out] ^ POISON;
                if (posted_strobes[posted_out] != 16'hFFFF) begin
                    for (lane = 0; lane < 16; lane = lane + 1)
                        mask[8*lane+:8] = {8{posted_strobes[posted_out][lane]}};
                    image_load(descriptor, address, stored);
                    stored = stored & ~mask | (posted_data[posted_out] ^ POISON) & mask;
                end
                image_store(descriptor, address, stored);
            end else write_failed[posted_burst[posted_out]] = 1;
            posted_out = posted_out + 1'b1;
        end
    endtask

    task post_beat;
        begin
            if (posted_in + 1'b1 == posted_out) land_beat;
            address = write_address[write_data] + BEAT * write_beat;
            posted_address[posted_in] = {address[31:4], 4'd0};
            posted_data[posted_in] = {16 / BEAT{held_data}};
            posted_strobes[posted_in] = held_strobes << (address[3:0] & BEAT_IN_LINE);
            posted_burst[posted_in] = write_data;
            posted_in = posted_in + 1'b1;

            if (write_beat == 0 && (held_strobes & ~(16'hFFFF << (address[3:0] & BYTE_IN_BEAT))) != 0)
                wrong_strobes <= 1;
            if (held_last != (write_beat == write_length[write_data])) wrong_last <= 1;
            if (write_beat == write_length[write_data]) begin
                write_due[write_data] = now + {32'd0, latency};
                write_data = write_data + 1'b1;
                write_beat = 0;
            end else write_beat = write_beat + 1'b1;
            held = 0;
        end
    endtask

    task sample_beat;
        begin
            address = read_address[read_sample] + BEAT * read_beat;
            stored = 0;
            if (address < size) image_load(descriptor, {address[31:4], 4'd0}, stored);
            sampled_data[sampled_in] = (stored ^ POISON) >> 8 * (address[3:0] & BEAT_IN_LINE);
            sampled_failed[sampled_in] = address >= size;
            sampled_last[sampled_in] = read_beat == read_length[read_sample];
            sampled_in = sampled_in + 1'b1;
            if (read_beat == read_length[read_sample]) begin
                read_sample = read_sample + 1'b1;
                read_beat = 0;
            end else read_beat = read_beat + 1'b1;
        end
    endtask

    task offer_beat;
        begin
            if (sampled_in == sampled_out) sample_beat;
            rvalid <= 1;
            rdata <= sampled_data[sampled_out];
            rresp <= sampled_failed[sampled_out] ? DECERR : OKAY;
            rlast <= sampled_last[sampled_out];
            if (sampled_last[sampled_out]) read_out = read_out + 1'b1;
            sampled_out = sampled_out + 1'b1;
        end
    endtask

    always @(posedge clk)
        if (rst) begin
            {read_in, read_sample, read_out, read_beat, sampled_in, sampled_out} = 0;
            {write_in, write_data, write_out, write_beat, posted_in, posted_out} = 0;
            {held, credit, write_turn} = 0;
            {arready, rvalid, awready, wready, bvalid, wrong_last, wrong_strobes} <= 0;
        end else begin
            // Take what was transferred in the cycle that ends.
            if (arvalid && arready) begin
                rid <= arid;
                read_address[read_in] = araddr;
                read_length[read_in] = arlen;
                read_due[read_in] = now + {32'd0, latency};
                read_in = read_in + 1'b1;
            end
            if (awvalid && awready) begin
                bid <= awid;
                write_address[write_in] = awaddr;
                write_length[write_in] = awlen;
                write_failed[write_in] = 0;
                write_in = write_in + 1'b1;
            end
            if (wvalid && wready) begin
                held = 1;
                held_data = wdata;
                held_strobes = wstrb;
                held_last = wlast;
                credit = credit - BEAT;
                write_turn = 0;
            end
            if (held && write_data != write_in) post_beat;

            if (!late_reads)
                while (read_sample != read_in && sampled_in + 1'b1 != sampled_out) sample_beat;
            if (early_writes) while (posted_out != posted_in) land_beat;

            // Decide what the next cycle offers. Idle cycles save up less than one beat.
            now = now + 1;
            credit = (credit < BEAT ? credit : BEAT - 1) + bytes_per_cycle;
            arready <= read_in + 1'b1 != read_out && !stall_ar
                && (!awaits_valid || arvalid && !arready);
            awready <= write_in + 1'b1 != write_out && !stall_aw
                && (!awaits_valid || awvalid && !awready);

            if (rready) rvalid <= 0;
            read_waits = read_in != read_out && (!rvalid || rready) && !stall_r;
            if (read_waits) read_waits = read_due[read_out] <= now;
            write_waits = wvalid && !wready && !held && !stall_w;
            if (read_waits && credit >= (write_waits && write_turn ? 2 * BEAT : BEAT)) begin
                offer_beat;
                credit = credit - BEAT;
                write_turn = 1;
            end
            wready <= credit >= BEAT && !held && !stall_w && (!awaits_valid || write_waits);

            if (bready) bvalid <= 0;
            if (write_out != write_data && (!bvalid || bready) && !stall_b)
                if (write_due[write_out] <= now) begin
                    while (posted_out != posted_in && posted_burst[posted_out] == write_out) land_beat;
                    bvalid <= 1;
                    bresp <= write_failed[write_out] ? DECERR : OKAY;
                    write_out = write_out + 1'b1;
                end
        end
endmodule
