//! The `controller-manager` binary.

fn main() -> std::process::ExitCode {
    // Each controller has a thread, and glibc would give each a heap that keeps what it frees.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "glibc has no other way to set this from inside")]
    // SAFETY: The call takes two integers, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    controller_manager::run(&controller_manager::built_in())
}
