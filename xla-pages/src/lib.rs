//! Memory straight from the system, for arrays that are too large for the heap to serve well.
//!
//! ```
//! let mut pages = xla_pages::Pages::new(5 << 20).expect("there is memory");
//! pages[7] = 1;
//! assert_eq!((pages.len(), pages[7], pages[8]), (5 << 20, 1, 0));
//! ```

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// The size of a huge page. These fault in sooner than small ones, and spare the TLB.
pub const HUGE_PAGE: usize = 2 << 20;

/// Bytes that are zero when new.
///
/// Each constructor gives `None` if there is not that much memory, or no way to map any, as in WebAssembly.
#[derive(Debug)]
pub struct Pages {
    mapping: MmapMut,
    start: usize,
    length: usize,
}

impl Pages {
    /// In huge pages, if it fills one and the system has them.
    pub fn new(length: usize) -> Option<Self> {
        match length {
            ..HUGE_PAGE => {
                Some(Self { mapping: MmapMut::map_anon(length).ok()?, start: 0, length })
            }
            _ => Self::huge(length, 0, length),
        }
    }

    /// Starts `offset` bytes into a huge page. Only the first `huge_bytes` from that page's start ask for huge ones.
    pub fn huge(length: usize, offset: usize, huge_bytes: usize) -> Option<Self> {
        let mapping =
            MmapMut::map_anon(length.checked_add(offset)?.checked_add(HUGE_PAGE)?).ok()?;
        let boundary = mapping.as_ptr().align_offset(HUGE_PAGE);
        if huge_bytes > 0 {
            // Only a hint: small pages work too.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise_range(
                memmap2::Advice::HugePage,
                boundary,
                huge_bytes.min(offset + length),
            );
        }
        Some(Self { mapping, start: boundary + offset, length })
    }

    /// Ends where a page begins that faults when it is touched.
    #[cfg(unix)]
    #[allow(unsafe_code)]
    pub fn guarded(length: usize) -> Option<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).ok()?;
        let end = length.checked_next_multiple_of(page)?;
        let mut mapping = MmapMut::map_anon(end.checked_add(page)?).ok()?;
        // SAFETY: that page is the mapping's last, and is never handed out.
        let status =
            unsafe { libc::mprotect(mapping[end..].as_mut_ptr().cast(), page, libc::PROT_NONE) };
        (status == 0).then_some(Self { mapping, start: end - length, length })
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping[self.start..][..self.length]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.start..][..self.length]
    }
}

#[test]
fn huge_pages_start_where_they_are_asked_to() {
    let pages = Pages::huge(3 << 20, 8192, HUGE_PAGE).unwrap();
    assert_eq!((pages.as_ptr().addr() % HUGE_PAGE, pages.len()), (8192, 3 << 20));
    assert!(Pages::new(usize::MAX - 1).is_none());
}
