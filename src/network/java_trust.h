/* Java reads no PEM file and none of the usual variables, so it gets the same roots in a key store. */
#pragma once

#include "base/buffer.h"

/* Adds the certificates of a PEM bundle to a JKS store, which starts empty. False if it does not fit, or memory runs
 * out. */
bool java_trust_add(const char *bundle, struct buffer *store);
