//! The rules that the recorder and the readers of its reports share.

pub mod communication;
pub mod names;
pub mod sandbox;
