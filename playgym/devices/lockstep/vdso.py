"""Build the vDSO image that serves the game clock (see vdso(7)).

C libraries and the Go runtime call the time functions of the ELF image that `AT_SYSINFO_EHDR`
points to. Ours returns a time that is stored after its code. Every `READS_PER_REPORT` reads it
makes the system call `BUSY_WAIT_SYSCALL`, which tells the scheduler that a thread may be spinning.
"""

import struct
from typing import NamedTuple

IMAGE_BYTES = 0x2000
TIME_OFFSET = 0x1000  # int64 nanoseconds, on a page without code
COUNTER_OFFSET = 0x1008  # int32 reads left until the next report
READS_PER_REPORT = 0x400
BUSY_WAIT_SYSCALL = 0x7067  # unassigned in Linux
_CODE_OFFSET = 0x400


class VdsoCode(NamedTuple):
    """Position-independent code for one architecture.

    Attributes:
        elf_machine: The `e_machine` value.
        listing: One instruction a line, as bytes in hex and then assembly. A line that ends in a
            colon is an exported symbol.
    """

    elf_machine: int
    listing: str


X86_64 = VdsoCode(
    62,
    """
    ff0d020c0000          dec dword [counter]       ; read: rax = seconds, rdx = nanoseconds
    7911                  jns +17
    c705f60b000000040000  mov dword [counter], READS_PER_REPORT
    b867700000            mov eax, BUSY_WAIT_SYSCALL
    0f05                  syscall
    488b05e00b0000        mov rax, [time]
    31d2                  xor edx, edx
    b900ca9a3b            mov ecx, 1000000000
    48f7f1                div rcx
    c3                    ret
    __vdso_clock_gettime:
    e8d0ffffff            call read
    488906                mov [rsi], rax
    48895608              mov [rsi + 8], rdx
    31c0                  xor eax, eax
    c3                    ret
    __vdso_gettimeofday:
    e8c1ffffff            call read
    4885ff                test rdi, rdi
    7412                  jz +18
    488907                mov [rdi], rax
    4869d2d34d6210        imul rdx, rdx, 0x10624dd3 ; with the shift, divides by 1000
    48c1ea26              shr rdx, 38
    48895708              mov [rdi + 8], rdx
    4885f6                test rsi, rsi
    7404                  jz +4
    48832600              and qword [rsi], 0
    31c0                  xor eax, eax
    c3                    ret
    __vdso_time:
    e899ffffff            call read
    4885ff                test rdi, rdi
    7403                  jz +3
    488907                mov [rdi], rax
    c3                    ret
    """,
)

AARCH64 = VdsoCode(
    183,
    """
    03600010  adr x3, time              ; read: x2 = seconds, x3 = nanoseconds; returns to x9
    640840b9  ldr w4, [x3, #8]
    84040071  subs w4, w4, #1
    640800b9  str w4, [x3, #8]
    e5000054  b.pl +28
    04808052  mov w4, READS_PER_REPORT
    640800b9  str w4, [x3, #8]
    e40300aa  mov x4, x0
    e80c8ed2  mov x8, BUSY_WAIT_SYSCALL
    010000d4  svc #0
    e00304aa  mov x0, x4
    630040f9  ldr x3, [x3]
    044099d2  mov x4, #0xca00
    4473a7f2  movk x4, #0x3b9a, lsl #16 ; 1000000000
    6208c49a  udiv x2, x3, x4
    438c049b  msub x3, x2, x4, x3
    20015fd6  ret x9
    __kernel_clock_gettime:
    49000010  adr x9, +8
    eeffff17  b read
    220c00a9  stp x2, x3, [x1]
    000080d2  mov x0, #0
    c0035fd6  ret
    __kernel_gettimeofday:
    49000010  adr x9, +8
    e9ffff17  b read
    800000b4  cbz x0, +16
    047d80d2  mov x4, #1000
    6308c49a  udiv x3, x3, x4
    020c00a9  stp x2, x3, [x0]
    410000b4  cbz x1, +8
    3f0000f9  str xzr, [x1]
    000080d2  mov x0, #0
    c0035fd6  ret
    """,
)

_ELF_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_ET_DYN, _PT_LOAD, _PT_DYNAMIC, _PF_X, _PF_R, _GLOBAL_FUNCTION = 3, 1, 2, 1, 4, 0x12
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = (
    0,
    4,
    5,
    6,
    10,
    11,
    14,
)
_DYNAMIC_OFFSET, _HASH_OFFSET, _SYMBOLS_OFFSET, _STRINGS_OFFSET = 0x100, 0x180, 0x200, 0x300


def build_vdso(code: VdsoCode) -> bytes:
    """Return a minimal ELF shared object that exports the symbols of `code`, unversioned."""
    text, strings, symbols = b"", b"\0linux-vdso.so.1\0", [bytes(_SYMBOL.size)]
    for line in code.listing.strip().splitlines():
        token = line.split()[0]
        if token.endswith(":"):
            address = _CODE_OFFSET + len(text)
            symbols.append(_SYMBOL.pack(len(strings), _GLOBAL_FUNCTION, 0, 1, address, 0))
            strings += token[:-1].encode() + b"\0"
        else:
            text += bytes.fromhex(token)
    count = len(symbols)
    # One bucket, whose chain runs from the last symbol down to the first.
    hash_table = struct.pack(f"<{count + 3}I", 1, count, count - 1, 0, *range(count - 1))
    dynamic = struct.pack(
        "<14Q",
        *(_DT_HASH, _HASH_OFFSET, _DT_STRTAB, _STRINGS_OFFSET, _DT_SYMTAB, _SYMBOLS_OFFSET),
        *(_DT_STRSZ, len(strings), _DT_SYMENT, _SYMBOL.size, _DT_SONAME, 1, _DT_NULL, 0),
    )
    headers = _ELF_HEADER.pack(
        *(b"\x7fELF\2\1\1", _ET_DYN, code.elf_machine, 1, 0, _ELF_HEADER.size, 0, 0),
        *(_ELF_HEADER.size, _PROGRAM_HEADER.size, 2, 0, 0, 0),
    )
    for kind, flags, offset, size in (
        (_PT_LOAD, _PF_R | _PF_X, 0, IMAGE_BYTES),
        (_PT_DYNAMIC, _PF_R, _DYNAMIC_OFFSET, len(dynamic)),
    ):
        headers += _PROGRAM_HEADER.pack(kind, flags, offset, offset, offset, size, size, 8)
    image = bytearray(IMAGE_BYTES)
    for offset, section in (
        (0, headers),
        (_DYNAMIC_OFFSET, dynamic),
        (_HASH_OFFSET, hash_table),
        (_SYMBOLS_OFFSET, b"".join(symbols)),
        (_STRINGS_OFFSET, strings),
        (_CODE_OFFSET, text),
    ):
        image[offset : offset + len(section)] = section
    return bytes(image)
