//! Keeps glibc's heap from holding on to what a burst of work once needed.

/// For a program whose threads take turns anyway: each arena keeps free pages of its own.
#[allow(unsafe_code)]
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and only limits arenas that are yet to be made.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Or each thread's arena learns to keep as much as the largest buffer that it once had.
#[allow(unsafe_code)]
pub fn keep_little_in_reserve() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and only changes when free memory is given back.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

#[allow(unsafe_code)]
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}
