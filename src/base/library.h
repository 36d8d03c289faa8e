/*
 * Shared libraries that are loaded when first needed, so that they add nothing to the start-up time. A table macro
 * lists a library's functions, as each(name) where its header is at hand, or as each(name, result, parameters...).
 * The same table makes the struct of function pointers and the names for library_load.
 */
#pragma once

#include <stdbool.h>

#define LIBRARY_MEMBER(name, result, ...) result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
#define LIBRARY_NAME(name, ...) #name "\0"

/*
 * Fills the struct with the function prefix + name for each of names, which is TABLE(LIBRARY_NAME). The library stays
 * loaded, so a second call finds it at once. After a failure, dlerror gives the cause.
 */
bool library_load(const char *file, const char *prefix, const char *names, void *functions);
