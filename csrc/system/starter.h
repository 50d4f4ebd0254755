/* The machine code that `heapgraph attach` has another process run. x86-64 Linux only.
 *
 * The target's main thread enters at hg_starter, from wherever it was stopped. It starts a thread,
 * puts back every register and errno, and goes on by itself, so it needs nothing more of the
 * attacher. The new thread makes a file in memory, and waits until the attacher has filled that with
 * a library and sealed it. It loads the library, calls its entry, and unloads it. If it cannot, it
 * writes the dynamic linker's error to the start of the file. It loads and unloads with the GIL, since
 * a worker that the program forked meanwhile would find the dynamic linker locked for ever.
 *
 * The code is the same for every request. What differs is in a block of HG_BLOCK_BYTES, to which
 * the stack pointer points on entry. `injection.py` fills it in:
 *
 *    0 pthread_create      56 dlclose                   112 the milliseconds to wait
 *    8 pthread_detach      64 room for the thread's id  120 the name of the thread and the file
 *   16 __errno_location    72 dlerror                   136 the name of the entry
 *   24 the way back        80 dprintf                   152 the format of an error
 *   32 snprintf            88 Py_IsInitialized          160 the format of the file's path
 *   40 dlopen              96 PyGILState_Ensure         256 room for that path
 *   48 dlsym              104 PyGILState_Release
 *
 * The way back is the address of a word just under the old red zone, which has where to go on.
 */
#define HG_BLOCK_BYTES 512
#define HG_TEXT(x) #x
#define HG_NUMBER(x) "$" HG_TEXT(x)

/* x87, SSE, AVX, AVX-512 and APX: all that libc may use. They take less than 4096 bytes. */
#define HG_SAVED_STATE "mov $0x800e7, %eax\n xor %edx, %edx\n"

extern const char hg_starter[], hg_finisher[], hg_starter_end[];

