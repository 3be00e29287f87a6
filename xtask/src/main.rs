//! Development tasks for the neap workspace.

fn main() {}
