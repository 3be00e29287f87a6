//! Describes a gateway inside another program, and reaches it from that program's code.

mod builder;
mod handle;

pub use builder::{GatewayBuilder, StartError};
pub use handle::{ApiError, GatewayHandle, Published};
