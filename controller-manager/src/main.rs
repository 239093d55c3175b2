//! The `controller-manager` binary.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "glibc has no other way to set these from inside")]
    // SAFETY: The calls take two integers, and no other thread exists yet.
    unsafe {
        // Each controller has a thread, and glibc would give each a heap that keeps what it frees.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Left to itself, glibc raises this to the largest block freed, and then keeps those too.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
    controller_manager::run(&controller_manager::built_in())
}
