//! The `neap-gateway` command.

/// A publication is made on one thread and freed on another, which the C library does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    neap_gateway::run_cli()
}
