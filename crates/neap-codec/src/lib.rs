//! Protocol stages for neap pipelines.