__asm__(
    ".pushsection .rodata\n"
    ".globl hg_starter, hg_finisher, hg_starter_end\n"
    ".hidden hg_starter, hg_finisher, hg_starter_end\n"
    "hg_starter:\n"
    /* Fourteen words, so that the block is at 112(%rbp). */
    "  pushfq\n"
    "  .irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13\n"
    "  push %\\r\n"
    "  .endr\n"
    "  mov %rsp, %rbp\n"
    "  cld\n"
    /* xsave needs an aligned area whose header is zero. */
    "  sub $4096, %rsp\n"
    "  and $-64, %rsp\n"
    "  lea 512(%rsp), %rdi\n"
    "  xor %eax, %eax\n"
    "  mov $8, %ecx\n"
    "  rep stosq\n"
    HG_SAVED_STATE
    "  xsave64 (%rsp)\n"
    "  call *112+16(%rbp)\n"
    "  mov %rax, %r12\n"
    "  mov (%rax), %r13d\n"
    /* The thread gets a copy of the block: mmap(0, size, read and write, private and anonymous). */
    "  xor %edi, %edi\n"
    "  mov " HG_NUMBER(HG_BLOCK_BYTES) ", %esi\n"
    "  mov $3, %edx\n"
    "  mov $0x22, %r10d\n"
    "  or $-1, %r8\n"
    "  xor %r9d, %r9d\n"
    "  mov $9, %eax\n"
    "  syscall\n"
    "  test %rax, %rax\n"
    "  js 1f\n"
    "  mov %rax, %rbx\n"
    "  mov %rax, %rdi\n"
    "  mov %esi, %ecx\n"
    "  lea 112(%rbp), %rsi\n"
    "  rep movsb\n"
    "  lea 112+64(%rbp), %rdi\n"
    "  xor %esi, %esi\n"
    "  lea 2f(%rip), %rdx\n"
    "  mov %rbx, %rcx\n"
    "  call *112(%rbp)\n"
    "  test %eax, %eax\n"
    "  jnz 1f\n"
    "  mov 112+64(%rbp), %rdi\n"
    "  call *112+8(%rbp)\n"
    "1:mov %r13d, (%r12)\n"
    HG_SAVED_STATE
    "  xrstor64 (%rsp)\n"
    "  mov %rbp, %rsp\n"
    "  .irp r, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax\n"
    "  pop %\\r\n"
    "  .endr\n"
    "  popfq\n"
    "  mov 24(%rsp), %rsp\n"
    "  ret $128\n"

    /* The new thread. Five pushes align its stack. */
    "2:.irp r, rbx, r12, r13, r14, r15\n"
    "  push %\\r\n"
    "  .endr\n"
    "  mov %rdi, %rbx\n"
    /* prctl(PR_SET_NAME, name), and memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING) */
    "  mov $15, %edi\n"
    "  lea 120(%rbx), %rsi\n"
    "  mov $157, %eax\n"
    "  syscall\n"
    "  mov %rsi, %rdi\n"
    "  mov $3, %esi\n"
    "  mov $319, %eax\n"
    "  syscall\n"
    "  mov %eax, %r12d\n"
    /* fcntl(file, F_GET_SEALS). It fails if there is no file, or the program has closed it. */
    "5:mov %r12d, %edi\n"
    "  mov $1034, %esi\n"
    "  mov $72, %eax\n"
    "  syscall\n"
    "  test %eax, %eax\n"
    "  js 3f\n"
    "  and $7, %eax\n"
    "  cmp $7, %eax\n"
    "  je 6f\n"
    "  test $1, %al\n" /* any other file in memory has F_SEAL_SEAL alone */
    "  jnz 3f\n"
    /* poll(0, 0, 1) */
    "  xor %edi, %edi\n"
    "  xor %esi, %esi\n"
    "  mov $1, %edx\n"
    "  mov $7, %eax\n"
    "  syscall\n"
    "  decl 112(%rbx)\n"
    "  jg 5b\n"
    "  jmp 8f\n"
    /* snprintf(path, 256, format, file), and dlopen(path) */
    "6:lea 256(%rbx), %r13\n"
    "  mov %r13, %rdi\n"
    "  mov $256, %esi\n"
    "  lea 160(%rbx), %rdx\n"
    "  mov %r12d, %ecx\n"
    "  xor %eax, %eax\n"
    "  call *32(%rbx)\n"
    "  mov 40(%rbx), %r15\n"
    "  call 9f\n"
    "  test %r13, %r13\n"
    "  jz 7f\n"
    /* if (dlsym(library, entry)(file)) dlclose(library) */
    "  mov %r13, %rdi\n"
    "  lea 136(%rbx), %rsi\n"
    "  call *48(%rbx)\n"
    "  test %rax, %rax\n"
    "  jz 7f\n"
    "  mov %r12d, %edi\n"
    "  call *%rax\n"
    "  test %al, %al\n"
    "  jz 3f\n"
    "  mov 56(%rbx), %r15\n"
    "  call 9f\n"
    "  jmp 3f\n"
    /* dprintf(file, format, dlerror()), and close(file) */
    "7:call *72(%rbx)\n"
    "  mov %rax, %rdx\n"
    "  mov %r12d, %edi\n"
    "  lea 152(%rbx), %rsi\n"
    "  xor %eax, %eax\n"
    "  call *80(%rbx)\n"
    "8:mov %r12d, %edi\n"
    "  mov $3, %eax\n"
    "  syscall\n"
    /* munmap(block, size) */
    "3:mov %rbx, %rdi\n"
    "  mov " HG_NUMBER(HG_BLOCK_BYTES) ", %esi\n"
    "  mov $11, %eax\n"
    "  syscall\n"
    "  .irp r, r15, r14, r13, r12, rbx\n"
    "  pop %\\r\n"
    "  .endr\n"
    "  ret\n"
    /* If Python is running, it takes the GIL, calls r15(r13, RTLD_NOW), and leaves that in r13. */
    "9:push %rax\n"
    "  call *88(%rbx)\n"
    "  test %eax, %eax\n"
    "  jz 10f\n"
    "  call *96(%rbx)\n"
    "  mov %eax, %r14d\n"
    "  mov %r13, %rdi\n"
    "  mov $2, %esi\n"
    "  call *%r15\n"
    "  mov %rax, %r13\n"
    "  mov %r14d, %edi\n"
    "  call *104(%rbx)\n"
    "  pop %rax\n"
    "  ret\n"
    "10:xor %r13d, %r13d\n"
    "  pop %rax\n"
    "  ret\n"

    /* Finishes a transfer that the stop has cut short. The registers ask for the rest of it, and
     * the stack has the number of bytes so far, and then where to go on. */
    "hg_finisher:\n"
    "  syscall\n"
    "  pushfq\n"
    "  sub 8(%rsp), %rsi\n"
    "  add 8(%rsp), %rdx\n"
    "  test %rax, %rax\n"
    "  jns 4f\n"
    "  xor %eax, %eax\n"
    "4:add 8(%rsp), %rax\n"
    "  popfq\n"
    "  lea 8(%rsp), %rsp\n"
    "  ret $128\n"
    "hg_starter_end:\n"
    ".popsection\n");
