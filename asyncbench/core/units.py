"""Times are integer nanoseconds and sizes are bytes; these name the multiples."""

MICROSECOND = 1_000
MILLISECOND = 1_000_000
SECOND = 1_000_000_000
NEVER = 2**62

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
