/* Makes allocations fail, those of the libraries too: linked into a test, this file's malloc() and
 * mmap() stand before libc's. Leaks on the heap are for LeakSanitizer to find. */
#pragma once

#include <stdbool.h>

enum failing_threads { THIS_THREAD, OTHER_THREADS };

/* Their `nth` allocation from now fails; with `for_good`, all after it too. A sanitizer aborts if
 * that happens in a thread that is just starting. */
void memory_fail_at(long nth, bool for_good, enum failing_threads threads);

/* Lets allocations succeed again, and returns whether one failed. */
bool memory_restore(void);

/* The program's own mappings and descriptors, which LeakSanitizer does not follow. */
int memory_other_holdings(void);
