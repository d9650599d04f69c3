/* Makes allocations fail, those of the libraries too: linked into a test, this file's malloc() and
 * mmap() stand before libc's. Leaks on the heap are for LeakSanitizer to find. */
#pragma once

#include <stdbool.h>

/* The `nth` allocation from now fails, on whichever thread; with `for_good`, all after it too. */
void memory_fail_at(long nth, bool for_good);

/* Lets allocations succeed again, and returns whether one failed. */
bool memory_restore(void);

/* This thread's allocations are neither counted nor made to fail. */
void memory_spare_this_thread(void);

/* The program's own mappings and descriptors, which LeakSanitizer does not follow. */
int memory_other_holdings(void);
