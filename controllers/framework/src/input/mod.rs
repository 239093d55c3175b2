//! Reading what users write: files, YAML, durations, names and kubeconfigs.

mod duration;
mod edits;
mod file;
pub mod kubeconfig;
pub mod names;
mod yaml;

pub use duration::{go_duration, positive_duration};
pub use edits::{Edit, EditDetector};
pub use file::read_text;
pub use yaml::parse_yaml;
