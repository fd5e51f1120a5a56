// Goes from flat 32-bit protected mode to long mode, with the first 4 GiB mapped to themselves and the image
// where it was linked. The loader has zeroed .bss.
//
// %ebp  how far the loader has moved the image: a multiple of 2 MiB
// %esi  a 64-bit function less the base, which is called with %edi and %ebp as its arguments
//
// Until paging is on, a symbol is at its address less the base, plus %ebp.

.set PAGE, 4096
.set HUGE_PAGE, 2 << 20
.set ENTRIES, 512
.set DIRECTORIES, 4
.set PRESENT_WRITABLE, 0x3
.set HUGE, 0x80
.set CR0_PAGING, 1 << 31
.set CR4_WIDE_ENTRIES, 1 << 5
.set EFER, 0xc0000080
.set EFER_LONG_MODE, 1 << 8
.set CODE_SELECTOR, 8

// Fills `count` entries of a table with %eax and what follows it in steps.
.macro fill table, count, step
    xor %ecx, %ecx
2:  mov %eax, \table - {BASE}(%ebp, %ecx, 8)
    add $\step, %eax
    inc %ecx
    cmp $\count, %ecx
    jb 2b
.endm

.pushsection .text.bareib_long_mode, "ax"
.code32
.global bareib_long_mode
bareib_long_mode:
    cli
    cld
    lea .Lstack_top - {BASE}(%ebp), %esp

    // One table of pointers serves the bottom and the top of the address space.
    lea .Lpointers + PRESENT_WRITABLE - {BASE}(%ebp), %eax
    mov %eax, .Lroot - {BASE}(%ebp)
    mov %eax, .Lroot + (ENTRIES - 1) * 8 - {BASE}(%ebp)
    lea .Limage_directory + PRESENT_WRITABLE - {BASE}(%ebp), %eax
    mov %eax, .Lpointers + (ENTRIES - 2) * 8 - {BASE}(%ebp)
    lea .Ldirectories + PRESENT_WRITABLE - {BASE}(%ebp), %eax
    fill .Lpointers, DIRECTORIES, PAGE
    mov $HUGE + PRESENT_WRITABLE, %eax
    fill .Ldirectories, (DIRECTORIES*ENTRIES), HUGE_PAGE
    lea HUGE + PRESENT_WRITABLE(%ebp), %eax
    fill .Limage_directory, ENTRIES, HUGE_PAGE

    lea .Lroot - {BASE}(%ebp), %eax
    mov %eax, %cr3
    // Whatever else UEFI had turned on, such as a fifth level of tables, goes off.
    mov $CR4_WIDE_ENTRIES, %eax
    mov %eax, %cr4
    mov $EFER, %ecx
    rdmsr
    or $EFER_LONG_MODE, %eax
    wrmsr
    mov %cr0, %eax
    or $CR0_PAGING, %eax
    mov %eax, %cr0

    lea .Lsegments - {BASE}(%ebp), %eax
    push %eax
    pushw $2 * 8 - 1
    lgdt (%esp)
    lea 2f - {BASE}(%ebp), %eax
    pushl $CODE_SELECTOR
    push %eax
    lretl

.code64
2:  mov $.Lstack_top, %rsp
    // The upper halves of the registers are undefined after the switch.
    mov %esi, %eax
    add ${BASE}, %rax
    mov %edi, %edi
    mov %ebp, %esi
    call *%rax
.popsection

.pushsection .rodata.bareib_long_mode, "a"
.balign 8
.Lsegments:
    .quad 0
    .quad 0x00af9b000000ffff // 64-bit code, already marked as accessed
.popsection

.pushsection .bss.bareib_entry, "aw", @nobits
.balign PAGE
.Lroot:
    .skip PAGE
.Lpointers:
    .skip PAGE
.Limage_directory:
    .skip PAGE
.Ldirectories:
    .skip DIRECTORIES * PAGE
    .skip 48 << 10
.Lstack_top:
.popsection
