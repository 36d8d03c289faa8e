/* Puts a file's text into the program. The Makefile names the file as a prerequisite of the object. */
#pragma once

#define EMBED(name, path)                                                                                              \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection");                            \
    extern const char name[] __attribute__((visibility("hidden")))
