/* Everything lies in the DRAM, from `dram_start`, which the command line defines. */

ENTRY(_start)

SECTIONS {
    . = dram_start;
    .text : { KEEP(*(.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss (NOLOAD) : ALIGN(4) {
        bss_start = .;
        *(.sbss .sbss.* .bss .bss.* COMMON)
        bss_end = .;
    }
    .noinit (NOLOAD) : { *(.noinit) }
    firmware_end = .;
    /DISCARD/ : { *(.eh_frame) }
}
