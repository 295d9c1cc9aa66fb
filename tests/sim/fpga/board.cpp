// The clock runs only during a register access, so the host's polling drives it.

#include "board.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "Vsystolith.h"

namespace {

constexpr uint32_t beat_bytes = 16;

struct Board {
    Vsystolith top;
    std::vector<uint8_t> memory;
    uint32_t base = 0, read_address = 0, read_beats = 0, write_address = 0;
    bool writing = false, answering = false;
    uint64_t cycles = 0;

    uint8_t* beat(uint32_t address) {
        if (address - base >= memory.size()) fail("an access left the memory");
        return &memory[address - base];
    }

    static void fail(const char* why) {
        std::fprintf(stderr, "%s\n", why);
        std::exit(2);
    }

    // The memory serves one burst at a time in each direction.
    void tick() {
        if (++cycles > 100'000'000) fail("the accelerator hangs");
        top.m_axi_arready = !read_beats;
        top.m_axi_rvalid = read_beats != 0;
        top.m_axi_rlast = read_beats == 1;
        if (read_beats) std::memcpy(top.m_axi_rdata.data(), beat(read_address), beat_bytes);
        top.m_axi_awready = !writing && !answering;
        top.m_axi_wready = writing;
        top.m_axi_bvalid = answering;
        top.clk = 0;
        top.eval();

        if (top.m_axi_rvalid && top.m_axi_rready) read_address += beat_bytes, read_beats--;
        if (top.m_axi_arvalid && top.m_axi_arready)
            read_address = top.m_axi_araddr, read_beats = top.m_axi_arlen + 1;
        if (top.m_axi_bvalid && top.m_axi_bready) answering = false;
        if (top.m_axi_wvalid && top.m_axi_wready) {
            for (uint32_t n = 0; n < beat_bytes; n++)
                if (top.m_axi_wstrb >> n & 1)
                    beat(write_address)[n] = top.m_axi_wdata[n / 4] >> 8 * (n % 4);
            write_address += beat_bytes;
            if (top.m_axi_wlast) writing = false, answering = true;
        }
        if (top.m_axi_awvalid && top.m_axi_awready) write_address = top.m_axi_awaddr, writing = true;
        top.clk = 1;
        top.eval();
    }

    void offer(CData& valid, const CData& ready) {
        valid = 1;
        while (!ready) tick();
        tick();
        valid = 0;
    }
};

uint32_t read_register(void* context, uint32_t offset) {
    Board& board = *static_cast<Board*>(context);
    board.top.s_axil_araddr = offset;
    board.offer(board.top.s_axil_arvalid, board.top.s_axil_arready);
    while (!board.top.s_axil_rvalid) board.tick();
    if (board.top.s_axil_rresp) Board::fail("a register refused a read");
    const uint32_t value = board.top.s_axil_rdata;
    board.tick();
    return value;
}

void write_register(void* context, uint32_t offset, uint32_t value) {
    Board& board = *static_cast<Board*>(context);
    board.top.s_axil_awaddr = offset;
    board.top.s_axil_wdata = value;
    board.top.s_axil_wvalid = 1;
    board.offer(board.top.s_axil_awvalid, board.top.s_axil_awready);
    board.top.s_axil_wvalid = 0;
    while (!board.top.s_axil_bvalid) board.tick();
    if (board.top.s_axil_bresp) Board::fail("a register refused a write");
    board.tick();
}

}  // namespace

systolith_device board_open(uint32_t bus_address, uint32_t memory_bytes) {
    Board* board = new Board;
    board->base = bus_address;
    board->memory.assign(memory_bytes, 0xA5);
    board->top.s_axil_wstrb = 0xF;
    board->top.s_axil_rready = board->top.s_axil_bready = board->top.rst = 1;
    for (int cycle = 0; cycle < 8; cycle++) board->tick();
    board->top.rst = 0;
    return {board, read_register, write_register, board->memory.data(), bus_address, memory_bytes};
}
