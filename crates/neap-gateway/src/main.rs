//! The `neap-gateway` command.

fn main() -> std::process::ExitCode {
    neap_gateway::run_cli()
}
