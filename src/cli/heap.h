#ifndef DD_CLI_HEAP_H
#define DD_CLI_HEAP_H

/* Asks for the first 30 MiB of the heap in huge pages. With small ones, faulting them in is a sixth
 * of a usual answer's time. Call it before any thread starts; it may do nothing. */
void dd_heap_prepare(void);

#endif
