// What code from rustc and from MSVC expects of the C runtime, and MinGW's lacks.

int _fltused;
unsigned long long __security_cookie;
void *type_info_vtable[2] __asm__("\"??_7type_info@@6B@\"");

void __security_check_cookie(void) {}

// It tells the unwinder to go on searching.
int __GSHandlerCheck(void) { return 1; }

__asm__(".globl __chkstk\n__chkstk: jmp ___chkstk_ms");

// Options for the linker: MinGW's name for the image's address, and a library that can unwind.
__asm__(".section .drectve\n"
        ".ascii \" -alternatename:__image_base__=__ImageBase -defaultlib:ucrtbase\"\n"
        ".text");
