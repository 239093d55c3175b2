//! Parsers for user input: files, YAML, durations, names, endpoints, proxies and kubeconfigs.

mod duration;
mod edits;
mod endpoint;
mod file;
pub mod kubeconfig;
pub mod names;
pub mod proxy;
mod yaml;

pub use duration::{go_duration, positive_duration};
pub use edits::{Edit, EditDetector};
pub use endpoint::parse_endpoint;
pub use file::{read_bytes, read_text};
pub use yaml::{parse_yaml, parse_yaml_up_to};
