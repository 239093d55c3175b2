//! The `controller-manager` binary.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "glibc has no other way to set these from inside")]
    // SAFETY: The calls take two integers, and no other thread exists yet.
    unsafe {
        // Each controller has a thread. By default, glibc gives each thread an arena that holds on
        // to freed memory.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // By default, glibc raises this threshold to the size of the largest freed block, and then
        // no longer returns blocks of that size to the OS.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
    controller_manager::run(&controller_manager::built_in())
}
