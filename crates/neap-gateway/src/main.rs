//! The `neap-gateway` command.

/// Its blocks carry no header, and the parts of an idle connection are sized to fill them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    neap_gateway::run_cli()
}
