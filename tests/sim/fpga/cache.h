/* A write-back cache between the processor and a device's memory. */

#include "systolith.h"

/* With `in_registers`, the device's `write` cleans all of it first, and its `read` invalidates all
   of it afterwards. Without, only `cache_hooks` do either. */
void cache_open(systolith_device *cached, const systolith_device *device, uint32_t line_bytes,
                int in_registers);

extern const systolith_cache cache_hooks;
