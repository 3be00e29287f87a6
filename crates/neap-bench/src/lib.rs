//! Load generator and peer servers for measuring neap.
