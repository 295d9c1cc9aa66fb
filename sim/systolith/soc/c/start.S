/* Where the BIOS jumps, with interrupts off. The stack is in the on-chip RAM. */

#include "board.h"

    .section .start, "ax"
    .global _start
_start:
    li sp, BOARD_STACK_TOP
    la t0, trap
    csrw mtvec, t0
    la t0, bss_start
    la t1, bss_end
1:  bgeu t0, t1, 2f
    sw zero, (t0)
    addi t0, t0, 4
    j 1b
2:  call main
halt:
    j halt

trap:
    li sp, BOARD_STACK_TOP
    csrr a0, mcause
    csrr a1, mepc
    call trapped
    j halt

    .section .rodata.program, "a"
    .global program_start, program_end
    .balign 16
program_start:
    .incbin "program.bin"
program_end:
