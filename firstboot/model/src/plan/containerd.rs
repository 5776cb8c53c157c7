use serde_json::Value;

use super::{fill, template};
use crate::image::Image;

pub fn containerd_config(image: &Image, in_container: bool) -> String {
    // A JSON string is also a TOML string.
    let pause = Value::from(image.kubernetes.pause_image.as_str());
    fill(template!("containerd.toml"), &[("PAUSE_IMAGE", &pause), ("IN_CONTAINER", &in_container)])
}
