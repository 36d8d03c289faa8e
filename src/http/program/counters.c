#include "http/program/counters.h"

struct counters counters;
