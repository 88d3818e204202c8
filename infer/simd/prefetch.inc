/* Fetching weights before they are needed. */

#define PAGE_BYTES 4096

/* AMD's own prefetcher runs ahead of us, and does best if we stay close behind it. A loop that
 * reads all four panels at once can. Sets of 8 lanes are tuned for that. */
#define STAYS_NEAR (LANES == 8)
#define NEAR_BYTES 768
/* The first-level cache can wait for only a few lines at once, which costs Zen 5 a seventh of its
 * bandwidth. */
#define FETCHES_TO_L2 (LANES == 16)
#define L2_BYTES 1536

/* What to fetch on reaching `at` in a panel. The CPU's prefetcher follows a stream within a page,
 * and memory is faster the more streams there are. So while two pages are read, the next two are
 * fetched side by side: in turns from here, and from a page further on. */
INLINE const uint8_t *ahead_of(const uint8_t *at)
{
    return at + 2 * PAGE_BYTES - (uintptr_t)at % (2 * PAGE_BYTES) / 2;
}

/* Fetch some bytes of each panel into the second-level cache, and return where that ended. */
INLINE size_t prefetch_panels(const uint8_t *first, size_t panel_gap, size_t n_panels, size_t from,
                              size_t to)
{
    for (; from < to; from += 64)
        for (size_t panel = 0; panel < n_panels; panel++)
            __builtin_prefetch(first + panel * panel_gap + from, 0, 2);
    return from;
}
