// void rdmatrace_call_on_stack(void* argument, void (*function)(void*), void* top)
        .text
        .globl  rdmatrace_call_on_stack
        .hidden rdmatrace_call_on_stack
        .type   rdmatrace_call_on_stack, %function
rdmatrace_call_on_stack:
        .cfi_startproc
#if defined(__x86_64__)
        push    %rbp
        .cfi_def_cfa_offset 16
        .cfi_offset %rbp, -16
        mov     %rsp, %rbp
        .cfi_def_cfa_register %rbp
        mov     %rdx, %rsp
        call    *%rsi
        leave
        .cfi_def_cfa %rsp, 8
        ret
#elif defined(__aarch64__)
        stp     x29, x30, [sp, #-16]!
        .cfi_def_cfa_offset 16
        .cfi_offset x29, -16
        .cfi_offset x30, -8
        mov     x29, sp
        .cfi_def_cfa_register x29
        mov     sp, x2
        blr     x1
        mov     sp, x29
        ldp     x29, x30, [sp], #16
        .cfi_def_cfa sp, 0
        .cfi_restore x29
        .cfi_restore x30
        ret
#else
#error "rdmatrace runs on x86-64 and aarch64"
#endif
        .cfi_endproc
        .size   rdmatrace_call_on_stack, . - rdmatrace_call_on_stack
        .section .note.GNU-stack, "", %progbits
