/* An image runs at the top of the address space, so a loader may put it wherever the firmware has left room.
   Its three parts start on pages of their own, so that each can have its own permissions. */
ENTRY(bareib_multiboot2_entry)
EXTERN(bareib_pvh_entry)

/* What is added to a physical address, unless the loader has moved the image. The entry code says so too. */
bareib_base = 0xffffffff80000000;

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    variables PT_LOAD FLAGS(6);
    notes PT_NOTE FLAGS(4);
}

SECTIONS {
    /* The entry code maps it with huge pages. */
    . = bareib_base + 2M;
    bareib_code = .;
    /* A loader looks for its header in the first 32 KiB of the file. */
    .text : AT(ADDR(.text) - bareib_base) { KEEP(*(.multiboot2)) *(.text .text.*) } :code

    . = ALIGN(4K);
    bareib_constants = .;
    .note : { KEEP(*(.note.Xen)) } :constants :notes
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :constants
    /* A test image lists its cases here, for the runner. */
    .bareib_cases : { KEEP(*(.bareib_cases)) } :constants
    .got : { *(.got .got.*) } :constants

    . = ALIGN(4K);
    bareib_variables = .;
    .data : { *(.data .data.*) } :variables
    /* The entry code's memory comes first, so that it can report a machine too small for the rest. */
    .bss : { *(.bss.bareib_entry) *(.bss .bss.*) } :variables

    . = ALIGN(4K);
    bareib_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
