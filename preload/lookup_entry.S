// dlsym and dlvsym. Each asks lookup.cpp for a function and jumps to it, so that glibc sees the original caller.
.macro  entry name, chooser
        .text
        .globl  \name
        .type   \name, %function
\name:
        .cfi_startproc
#if defined(__x86_64__)
        endbr64
        mov     (%rsp), %rcx
        sub     $24, %rsp
        .cfi_adjust_cfa_offset 24
        mov     %rdi, (%rsp)
        mov     %rsi, 8(%rsp)
        mov     %rdx, 16(%rsp)
        call    \chooser
        mov     (%rsp), %rdi
        mov     8(%rsp), %rsi
        mov     16(%rsp), %rdx
        add     $24, %rsp
        .cfi_adjust_cfa_offset -24
        jmp     *%rax
#elif defined(__aarch64__)
        stp     x29, x30, [sp, #-48]!
        .cfi_def_cfa_offset 48
        .cfi_offset x29, -48
        .cfi_offset x30, -40
        mov     x29, sp
        stp     x0, x1, [sp, #16]
        str     x2, [sp, #32]
        mov     x3, x30
        bl      \chooser
        mov     x16, x0
        ldp     x0, x1, [sp, #16]
        ldr     x2, [sp, #32]
        ldp     x29, x30, [sp], #48
        .cfi_def_cfa_offset 0
        .cfi_restore x29
        .cfi_restore x30
        br      x16
#endif
        .cfi_endproc
        .size   \name, . - \name
.endm

        entry   dlsym, rdmatrace_choose_dlsym
        entry   dlvsym, rdmatrace_choose_dlvsym
        .section .note.GNU-stack, "", %progbits
