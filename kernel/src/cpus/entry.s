// Takes a CPU that has just been started from real mode to long mode, and calls `arrive`.

.set CR0_PROTECTED, 1
.set CR0_WRITE_PROTECT, 1 << 16
.set CR0_PAGING, 1 << 31
.set CR4_WIDE_ENTRIES, 1 << 5
.set EFER, 0xc0000080
.set EFER_LONG_MODE, 1 << 8
.set EFER_NO_EXECUTE, 1 << 11
.set CODE_32, 8
.set DATA, 16
.set CODE_64, 24

.set PAGE_TABLES, 4096 - 4

// This is copied to a page in the first MiB, whose last word is the address of the page tables.
.pushsection .rodata.bareib_landing, "a"
.global bareib_landing_code, bareib_landing_end
.balign 8
.code16
bareib_landing_code:
    cli
    // The code segment tells which page it is, and the three far addresses below are moved there.
    xor %ebx, %ebx
    mov %cs, %bx
    mov %bx, %ds
    shl $4, %ebx
    or %ebx, .Llanding_pointer + 2 - bareib_landing_code
    or %ebx, .Llanding_to_protected - bareib_landing_code
    or %ebx, .Llanding_to_long - bareib_landing_code
    lgdtl .Llanding_pointer - bareib_landing_code
    // Writing the whole register also turns the caches on.
    mov $CR0_PROTECTED, %eax
    mov %eax, %cr0
    ljmpl *.Llanding_to_protected - bareib_landing_code

.code32
.Llanding_protected:
    mov $DATA, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov $CR4_WIDE_ENTRIES, %eax
    mov %eax, %cr4
    mov PAGE_TABLES(%ebx), %eax
    mov %eax, %cr3
    mov $EFER, %ecx
    rdmsr
    or $EFER_LONG_MODE | EFER_NO_EXECUTE, %eax
    wrmsr
    mov $CR0_PROTECTED | CR0_WRITE_PROTECT | CR0_PAGING, %eax
    mov %eax, %cr0
    ljmpl *.Llanding_to_long - bareib_landing_code(%ebx)

.code64
.Llanding_long:
    mov {stack_top}, %rsp
    mov ${arrive}, %rax
    call *%rax

// They are marked as accessed already, so the CPU never writes here.
.balign 8
.Llanding_segments:
    .quad 0
    .quad 0x00cf9b000000ffff
    .quad 0x00cf93000000ffff
    .quad 0x00af9b000000ffff
.Llanding_pointer:
    .word .Llanding_pointer - .Llanding_segments - 1
    .long .Llanding_segments - bareib_landing_code
.Llanding_to_protected:
    .long .Llanding_protected - bareib_landing_code
    .word CODE_32
.Llanding_to_long:
    .long .Llanding_long - bareib_landing_code
    .word CODE_64
bareib_landing_end:
.popsection
